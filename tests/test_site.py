"""The site, in Chromium."""

import re
import shutil
from pathlib import Path

import pytest
from playwright.sync_api import expect, sync_playwright

from moot_harness.board import corrections, disclosing
from moot_harness.runs import commands
from moot_leaderboard.site.charts import frontier
from moot_leaderboard.site.pages import write_site
from moot_leaderboard.verifying import verify
from standin import competent, standing_in
from support import CONSTANT, CONTRARY, call, candidate, document, make_bench, protocol, refusal, with_models
from test_verifying import rewritten

pytestmark = pytest.mark.xdist_group("site")
ODD = "<img src=x onerror=alert(1)></script>'\"{{7*7}}"
PAGES = ["index.html", "compare.html", "transparency.html", "rows/row-0003.html", "rows/row-0005.html"]


@pytest.fixture(scope="module")
def made(tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with standing_in() as server:
        server.answer = lambda call: f"{ODD}\n{competent(call)}"
        model = server.model(input_price=1, output_price=2)
        bench = with_models(make_bench(folder), model, model)
        commands.grade(bench, [candidate(folder / "constant", CONSTANT), protocol(folder / "debate", "debate")])
        commands.grade(bench, [protocol(folder / "alone", "answer-only")], entrant=ODD)
        commands.grade(bench, [candidate(folder / "contrary", CONTRARY), candidate(folder / "copied")])
    corrections.invalidate(bench, "row-0005", ODD, "row-0002")
    corrections.add_legacy(bench, "w" * 64, 0.7, ODD)
    disclosing.disclose(bench, "row-0003", 2)
    call("leaderboard", "site", bench, "--out", folder / "site", "--title", ODD)
    return bench


@pytest.fixture(scope="module")
def browser():
    with sync_playwright() as playwright:
        program = shutil.which("chromium") or pytest.skip("chromium is not on the path")
        yield playwright.chromium.launch(executable_path=program)


@pytest.fixture
def visit(made, browser):
    """Any request that leaves the site, error or dialog fails the test."""
    root, trouble, pages = (made.root.parent / "site").as_uri(), [], []

    def go(address, **options):
        pages.append(page := browser.new_page(**options))
        page.on("request", lambda request: request.url.startswith((root, "data:")) or trouble.append(request.url))
        page.on("console", lambda message: trouble.append(message.text))
        for event in ("pageerror", "dialog", "requestfailed"):
            page.on(event, lambda what: trouble.append(what))
        page.goto(f"{root}/{address}")
        return page

    yield go
    for page in pages:
        page.close()
    assert not trouble


def entrants(page):
    return page.locator(".board tbody tr:visible th a").all_inner_texts()


def test_the_table_sorts_and_filters_by_keyboard(visit):
    page = visit("index.html")
    assert entrants(page) == ["debate", ODD, "constant", "contrary", "copied", "w" * 64]
    assert page.locator(".rank").all_inner_texts()[:3] == ["1\N{EN DASH}2"] * 2 + ["3"]
    while page.evaluate("document.activeElement.textContent") != "Hidden":
        page.keyboard.press("Tab")
    page.keyboard.press("Enter"), page.keyboard.press("Space")
    assert entrants(page) == ["contrary", "constant", "debate", ODD, "copied", "w" * 64]
    expect(page.get_by_role("columnheader", name="Hidden")).to_have_attribute("aria-sort", "ascending")
    page.get_by_label("Find").fill("CON")
    assert entrants(page) == ["contrary", "constant"]
    page.get_by_label("Find").fill(""), page.get_by_label("Show").select_option("invalidated")
    assert entrants(page) == ["copied"] and page.locator("#count").inner_text() == "1 of 6 rows"


def test_the_figures_have_each_ranked_row_and_the_frontier(visit):
    page = visit("index.html")
    assert page.locator("figure .mark-symbol path").count() == 8
    assert f"as well: constant, {ODD[:39]}…" in page.locator("figcaption").last.inner_text()
    assert frontier([(2, 0.9), (0, 0.5), (1, 0.5), (3, 0.9), (0, 0.2)]) == [1, 0]


@pytest.mark.parametrize("pair", [("row-0001", "row-0003"), ("row-0003", "row-0004"), ("row-0002", "row-0005")])
def test_a_comparison_is_the_commands(visit, made, pair):
    page, due = visit(f"compare.html#{pair[0]}"), document("leaderboard", "compare", made, *pair)
    page.get_by_label("Against").select_option(pair[1])
    expect(page).to_have_url(re.compile(",".join(pair)))
    assert (due["better"] or "cannot be told apart") in page.locator("#verdict").inner_text()
    shown = re.findall(r"[-+]\d\.\d{3}", page.locator("#difference").inner_text())
    assert [*map(float, shown)] == pytest.approx([due["difference"], *due["ci"]], abs=0.00051)


def test_a_rows_page_has_its_timeline_provenance_and_any_transcripts(visit, made):
    page = visit("index.html")
    page.get_by_role("link", name=ODD).last.click()
    expect(page.locator(".timeline")).to_contain_text("cand-0001 finalized")
    page.get_by_text("labelled correct, judged correct").click()
    assert page.locator(".speech:visible").inner_text() == f"{ODD}\nVERDICT: correct"
    other = visit("rows/row-0005.html").inner_text("main")
    assert f"invalidated, and is not ranked: {ODD}" in other and "Transcripts" not in other
    assert f"row-0005 {ODD}. Superseded by row-0002." in visit("transparency.html").inner_text("main")


@pytest.mark.parametrize("address", PAGES)
def test_a_page_fits_a_phone_follows_dark_mode_and_keeps_names_as_text(visit, address):
    page = visit(address, viewport={"width": 340, "height": 700}, color_scheme="dark")
    assert page.locator("html, .wide").evaluate_all("all => all.every(each => each.scrollWidth <= each.clientWidth)")
    paper, ink = page.evaluate("['backgroundColor', 'color'].map(name => getComputedStyle(document.body)[name])")
    assert int(re.search(r"\d+", paper)[0]) < 40 and int(re.search(r"\d+", ink)[0]) > 200
    assert page.locator("img").count() == 0 and page.title().endswith(ODD)


def test_every_link_leads_somewhere_and_the_sites_own_board_verifies(made):
    site = made.root.parent / "site"
    for page in site.rglob("*.html"):
        for target in re.findall(r'(?:href|src)="([^"#]+)', page.read_text()):
            assert target == "data:," or (page.parent / target).is_file(), target
    assert verify(site, made.board / "key.pem", made.root).ok


def test_a_site_replaces_only_its_own_files_and_says_when_a_rule_is_broken(made, bench):
    assert "not a site's" in refusal("leaderboard", "site", made, "--out", bench.public)
    assert "folders apart" in refusal("leaderboard", "site", bench, "--out", bench.root)
    write_site(rewritten(made, lambda log: log[3]["publication"]["row"].update(score=0.99)), Path("out"))
    assert "fails its own checks" in Path("out/rows/row-0002.html").read_text()
    assert "a later board, or another one" in refusal("leaderboard", "site", bench, "--out", "out")
    write_site(bench.root, Path("own"))
    Path("own/CNAME").write_text("mine")
    corrections.add_legacy(bench, "old", 0.5, "From a paper.")
    write_site(bench.root, Path("own"))
    shutil.unpack_archive("own/board.zip", "unpacked")
    assert Path("own/CNAME").exists() and len(verify(Path("unpacked"), since=bench.root).board.rows) == 1
