"""Hubs are identified by their admin.json, and forks give the hub's release times or are refused."""

import json
import shutil
import subprocess

import pandas as pd
import pytest

from tapestry_assets.settings.home import Home
from tapestry_assets.sources import git
from tapestry_assets.sources.ingest import ingest
from tapestry_assets.sources.mainline import MainlineCommit, walk_first_parents
from tapestry_models.data.hubs import ADMIN_FILE
from tapestry_models.errors import TapestryError
from tests.ingest_helpers import (
    FLU_FILE,
    Clone,
    build_forecast_file,
    build_snapshot,
    query_rows,
    query_values,
    run_cli,
)

WEEKS = ("2025-12-06", "2025-12-13", "2025-12-20", "2025-12-27")
RELEASES = ("2025-12-10", "2025-12-17", "2025-12-24", "2025-12-31")
LATER = "2026-02-02T12:00Z"
FORK_OWNER = ("-c", "user.email=fork@example.org")
FIRST_RELEASES = "SELECT min(released)::DATE FROM releases GROUP BY week_end ORDER BY 1"
EXPECTED = [(day,) for day in RELEASES]


@pytest.fixture
def fork(tmp_path):
    """The hub's four releases, tagged r0 to r3, with the branch `fork` checked out at the first."""
    clone = Clone(tmp_path / "hub")
    for index, day in enumerate(RELEASES):
        clone.commit(
            f"{day}T18:00Z", {FLU_FILE: build_snapshot(*(f"{week},39,5" for week in WEEKS[: index + 1]))}
        )
        clone.run_git("tag", f"r{index}")
    clone.run_git("switch", "-c", "fork", "r0")
    return clone


def delete_main(clone):
    clone.run_git("branch", "-D", "main")


@pytest.mark.parametrize("has_own_commit", [True, False])
@pytest.mark.parametrize(
    ("tags", "identity", "message", "has_main"),
    [
        (["r3"], (), "Sync", False),
        (["r1", "r2", "r3"], (), "Sync", True),
        (["r1", "r2", "r3"], FORK_OWNER, "Sync", False),
        (["r1", "r2", "r3"], (), "Merge branch 'cdcepi:main' into main", False),
        (["r1", "r2", "r3"], (), "Merge pull request #2 from cdcepi/main", False),
    ],
)
def test_field_case_34_merged_fork_gives_the_hubs_times(
    home, fork, has_own_commit, tags, identity, message, has_main
):
    for tag in tags:
        if has_own_commit:
            fork.commit(LATER, {f"{tag}.txt": "own"})
        fork.run_git(*identity, "merge", "--no-ff", "-m", message, tag, commit_time=LATER)
    if not has_main:
        delete_main(fork)
    ingest(home, [fork.directory.as_uri() if has_own_commit and not has_main else fork])
    assert query_rows(home, FIRST_RELEASES) == EXPECTED
    assert query_rows(home, "SELECT max(released)::DATE FROM releases") == EXPECTED[-1:]


@pytest.mark.parametrize(
    "steps", [[("rebase", "main")], [("switch", "main"), ("merge", "-m", "Sync", "fork")]]
)
def test_own_commits_on_top_of_the_hubs_keep_its_times(home, fork, steps):
    fork.commit(LATER, {"own.txt": "own"})
    for step in steps:
        fork.run_git(*step, commit_time=LATER)
    ingest(home, [fork])
    assert query_rows(home, FIRST_RELEASES) == EXPECTED


def test_hubs_pull_request_is_dated_by_its_merge(home, fork):
    message = "Merge pull request #7 from cdcepi/update"
    fork.run_git(*FORK_OWNER, "merge", "--no-ff", "-m", message, "r1", commit_time=LATER)
    delete_main(fork)
    ingest(home, [fork])
    assert query_rows(home, FIRST_RELEASES) == [EXPECTED[0], ("2026-02-02",)]


@pytest.mark.parametrize(
    ("steps", "has_main", "cause"),
    [
        ([("merge", "--squash", "r3"), ("commit", "-m", "Sync")], True, "refs/heads/main had on 2025-12-31"),
        ([("merge", "--squash", "r3"), ("commit", "--no-edit")], False, "squashes several commits"),
        ([("merge", "--squash", "r3"), (*FORK_OWNER, "commit", "-m", "Sync")], False, "adds 3 weeks"),
        ([("rebase", "fork", "r3")], False, "was authored on 2025-12-24"),
        ([(*FORK_OWNER, "cherry-pick", "r1")], False, "was authored on 2025-12-17"),
    ],
)
def test_rewritten_fork_is_refused_with_cause_and_remedy(home, fork, steps, has_main, cause):
    fork.commit(LATER, {"own.txt": "own"})
    for step in steps:
        fork.run_git(*step, commit_time=LATER)
    if not has_main:
        delete_main(fork)
    with pytest.raises(TapestryError, match=f"{cause}.*cdcepi/FluSight-forecast-hub.*--trust-commit-times"):
        ingest(home, [fork])
    assert query_values(home) == {}
    assert "no effect" not in run_cli("ingest", str(fork), "--trust-commit-times")
    assert query_rows(home, FIRST_RELEASES)[-1] == ("2026-02-02",)


def test_commits_fetched_from_the_hub_itself_are_trusted(home, fork):
    fork.run_git("merge", "--squash", "r3")
    fork.run_git("commit", "--no-edit", commit_time=LATER)
    fork.run_git("update-ref", "refs/remotes/upstream/main", "HEAD")
    fork.run_git("config", "remote.upstream.url", "git@example.invalid:cdcepi/FluSight-forecast-hub.git")
    ingest(home, [fork])
    assert len(query_values(home)) == 4


def test_store_with_a_forks_times_is_repaired(home, fork, monkeypatch):
    fork.run_git("merge", "--no-ff", "-m", "Sync", "main", commit_time=LATER)

    def follow_first_parents(commits, tip, *_):
        history = reversed(list(walk_first_parents(commits, tip)))
        return [MainlineCommit(commit, "".join(commit.parents[:1]), False) for commit in history]

    with monkeypatch.context() as patch:
        patch.setattr(git, "find_mainline", follow_first_parents)
        run_cli("ingest", str(fork), "--trust-commit-times")
    assert query_rows(home, FIRST_RELEASES)[-1] == ("2026-02-02",)
    assert "tapestry undo flusight" in run_cli("ingest", str(fork))
    assert query_rows(home, FIRST_RELEASES) == EXPECTED
    run_cli("undo", "flusight")
    assert "undo" not in run_cli("ingest", str(fork))
    assert query_rows(home, "SELECT DISTINCT released::DATE FROM releases ORDER BY 1") == EXPECTED


def test_future_commit_is_refused(home, fork):
    fork.commit("2062-01-14T18:00Z", {"README.md": "Text"})
    with pytest.raises(TapestryError, match=r"commit \w{8} is dated 2062-01-14.*--allow-future"):
        ingest(home, [fork])
    run_cli("ingest", str(fork), "--allow-future")
    assert len(query_values(home)) == 1


def test_future_as_of_in_a_hub_is_rejected(home, tmp_path):
    row = {"date": "2026-01-10", "location": "39", "target": "wk inc rsv hosp"}
    table = pd.DataFrame([row | {"as_of": f"{year}-01-14", "observation": year} for year in (2026, 2062)])
    hub = Clone(tmp_path / "rsv", "rsv").commit(LATER, {"target-data/time-series.csv": table.to_csv()})
    assert "rejected 1 rows with an as_of in the future" in run_cli("ingest", str(hub))
    assert list(query_values(home, signal="rsv_admissions").values()) == [2026]
    run_cli("ingest", str(hub), "--allow-future")
    assert list(query_values(home, signal="rsv_admissions").values()) == [2062]


@pytest.mark.parametrize(
    "admin",
    [
        {"name": "Example hub", "repository": {"owner": "hubverse-org", "name": "example-hub"}},
        {"name": "Example hub", "repository": {"owner": "cdcepi", "name": "FluSight-forecast-hub"}},
        {"name": "US CDC FluSight", "repository_url": "https://example.org/team/sandbox"},
        [],
    ],
)
def test_field_case_35_another_hub_with_the_same_targets_is_refused(home, tmp_path, admin):
    forecast = {"model-output/A-b/2026-01-03-A-b.csv": build_forecast_file("2026-01-03", 7)}
    other = Clone(tmp_path / "flusight").commit(LATER, {ADMIN_FILE: json.dumps(admin)} | forecast)
    with pytest.raises(TapestryError, match=r"is not the FluSight, COVID-19 or RSV hub.*admin.json.*--hub"):
        ingest(home, [other])
    assert not home.store.exists()
    assert "1 forecast files" in run_cli("ingest", str(other), "--hub", "FluSight")


@pytest.mark.parametrize(
    "repository",
    [
        {"repository": {"owner": "cdcepi", "repository": "FluSight-forecast-hub"}},
        {"repository": {"url": "https://github.com/cdcepi/FluSight-forecast-hub.git", "name": "x"}},
        {"repository_url": "https://github.com/cdcepi/FluSight-forecast-hub/"},
    ],
)
def test_every_admin_schema_is_recognized(home, fork, repository):
    fork.commit(LATER, {ADMIN_FILE: json.dumps({"name": "US CDC FluSight"} | repository)})
    with pytest.raises(TapestryError, match="contradicts --hub rsv"):
        run_cli("ingest", str(fork), "--hub", "rsv")
    ingest(home, [fork])
    assert query_rows(home, "SELECT source FROM releases") == [("flusight",)]


@pytest.mark.pack
def test_field_case_34_real_fork_gives_the_hubs_releases(home, pack_hubs, tmp_path):
    fork = Clone.__new__(Clone)
    fork.directory = shutil.copytree(pack_hubs / "flusight", tmp_path / "fork")
    start = subprocess.check_output(
        ["git", "rev-list", "-1", "--before=2025-12-05", "main"], cwd=fork.directory
    )
    fork.run_git("switch", "-c", "team", start.decode().strip())
    fork.commit("2025-12-05T12:00Z", {"notes.txt": "own"})
    fork.run_git("merge", "-m", "Sync", "main", commit_time="2026-09-01T12:00Z")
    expected_home = Home(tmp_path / "expected")
    ingest(home, [fork])
    ingest(expected_home, [pack_hubs / "flusight"])
    query = "SELECT released, count(*), sum(value::DECIMAL(18, 6)) FROM releases GROUP BY ALL ORDER BY ALL"
    assert query_rows(home, query) == query_rows(expected_home, query)
    assert max(week for _, week in query_values(home, "2026-01-14")) == "2026-01-10"
