"""The costs and counts of a verdict file are read as people and spreadsheets write them."""

from pathlib import Path

import pytest

from moot_harness.exams.layout import Layout
from moot_harness.studies.verdicts import read_verdicts
from moot_schemas.errors import Refused
from moot_schemas.tasks import TASKS
from support import write_jsonl
from test_tables import as_csv, as_xlsx


def make_records(column, cells):
    verdict = {"candidate": "debate", "label": "correct", "verdict": "correct"}
    return [{"id": index, **verdict, column: cell} for index, cell in enumerate(cells)]


def read_column(path, column):
    _, frame = read_verdicts(path, TASKS["verify"], Layout(), {})
    return frame[column].tolist()


def read_csv_cells(column, cells):
    Path("verdicts.csv").write_text(as_csv(make_records(column, cells)), encoding="utf-8")
    return read_column(Path("verdicts.csv"), column)


@pytest.mark.parametrize(
    ("column", "cells", "expected_values"),
    [
        ("cost", ["0,25", "$0.25", "0.25 USD", "n/a", "-", ""], [0.25, 0.25, 0.25, None, None, None]),
        ("cost", ["1.200", "1e-3", ".5", "$1,200.50"], [1.2, 0.001, 0.5, 1200.5]),
        ("cost", ["1,200", "0,125", "1.200,5", "1,5E-03"], [1.2, 0.125, 1200.5, 0.0015]),
        ("cost", ["1.200"], [1.2]),
        ("tokens", ["1,200", "950", "1\u202f200", "1'200"], [1200, 950, 1200, 1200]),
        ("tokens", ["1,200,000", "12,00,000"], [1_200_000, 1_200_000]),
        ("tokens", ["1.200", "1.200.000"], [1200, 1_200_000]),
        ("calls", ["1.125", "2.5"], [1.125, 2.5]),
        ("cites", ["1.0", "n/a"], [True, None]),
    ],
)
def test_numbers_are_read_in_any_locale(column, cells, expected_values):
    assert read_csv_cells(column, cells) == expected_values


@pytest.mark.parametrize(("column", "cell"), [("cost", "1,200"), ("tokens", "1.200")])
def test_a_number_with_two_readings_is_refused(column, cell):
    with pytest.raises(Refused, match=f"line 3: '{cell}' in column '{column}' could be 1.2 or 1200"):
        read_csv_cells(column, ["3", cell])


@pytest.mark.parametrize("cell", ["€0.25", "-1", "1,2,3", "inf", "1e999", "$", "25%", "1 2"])
def test_a_cell_that_is_no_cost_in_dollars_is_refused(cell):
    with pytest.raises(Refused, match=r"line 2: .* in column 'cost' is not a number"):
        read_csv_cells("cost", [cell])


def test_a_json_number_has_a_decimal_point():
    assert read_column(write_jsonl(Path("verdicts.jsonl"), make_records("calls", [1.125])), "calls") == [1.125]


def test_a_sheet_gives_the_value_of_a_formatted_number():
    records = make_records("cost", [0.25, 0.004, 1200, "#N/A"])
    rows = [list(records[0]), *(list(record.values()) for record in records)]
    Path("verdicts.xlsx").write_bytes(as_xlsx([("E2", "$0.00"), ("E3", "0.00"), ("E4", "#,##0")], Sheet=rows))
    assert read_column(Path("verdicts.xlsx"), "cost") == [0.25, 0.004, 1200, None]
