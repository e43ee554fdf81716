"""Setting, listing and resetting overrides with `tapestry deadline`."""

import pytest

from tapestry_assets.store import queries
from tapestry_assets.store.deadlines import load_deadlines
from tapestry_models.errors import TapestryError
from tests.deadline_helpers import MONDAY_NIGHT, ROUND
from tests.ingest_helpers import run_cli


@pytest.mark.parametrize(
    "arguments",
    [
        ["2024-01-15T23:00"],
        ["2024-01-15"],
        ["2024-01-15", "23:00"],
        ["1/15/2024 11 PM ET"],
        ["2024-01-15", "11:00pm"],
        ["2024-01-16T04:00Z"],
    ],
)
def test_an_override_is_set_listed_and_reset(home, arguments):
    fingerprint = queries.hash_store(home)
    run_cli("deadline", str(ROUND), *arguments)
    assert load_deadlines(home).get_deadline(ROUND) == MONDAY_NIGHT
    assert run_cli("deadline").splitlines()[0].endswith("override")
    assert queries.hash_store(home) != fingerprint
    assert "Wednesday 2024-01-10 23:00 EST" in run_cli("deadline", str(ROUND), "--reset")
    assert queries.hash_store(home) == fingerprint


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ("2024-01-12 2024-01-15", "is a Friday.*such as 2024-01-13"),
        ("2024-01-13 2024-01-17T00:00", "target week 2024-01-13 is published on 2024-01-17"),
        ("2024-01-13 2023-01-15", "must be due after round 2024-01-06"),
        ("2027-01-02 2026-12-28T22:00", "must be due after round 2026-12-26"),
        ("2024-01-13 tomorrow", "Invalid or ambiguous time 'tomorrow'"),
        ("2024-01-13 2024-01-15 --reset", "takes a round and no time"),
        ("--reset", "takes a round and no time"),
    ],
)
def test_an_invalid_override_is_rejected(home, arguments, message):
    with pytest.raises(TapestryError, match=message):
        run_cli("deadline", *arguments.split())
    assert not home.deadlines.exists()


def test_overrides_stay_in_order_when_a_neighbour_changes(home):
    run_cli("deadline", "2026-12-26", "2026-12-23")
    run_cli("deadline", "2027-01-02", "2026-12-27")
    with pytest.raises(TapestryError, match="must be due before round 2027-01-02"):
        run_cli("deadline", "2026-12-26", "2026-12-28")
    with pytest.raises(TapestryError, match="must be due after round 2026-12-26"):
        run_cli("deadline", "2026-12-26", "--reset")
    assert run_cli("deadline").count("override") == 2
