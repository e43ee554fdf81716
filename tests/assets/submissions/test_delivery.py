"""Writing a round's files: editions, overwrites, killed processes and full disks."""

import errno
import multiprocessing
import os
import signal
from datetime import date
from itertools import count
from pathlib import Path

import pandas as pd
import pytest

from tapestry_assets.settings.team import Team
from tapestry_assets.submissions import delivery
from tapestry_assets.submissions.editions import list_editions, store_edition
from tapestry_assets.submissions.records import RoundPlan, create_record
from tapestry_models.notes import collect_notes
from tapestry_models.recipes.named import RECIPES

ROUND = date(2024, 1, 13)
OLD = {Path("flusight/a.csv"): b"old flu", Path("rsv/b.csv"): b"old rsv"}
NEW = {name: content.replace(b"old", b"new") for name, content in OLD.items()}


def store_files(home, files):
    plan = RoundPlan(recipe="baseline", seed=1, signals=(), decisions=(), team=Team())
    return store_edition(
        home, ROUND, files, create_record(home, plan, RECIPES["baseline"], "", None), pd.DataFrame()
    )


def read_files(directory):
    return {path.relative_to(directory): path.read_bytes() for path in directory.rglob("*") if path.is_file()}


def deliver(home, files, out):
    store_files(home, files)
    delivery.write_files(home, files, out)


def deliver_until_killed(home, out, sync_count):
    calls = count()
    os.fsync = lambda file: next(calls) == sync_count and os.kill(os.getpid(), signal.SIGKILL)
    deliver(home, NEW, out)


def read_editions(home):
    return [edition.read_files() for edition in list_editions(home, ROUND) if edition.record]


def test_editions_are_stored_and_never_replaced(home):
    editions = [store_files(home, {Path("a/b.csv"): text}).directory for text in (b"1", b"1", b"2")]
    assert [(path.name, (path / "a/b.csv").read_text()) for path in editions] == [
        ("1", "1"),
        ("1", "1"),
        ("2", "2"),
    ]


def test_only_a_changed_hub_file_is_reported_as_different(home, tmp_path):
    page = delivery.get_page_path(ROUND)
    with collect_notes() as notes:
        for text in ("first", "second"):
            (edition := store_files(home, OLD)).write_page(text, "cdc")
            delivery.write_files(home, OLD | {page: text.encode()}, tmp_path)
        assert (edition.number, (edition.directory / page).read_text()) == (1, "second")
        assert store_files(home, dict([*OLD.items()][:1])).number == 2
        assert notes == []
        assert store_files(home, NEW).number == 3
    assert "These files differ" in notes[0]


def test_a_replaced_output_file_is_copied_first(home, tmp_path):
    (tmp_path / "b.csv").write_text("edited")
    delivery.write_files(home, {Path("b.csv"): b"new"}, tmp_path)
    assert (tmp_path / "b.csv").read_text() == "new"
    assert [path.read_text() for path in home.rounds.rglob("b.csv")] == ["edited"]


@pytest.mark.parametrize("sync_count", range(8))  # Two for the record, and three for each file.
def test_a_kill_at_any_write_leaves_complete_files_and_a_rerun_succeeds(home, tmp_path, sync_count):
    out = tmp_path / "out"
    deliver(home, OLD, out)
    process = multiprocessing.get_context("fork").Process(
        target=deliver_until_killed, args=(home, out, sync_count)
    )
    process.start()
    process.join()
    assert process.exitcode == -signal.SIGKILL
    assert all((out / name).read_bytes() in (OLD[name], NEW[name]) for name in OLD)
    assert read_editions(home) in ([OLD], [OLD, NEW])
    deliver(home, NEW, out)
    assert read_files(out) == NEW and read_editions(home) == [OLD, NEW]


@pytest.mark.parametrize("write_count", range(8))
def test_a_full_disk_leaves_the_output_directory_unchanged(home, tmp_path, monkeypatch, write_count):
    out, calls, write = tmp_path / "out", count(), Path.write_bytes
    deliver(home, OLD, out)

    def write_until_full(path, content):
        if next(calls) < write_count:
            return write(path, content)
        write(path, content[:2])
        raise OSError(errno.ENOSPC, os.strerror(errno.ENOSPC))

    with monkeypatch.context() as patch, pytest.raises(OSError, match="No space left"):
        patch.setattr(Path, "write_bytes", write_until_full)
        deliver(home, NEW, out)
    assert read_files(out) == OLD
    deliver(home, NEW, out)
    assert read_files(out) == NEW and read_editions(home) == [OLD, NEW]


def test_each_domain_has_its_own_page_name():
    assert delivery.get_page_path(ROUND).name == f"{ROUND}-review.html"
    assert delivery.get_page_path(ROUND, "lakes").name == f"{ROUND}-lakes-review.html"
