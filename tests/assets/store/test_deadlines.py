"""A home's deadline file, and its effect on the vintages."""

from datetime import date

import pytest

from tapestry_assets.sources.ingest import ingest
from tapestry_assets.store import queries
from tapestry_assets.store.deadlines import load_deadlines
from tapestry_models.data.deadlines import CDC_DEADLINES
from tapestry_models.errors import TapestryError
from tests.deadline_helpers import MONDAY_NIGHT, ROUND
from tests.ingest_helpers import run_cli, write_csv


def test_an_edited_settings_file_is_validated(home):
    home.root.mkdir()
    home.deadlines.write_text("2024-01-13: 2024-01-15\n")
    assert load_deadlines(home).get_deadline(ROUND) == MONDAY_NIGHT
    home.deadlines.write_text("2024-01-13: monday\n")
    with pytest.raises(TapestryError, match="invalid entry `2024-01-13: monday`"):
        load_deadlines(home)
    home.deadlines.write_text("2024-01-13: 2024-02-15T23:00\n")
    with pytest.raises(TapestryError, match="tapestry deadline 2024-01-13 --reset"):
        load_deadlines(home)
    run_cli("deadline", "2024-01-13", "--reset")
    assert load_deadlines(home) == CDC_DEADLINES


def test_an_override_changes_only_the_vintages_of_its_round(home, tmp_path):
    rows = ["flu_admissions,39,2023-01-07,2023-01-11,50", "flu_admissions,39,2024-01-06,2024-01-15,80"]
    ingest(home, [write_csv(tmp_path / "rows.csv", *rows)])
    other_season = queries.query_vintages(home, "2022-23")
    assert queries.query_vintages(home, "2023-24")["round"].dt.date.tolist() == [date(2024, 1, 20)]
    run_cli("deadline", str(ROUND), "2024-01-15")
    assert queries.query_vintages(home, "2023-24")["round"].dt.date.tolist() == [ROUND]
    assert queries.query_vintages(home, "2022-23").equals(other_season)
