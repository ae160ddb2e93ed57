"""A study that the release wrote is analysed again from its verdicts, with the same measurements."""

import tarfile
from pathlib import Path

import pandas as pd
import pytest

from support import ROOT
from test_study_files import reproduced


@pytest.mark.parametrize(
    ("study_name", "table_names", "columns"),
    [
        ("protocols", ["scores", "shifts", "costs"], None),
        ("audit", ["findings"], ["gap", "gap_low", "gap_high"]),
        ("self-preference", ["judges"], ["judge", "lift", "lift_low", "lift_high", "neutral_lift", "first_slot_rate"]),
    ],
)
def test_a_released_study_gives_the_same_measurements(study_name, table_names, columns):
    with tarfile.open(ROOT / "tests/fixtures/release/studies.tar.xz") as archive:
        archive.extractall()
    reproduced(study_name)
    for table_name in table_names:
        stored_table = pd.read_csv(Path(study_name, f"{table_name}.csv"), usecols=columns)
        new_table = pd.read_csv(Path(study_name, "reproduced", f"{table_name}.csv"))
        pd.testing.assert_frame_equal(new_table[stored_table.columns], stored_table)
    assert reproduced(Path(study_name, "reproduced"))
