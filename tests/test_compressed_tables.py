"""A small compressed table that would unpack to gigabytes is refused within a fixed amount of memory."""

import gzip
import io
import json
import subprocess
import sys
import zipfile
from pathlib import Path

import pyarrow.parquet
import pytest
from hypothesis import given
from hypothesis import strategies as st

from moot_harness.tables.columns import Columns
from moot_harness.tables.table import Table
from moot_schemas.errors import Refused
from test_tables import ROWS, as_xlsx, made

SHEET = "xl/worksheets/sheet1.xml"
MAX_MEMORY = 2**29
# The address space is limited after the imports, so that a regression ends in MemoryError and spares the machine.
READ_TABLE = f"""
import re, resource, sys
from pathlib import Path
import openpyxl, pyarrow.compute, pyarrow.parquet
from moot_harness.exams.create import create
from moot_schemas.errors import Refused
from moot_schemas.tasks import TASKS

pyarrow.set_memory_pool(pyarrow.system_memory_pool())
limit = 1024 * int(re.search(r"VmSize:\\s+(\\d+)", Path("/proc/self/status").read_text())[1]) + {MAX_MEMORY}
resource.setrlimit(resource.RLIMIT_AS, (limit, limit))
try:
    create(Path("bench"), TASKS["verify"], Path(sys.argv[1]))
except Refused as refusal:
    print(refusal)
"""


def read_refusal(name, content):
    Path(name).write_bytes(content)
    process = subprocess.run([sys.executable, "-c", READ_TABLE, name], capture_output=True, text=True, timeout=100)
    assert process.returncode == 0, process.stderr[-500:]
    return process.stdout


def edit_workbook(part_name, old, new, compression=zipfile.ZIP_DEFLATED):
    """Return a valid workbook in whose part `part_name` the first `old` is replaced by `new`."""
    output = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(as_xlsx(S=ROWS))) as source, zipfile.ZipFile(output, "w", compression) as target:
        assert old in source.read(part_name)
        for name in source.namelist():
            content = source.read(name)
            target.writestr(name, content.replace(old, new, 1) if name == part_name else content)
    return output.getvalue()


@pytest.mark.parametrize(
    ("part_name", "end_tag", "element"),
    [
        ("xl/styles.xml", b"</cellXfs>", b"<xf/>"),
        ("xl/workbook.xml", b"</bookViews>", b"<a/>"),
        ("[Content_Types].xml", b"</Types>", b"<a/>"),
        (SHEET, b"</row>", b"<c/>"),
    ],
)
def test_a_workbook_part_with_millions_of_elements_is_refused(part_name, end_tag, element):
    workbook = edit_workbook(part_name, end_tag, element * 6_000_000 + end_tag)
    assert f"its part {part_name} has over" in read_refusal("a.xlsx", workbook)


def test_a_workbook_part_that_unpacks_to_a_thousand_times_its_size_is_refused():
    workbook = edit_workbook("xl/styles.xml", b"</cellXfs>", b" " * 2**26 + b"</cellXfs>")
    with pytest.raises(Refused, match=r"its part xl/styles\.xml unpacks to over 200 times"):
        made("a.xlsx", workbook)


def test_a_workbook_with_as_many_cell_formats_as_excel_allows_is_read():
    cell_format = b'<xf numFmtId="0" fontId="0" fillId="0" borderId="0"><alignment wrapText="1"/></xf>'
    made("a.xlsx", edit_workbook("xl/styles.xml", b"</cellXfs>", cell_format * 65_000 + b"</cellXfs>"))
    assert Path("bench/board").is_dir()


def test_a_workbook_that_declares_entities_is_refused():
    workbook = edit_workbook("xl/styles.xml", b"<styleSheet", b'<!DOCTYPE a [<!ENTITY b "c">]><styleSheet')
    with pytest.raises(Refused, match="DOCTYPE"):
        made("a.xlsx", workbook)


def test_a_workbook_with_a_compression_method_other_than_deflate_is_refused():
    with pytest.raises(Refused, match="compression method"):
        made("a.xlsx", edit_workbook(SHEET, b"</row>", b"</row>", zipfile.ZIP_BZIP2))


def test_a_workbook_whose_sheets_share_one_part_is_refused():
    namespace = b'xmlns:r="http://schemas.openxmlformats.org/officeDocument/2006/relationships"'
    sheet = b'<sheet %s name="Copy" sheetId="2" state="hidden" r:id="rId1"/>' % namespace
    with pytest.raises(Refused, match="several sheets refer to its part"):
        made("a.xlsx", edit_workbook("xl/workbook.xml", b"</sheets>", sheet * 100 + b"</sheets>"))


def test_a_row_number_past_the_formats_limit_is_refused():
    workbook = edit_workbook(SHEET, b"</sheetData>", b'<row r="4000000000"/></sheetData>')
    assert "over 1,048,576 rows" in read_refusal("a.xlsx", workbook)


def write_parquet(question):
    row_count = len(question)
    table = pyarrow.table({"question": question, "answer": pyarrow.repeat("a", row_count)})
    output = io.BytesIO()
    table = table.append_column("label", pyarrow.repeat("correct", row_count))
    pyarrow.parquet.write_table(table, output, compression="zstd", store_schema=False, write_statistics=False)
    return output.getvalue()


def test_a_parquet_file_that_repeats_one_large_dictionary_value_is_refused():
    question = pyarrow.DictionaryArray.from_arrays(pyarrow.array([0] * 256), ["q" * 3_900_000])
    assert "past the limit of 200 times its size" in read_refusal("a.parquet", write_parquet(question))


def test_a_gzipped_json_list_is_not_held_in_memory():
    content = gzip.compress(b"[" + b"0," * 20_000_000 + b"0]")
    assert "record 1: a record must be an object" in read_refusal("a.json.gz", content)


RECORDS = st.lists(st.fixed_dictionaries({"question": st.text('a"\\\n],é', max_size=5)}), max_size=20)


@given(records=RECORDS, indent=st.sampled_from([None, 1, 4]))
def test_a_json_list_gives_the_same_records_wherever_its_buffer_ends(tmp_path_factory, records, indent):
    path = tmp_path_factory.getbasetemp() / "list.json"
    path.write_text(json.dumps(records, indent=indent))
    with pytest.MonkeyPatch.context() as monkeypatch:
        monkeypatch.setattr("moot_harness.tables.json_list.MAX_RECORD", 70)
        assert list(Table(path, Columns([["question"]]))) == records


@pytest.mark.parametrize(
    ("ending", "message"),
    [
        ("", "line 2: JSON is malformed: expected ','"),
        (",\n]", "line 3: JSON is malformed"),
        ("]\n\n[]", "line 4: JSON is malformed: text follows the list"),
        (', {"question": "' + "q" * 9_000_000 + '"}]', "record 2: it is longer than 4,000,000"),
    ],
    ids=["truncated", "trailing comma", "two lists", "long record"],
)
def test_a_json_list_with_a_bad_ending_is_refused(ending, message):
    Path("a.json").write_text('[\n{"question": "q"}' + ending)
    with pytest.raises(Refused, match=message):
        list(Table(Path("a.json"), Columns([["question"]])))
