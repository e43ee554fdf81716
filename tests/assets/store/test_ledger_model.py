"""Compare random sequences of ingest, correction, undo, redo, purge and kill with a brute-force model."""

import itertools
import multiprocessing
import os
import signal
import sys
import tempfile
from dataclasses import dataclass, field
from datetime import UTC, datetime
from pathlib import Path

import pyarrow.parquet as pq
import pytest
from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, precondition, rule

from tapestry_assets.settings.home import Home
from tapestry_assets.sources.ingest import ingest
from tapestry_assets.sources.redo import redo_ingest
from tapestry_assets.store.database import list_stored_paths
from tapestry_assets.store.ledger import execute_purge, get_status, plan_purge, undo_ingest
from tapestry_assets.store.manifest import read_entries, read_ledger
from tapestry_assets.store.writing import list_part_paths
from tapestry_models.errors import TapestryError

DIRECTORIES = st.sampled_from(["w1", "w2"])
DAYS = st.sampled_from([7, 14, 21])
VALUES = st.dictionaries(st.sampled_from(["06", "39", "48"]), st.integers(1, 2), min_size=1)
INDICES = st.integers(0, 20)

# The fork server imports the store once, so a process to kill starts quickly.
PROCESSES = multiprocessing.get_context("forkserver")
PROCESSES.set_forkserver_preload([__name__])


def run_until_killed(event_index, function, *arguments):
    """Call `function`, and send SIGKILL before its file rename or part deletion number `event_index`."""
    counter = itertools.count()

    def kill_on_event(event, event_arguments):
        is_deletion = event == "os.remove" and str(event_arguments[0]).endswith(".parquet")
        if (event == "os.rename" or is_deletion) and next(counter) == event_index:
            os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(kill_on_event)
    function(*arguments)


def is_killed(event_index, function, *arguments):
    process = PROCESSES.Process(target=run_until_killed, args=(event_index, function, *arguments))
    process.start()
    process.join()
    assert process.exitcode in (0, -signal.SIGKILL)
    return process.exitcode != 0


@dataclass
class ModelIngest:
    directory: str
    rows: dict  # Values by location and release day.
    replaced_ids: set = field(default_factory=set)
    status: str = "active"


class LedgerMachine(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.directory = tempfile.TemporaryDirectory()
        self.root = Path(self.directory.name)
        self.home = Home(self.root / "home")
        self.ingests = {}

    def teardown(self):
        self.directory.cleanup()

    def list_ids(self, status):
        return [ingest_id for ingest_id, model in self.ingests.items() if model.status == status]

    def choose_id(self, status, index):
        ids = self.list_ids(status)[::-1]
        return ids[index % len(ids)]

    def get_visible_ingests(self, active_ids):
        replaced_ids = {target for ingest_id in active_ids for target in self.ingests[ingest_id].replaced_ids}
        return {ingest_id: self.ingests[ingest_id] for ingest_id in set(active_ids) - replaced_ids}

    def get_rows(self, active_ids):
        return {row for model in self.get_visible_ingests(active_ids).values() for row in model.rows.items()}

    def is_valid(self, active_ids):
        """Return whether each key has one value, and each corrected ingest is active and corrected once."""
        targets = [target for ingest_id in active_ids for target in self.ingests[ingest_id].replaced_ids]
        rows = self.get_rows(active_ids)
        return len(dict(rows)) == len(rows) and len(set(targets) & set(active_ids)) == len(targets)

    def apply(self, is_valid, kill_index, function, *arguments):
        """Call `function`, and return whether it is expected to have committed."""
        if not is_valid:
            with pytest.raises(TapestryError):
                function(*arguments)
            return False
        if kill_index is None:
            function(*arguments)
            return True
        return not is_killed(kill_index, function, *arguments)

    @initialize(values=VALUES)
    def ingest_first_download(self, values):
        self.ingest_download("w1", 7, values, None)

    @rule(
        directory=DIRECTORIES, day=DAYS, values=VALUES, kill_index=st.sampled_from([None, None, None, 0, 1])
    )
    def ingest_download(self, directory, day, values, kill_index):
        path = self.root / directory / "nhsn.csv"
        path.parent.mkdir(exist_ok=True)
        lines = [f"2026-01-03,{location},{value}\n" for location, value in values.items()]
        path.write_text("".join(["weekendingdate,jurisdiction,totalconfflunewadm\n", *lines]))

        rows = {(location, day): value for location, value in values.items()}
        new_id, active_ids = len(self.ingests) + 1, self.list_ids("active")
        model = ModelIngest(directory, dict(rows))
        for ingest_id, stored in self.get_visible_ingests(active_ids).items():
            if stored.directory == directory and stored.rows.keys() & rows.keys():
                if stored.rows.items() <= rows.items():
                    model.rows = {key: value for key, value in model.rows.items() if key not in stored.rows}
                else:
                    model.replaced_ids.add(ingest_id)
        self.ingests[new_id] = model
        arguments = self.home, [path], datetime(2026, 1, day, 17, tzinfo=UTC)
        is_committed = self.apply(self.is_valid([*active_ids, new_id]), kill_index, ingest, *arguments)
        if not is_committed or not (model.rows or model.replaced_ids):
            del self.ingests[new_id]

    @rule(index=INDICES, location_index=INDICES, is_omitted=st.booleans())
    def ingest_corrected_download(self, index, location_index, is_omitted):
        model = list(self.ingests.values())[-1 - index % len(self.ingests)]
        if model.rows:
            values = {location: value for (location, _), value in model.rows.items()}
            location, day = list(model.rows)[location_index % len(values)]
            values[location] += 1
            if is_omitted and len(values) > 1:
                del values[location]
            self.ingest_download(model.directory, day, values, None)

    @precondition(lambda self: self.list_ids("active"))
    @rule(index=INDICES, kill_index=st.sampled_from([None, None, None, 0]))
    def undo_one(self, index, kill_index):
        ingest_id = self.choose_id("active", index)
        is_valid = self.is_valid(set(self.list_ids("active")) - {ingest_id})
        if self.apply(is_valid, kill_index, undo_ingest, self.home, str(ingest_id)):
            self.ingests[ingest_id].status = "undone"

    @precondition(lambda self: self.list_ids("undone"))
    @rule(index=INDICES, kill_index=st.sampled_from([None, None, None, 0]))
    def redo_one(self, index, kill_index):
        ingest_id = self.choose_id("undone", index)
        is_valid = self.is_valid([*self.list_ids("active"), ingest_id])
        if self.apply(is_valid, kill_index, redo_ingest, self.home, str(ingest_id)):
            self.ingests[ingest_id].status = "active"

    @rule(directory=DIRECTORIES)
    def redo_after_a_competing_ingest(self, directory):
        """Random steps seldom reach this sequence, in which `redo` must detect a conflict."""
        if self.list_ids("active") and (rows := self.ingests[self.choose_id("active", 0)].rows):
            (location, day), value = next(iter(rows.items()))
            self.undo_one(0, None)
            self.ingest_download(directory, day, {location: value + 1}, None)
            if self.list_ids("undone"):
                self.redo_one(0, None)

    @precondition(lambda self: self.list_ids("undone"))
    @rule(kill_index=st.sampled_from([None, 0, 1]))
    def purge_all(self, kill_index):
        self.apply(True, kill_index, execute_purge, self.home, plan_purge(self.home))
        if kill_index != 0:  # Event 0 is the commit, and the deletions follow it.
            for ingest_id in self.list_ids("undone"):
                self.ingests[ingest_id].status = "purged"

    @invariant()
    def check_store_matches_model(self):
        ledger = read_ledger(self.home)
        assert {entry.id: get_status(entry) for entry in ledger} == {
            ingest_id: model.status for ingest_id, model in self.ingests.items()
        }
        assert all(path.is_file() for path in list_part_paths(self.home, ledger))
        paths = list_stored_paths(self.home, read_entries(self.home), "releases")
        records = [record for path in paths for record in pq.ParquetFile(path).read().to_pylist()]
        rows = {((record["location"], record["released"].day), record["value"]) for record in records}
        assert rows == self.get_rows(self.list_ids("active"))


TestLedgerMachine = LedgerMachine.TestCase
TestLedgerMachine.settings = settings(max_examples=12, stateful_step_count=15)
