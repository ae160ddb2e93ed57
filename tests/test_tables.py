"""The one reader: a file as people save it gives the same items, or a message that names the place and the cause."""

import csv
import datetime
import gzip
import io
import json
from pathlib import Path

import openpyxl
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from moot_harness.exams.create import create
from moot_harness.exams.layout import Layout
from moot_harness.tables.columns import Columns
from moot_harness.tables.table import Table
from moot_schemas.errors import Refused
from moot_schemas.tasks import TASKS
from support import stored

ITEMS = [
    {"question": f'Is "{n}", or {n};\nso, right? é', "answer": answer, "label": ("correct", "incorrect")[n % 2]}
    for n, answer in enumerate(["007", "NA", "1,5", "", " 1.10 ", "=1+1", "null", "a\tb"])
]


def as_csv(items=ITEMS, header=None, **dialect):
    output = io.StringIO()
    csv.writer(output, **{"lineterminator": "\n", **dialect}).writerows([header or items[0], *map(dict.values, items)])
    return output.getvalue()


def made(name, content, bench="bench", **layout):
    Path(name).write_bytes(content if isinstance(content, bytes) else content.encode())
    return create(Path(bench), TASKS["verify"], Path(name), Layout(**layout))


def as_parquet(items=ITEMS):
    pyarrow.parquet.write_table(pyarrow.Table.from_pylist(items), output := io.BytesIO())
    return output.getvalue()


def as_xlsx(formats=(), **sheets):
    """Text is entered as text, but for what starts with "==", which is a formula."""
    book = openpyxl.Workbook()
    book.remove(book.active)
    for title, rows in sheets.items():
        sheet = book.create_sheet(title)
        for row in rows:
            sheet.append(row)
        for cell in (cell for row in sheet.iter_rows() for cell in row if cell.data_type == "f"):
            cell.data_type = "f" if cell.value.startswith("==") else "s"
        for place, style in formats:
            sheet[place].number_format = style
    book.save(output := io.BytesIO())
    return output.getvalue()


ROWS = [list(ITEMS[0]), *(list(item.values()) for item in ITEMS)]
JSONL = "".join(json.dumps(item) + "\n" for item in ITEMS)
SAME = {
    "list.json": json.dumps(ITEMS, indent=2),
    "lines.json": JSONL,
    "blank-lines.jsonl": "\n" + JSONL.replace("}\n", "}\r\n \n"),
    "mark.jsonl": JSONL.encode("utf-8-sig"),
    "plain.csv": as_csv(),
    "UPPER.CSV": as_csv([{**i, "label": f" {i['label'].upper()}"} for i in ITEMS], [" Question", "ANSWER", "Label "]),
    "windows.csv": as_csv().replace("\n", "\r\n").encode("utf-8-sig"),
    "semicolons.csv": "sep=;\n" + as_csv(delimiter=";"),
    "unicode.csv": as_csv(delimiter="\t").encode("utf-16"),
    "typed.csv": as_csv(quoting=csv.QUOTE_ALL).replace('","', '", "'),
    "list.jsonl": json.dumps(ITEMS),
    "joined.csv": as_csv(ITEMS[:3]) + as_csv(ITEMS[3:]),
    "aliases.tsv": as_csv(header=["Prompt", "Response", "Is correct"], delimiter="\t"),
    "table.parquet": as_parquet(),
    "book.xlsx": as_xlsx(Exam=ROWS),
    "dressed.xlsx": as_xlsx(Notes=[["Read me"]], Exam=[["My exam"], [], *([None, *row] for row in ROWS), [], [" "]]),
    "lines.jsonl.gz": gzip.compress(JSONL.encode()),
    "plain.csv.GZ": gzip.compress(as_csv().encode("utf-16")),
    "table.parquet.gz": gzip.compress(as_parquet()),
    "book.xlsx.gz": gzip.compress(as_xlsx(Exam=ROWS)),
    "titled.csv": "My exam, version 2\n,,\n" + as_csv() + ",,\n\n",
}


@pytest.mark.parametrize("name", SAME)
def test_a_file_as_people_save_it_gives_the_same_items(name):
    assert made(name, SAME[name]).items_digest == made("clean.jsonl", JSONL, "clean").items_digest
    items = sorted(stored("bench"), key=lambda item: item["question"])
    assert [{key: item[key] for key in ITEMS[0]} for item in items] == ITEMS


@settings(max_examples=25)
@given(
    st.lists(
        st.text(
            st.characters(exclude_categories=["Cs", "Cc"], include_characters="\n\t", exclude_characters="\ufffe\uffff")
        ),
        min_size=1,
    )
)
def test_any_text_comes_back_as_written_from_every_format(tmp_path_factory, texts):
    items = [{"question": f"q{n}", "answer": text} for n, text in enumerate(texts)]
    sheet = as_xlsx(Exam=[["question", "answer"], *(list(item.values()) for item in items)])
    for name, content in {"a.csv": as_csv(items).encode(), "a.parquet": as_parquet(items), "a.xlsx": sheet}.items():
        (path := tmp_path_factory.getbasetemp() / name).write_bytes(content)
        assert list(Table(path, Columns([["question", "answer"]]))) == items


def test_a_sheets_numbers_are_read_as_the_sheet_shows_them():
    rows = [["answer"], [7], [7], [0.1 + 0.2], [1.1], [0.125], [-2.5], [True], [1e-7], ["a_x000D_\nb"]]
    Path("a.xlsx").write_bytes(as_xlsx([("A3", "000"), ("A5", "0.00"), ("A6", "0.0%"), ("A7", "00")], Exam=rows))
    read = [record["answer"] for record in Table(Path("a.xlsx"), Columns([["answer"]]))]
    assert read == ["7", "007", "0.3", "1.10", "12.5%", "-03", "TRUE", "0.0000001", "a\nb"]


def test_a_sheet_is_asked_for_when_two_would_do():
    book = as_xlsx(Old=ROWS[:5], New=ROWS)
    with pytest.raises(Refused, match=r"'Old', 'New' all have the columns. Choose one with --sheet"):
        made("a.xlsx", book)
    assert made("a.xlsx", book, sheet="new").items_digest == made("clean.jsonl", JSONL, "clean").items_digest


def test_a_legacy_encoding_is_asked_for_and_never_guessed():
    with pytest.raises(Refused, match=r"line 3: it is not utf-8 text.*--encoding cp1252"):
        made("old.csv", as_csv().encode("cp1252"))
    named = made("old.csv", as_csv().encode("cp1252"), encoding="cp1252")
    assert named.items_digest == made("clean.jsonl", JSONL, "clean").items_digest


BAD = [
    ("a.csv", "", "the file is empty"),
    ("a.csv", "question,answer,label\n", "holds no items"),
    ("a.csv", "questoin,answer,label\nq,a,correct", "line 1: there is no column 'question'.*--map question=questoin"),
    (
        "a.csv",
        "instruction,input,answer,label\nq,r,a,correct",
        "both 'instruction' and 'input' could hold the question",
    ),
    ("a.csv", "question,answer,answer,label\nq,a,b,correct", "two columns are named 'answer'"),
    ("a.csv", 'question,answer,label\n"q\nq",a,correct\nr,1,5,correct', "line 4: it has 4 cells"),
    ("a.csv", 'question,answer,label\nq,"a,correct\n', "line 2: unexpected end of data"),
    ("a.csv", "question,answer,label\nq,a,maybe", "line 2: 'maybe' in column 'label' is not one of .* --label"),
    (
        "a.csv",
        "question,answer,label\np,a,\nq,a,yes\nr,a,?\ns,a,",
        "line 2: column 'label' is empty. Also line 4: '.' in column 'label' is not one of .*. Also line 5.$",
    ),
    ("a.csv", "question,answer,label\n ,a,correct", "line 2: column 'question' is empty"),
    ("a.csv", "id,question,answer,label\n7,q,a,correct\n7,r,a,correct", "line 3: the id '7' is also at a.csv, line 2"),
    ("a.csv", "question,answer,label\nq,a,correct\nq,a,incorrect", "line 3: the same item has another label"),
    ("a.csv", "question,answer,label\nq,a,correct\nQ,b,incorrect", "cannot be split"),
    ("a.jsonl", JSONL + '{"question": "q", "answer": NaN}', "line 9: JSON is malformed"),
    ("a.jsonl", '{"question": "q", "answer": null, "label": "correct"}', "line 1: column 'answer' is empty"),
    ("a.jsonl", '{"question": "q", "answer": [1], "label": "correct"}', "'answer' holds a list"),
    ("a.jsonl", "[" * 100_000, "a.jsonl, record 1"),
    ("a.jsonl", '"' + "x" * 4_000_001, "longer than 4,000,000"),
    ("a.json", '[\n{"question": "q", "answer": "a", "label": "no"},\n{oops}]', "line 3: JSON is malformed"),
    ("a.json", "[1]", "record 1: a record must be an object"),
    ("a.csv", "question,label,answer,notes\nq,yes,1,\nr,yes,1,5,", "line 3: it has 5 cells"),
    ("a.tsv", 'question\tanswer\tlabel\np\ta\tno\nq\t"To be\tno\nr\t12"\tyes', "line 3: a quote opens here"),
    ("a.json", '{"question": {"0": "q"}, "answer": {"0": "a"}}', "one object.*orient='records'"),
    ("a.xls", "", "Save it as one of those"),
    ("a.xlsx", "question,answer", "not a whole xlsx workbook"),
    (
        "a.xlsx",
        as_xlsx(S=[ROWS[0], ["q", datetime.date(2027, 1, 2), "no"]]),
        "'S', row 2: column 'answer' holds the date",
    ),
    ("a.xlsx", as_xlsx(S=[ROWS[0], ["q", "#NAME?", "no"]]), "column 'answer' holds the error #NAME"),
    ("a.xlsx", as_xlsx(S=[ROWS[0], ["q", "==1+1", "no"]]), "a formula that gives no text"),
    ("a.xlsx", as_xlsx(S=[ROWS[0], ["q", 10**17, "no"]]), "over 15 digits"),
    ("a.xlsx", as_xlsx([("B2", "$#,##0")], S=[ROWS[0], ["q", 1500, "no"]]), "holds 1500 in the format"),
    ("a.parquet", as_parquet()[:-9], "cannot be read as Parquet"),
    ("a.parquet", as_parquet([ITEMS[0], {**ITEMS[1], "label": None}]), "row 2: column 'label' is empty"),
    ("a.parquet", as_parquet([{**ITEMS[0], "answer": [1]}]), "'answer' holds lists"),
    ("a.csv.gz", gzip.compress(as_csv().encode())[:-9], "not a whole gzip file"),
    ("a.csv.gz", gzip.compress(b"\n" * 2**24) * 20, "past the limit of 200 times its size"),
]


@pytest.mark.parametrize(("name", "content", "message"), BAD, ids=[message for *_, message in BAD])
def test_a_bad_file_is_refused_by_line_and_leaves_nothing(tmp_path, name, content, message):
    with pytest.raises(Refused, match=message):
        made(name, content)
    assert [path.name for path in tmp_path.iterdir()] == [name]
