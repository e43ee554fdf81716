"""Deadlines ingested from the hubs' tasks.json."""

import subprocess

import pytest

from tapestry_assets.sources import hubs
from tapestry_assets.sources.ingest import ingest
from tapestry_assets.store.deadlines import load_deadlines, read_hub_due_dates
from tapestry_models.data.deadlines import CDC_DEADLINES
from tapestry_models.data.hubs import HUBS, TASKS_FILE
from tests.deadline_helpers import MONDAY_NIGHT, ROUND, ROUNDS, build_tasks, select_moved
from tests.ingest_helpers import Clone, run_cli


def create_hub(tmp_path, hub, **settings):
    clone = Clone(tmp_path / hub, hub)
    return clone.commit("2024-01-09T12:00Z", {TASKS_FILE: build_tasks(hub=hub, **settings)})


def test_earliest_due_date_of_the_hubs_is_used(home, tmp_path):
    flusight = create_hub(tmp_path, "flusight", end=2)
    ingest(home, [str(flusight), str(create_hub(tmp_path, "rsv", rounds=ROUNDS[:2]))])
    assert load_deadlines(home).get_deadline(ROUND) == MONDAY_NIGHT
    covid = create_hub(tmp_path, "covid")
    ingest(home, [str(covid)])
    assert load_deadlines(home) == CDC_DEADLINES
    assert "not moved; tasks.json has covid 2024-01-10, flusight 2024-01-15" in run_cli("deadline")
    covid.commit("2024-01-10T12:00Z", {TASKS_FILE: build_tasks(dedicated_end=-2, hub="covid")})
    ingest(home, [str(covid)])
    assert run_cli("deadline", str(ROUND)).split("  ")[1] == "due Thursday 2024-01-11 23:00 EST"
    assert "tasks.json of covid" in run_cli("deadline")
    run_cli("undo")
    assert load_deadlines(home) == CDC_DEADLINES


@pytest.mark.parametrize("end", [4, -10, 10**12, "soon"])
def test_an_invalid_hub_deadline_is_ignored(home, tmp_path, end):
    ingest(home, [str(create_hub(tmp_path, "flusight", dedicated_end=end))])
    assert load_deadlines(home) == CDC_DEADLINES


def test_a_store_without_due_dates_gets_them_from_an_unchanged_clone(home, tmp_path, monkeypatch):
    clone = create_hub(tmp_path, "flusight", dedicated_end=2)
    with monkeypatch.context() as patch:
        patch.setattr(hubs, "add_due_dates", lambda *_: None)
        ingest(home, [str(clone)])
    assert load_deadlines(home) == CDC_DEADLINES
    assert "round 2024-01-13 is due on 2024-01-15" in run_cli("ingest", str(clone))
    assert load_deadlines(home).get_deadline(ROUND) == MONDAY_NIGHT
    assert "moved" not in run_cli("ingest", str(clone))


@pytest.mark.pack
def test_the_real_history_of_2026_27_gives_its_four_moved_rounds(home, pack, tmp_path):
    for hub in HUBS:
        subprocess.run(
            ["git", "clone", "-q", pack / f"config-2026-27/{hub}.bundle", tmp_path / hub], check=True
        )
        ingest(home, [str(tmp_path / hub)])
        assert load_deadlines(home) == CDC_DEADLINES
    due_dates = read_hub_due_dates(home)
    moved = {
        hub: select_moved({key: days[hub] for key, days in due_dates.items() if hub in days}) for hub in HUBS
    }
    shared = {"2026-11-28": "2026-11-26", "2026-12-26": "2026-12-28", "2027-01-02": "2027-01-04"}
    assert moved == {"flusight": {"2026-11-14": "2026-11-12", **shared}, "covid": shared, "rsv": shared}


@pytest.mark.pack
def test_the_real_clones_move_no_earlier_round(pack_home):
    assert read_hub_due_dates(pack_home) and load_deadlines(pack_home) == CDC_DEADLINES
