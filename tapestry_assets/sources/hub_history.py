"""Refuse a clone whose commit times are not the hub's release times."""

from collections.abc import Iterator
from contextlib import suppress
from datetime import UTC, datetime

import numpy as np

from tapestry_assets.sources.git import FileVersion, Repository
from tapestry_assets.sources.hub_clone import HubClone
from tapestry_assets.sources.hub_identity import IDENTITIES, parse_repository_name
from tapestry_assets.sources.hub_truth import SNAPSHOT, VERSIONED_FILES, read_blob_table
from tapestry_assets.sources.mainline import GITHUB_COMMITTER, Commit, walk_first_parents
from tapestry_assets.sources.overrides import IngestOverrides
from tapestry_assets.sources.release_times import MAX_CLOCK_SKEW
from tapestry_models.data.deadlines import CDC_DEADLINES
from tapestry_models.data.hubs import TASKS_FILE, Hub
from tapestry_models.errors import TapestryError

REBASE_DURATION_S = 600
WEEKLY_RELEASE_MONTHS = (11, 12, 1, 2, 3)  # After a week in these months, the hubs publish the next alone.


def check_newest_commit(clone: HubClone, overrides: IngestOverrides) -> None:
    """Raise if a commit is dated in the future."""
    newest = max((entry.commit for entry in clone.repository.mainline), key=lambda commit: commit.commit_time)
    newest_time = datetime.fromtimestamp(newest.commit_time, UTC)
    if newest_time > datetime.now(UTC) + MAX_CLOCK_SKEW and not overrides.apply_option("--allow-future"):
        raise TapestryError(
            f"{clone.source}: commit {newest.id[:8]} is dated {newest_time:%Y-%m-%d %H:%M} UTC, which is in "
            "the future. Check this machine's clock, or pass --allow-future to store it anyway."
        )


def check_history(repository: Repository, hub: Hub, source: str, overrides: IngestOverrides) -> None:
    """Raise if a commit is a rebased or squashed copy of a CDC hub's commits."""
    published = _find_published_commits(repository, hub)
    for path in (*VERSIONED_FILES[hub.name], TASKS_FILE):
        for version, cause in _find_rewritten_versions(repository, hub, path, published):
            if overrides.apply_option("--trust-commit-times"):
                return
            raise TapestryError(
                f"{source} is a rebased or squashed fork, which has lost the hub's release times: commit "
                f"{version.commit[:8]} of {path} ({version.time:%Y-%m-%d}) {cause}. Nothing was stored. "
                f"Ingest https://github.com/{IDENTITIES[hub.name].repository} or a clone of it, "
                "or pass --trust-commit-times if these commits are the hub's own."
            )


def _find_published_commits(repository: Repository, hub: Hub) -> set[str]:
    """Return the commits on the main branch of a remote that is the hub itself."""
    return {
        commit.id
        for url, tip in repository.list_remote_tips()
        if parse_repository_name(url) == IDENTITIES[hub.name].repository.lower()
        for commit in walk_first_parents(repository.commits, tip)
    }


def _find_rewritten_versions(
    repository: Repository, hub: Hub, path: str, published: set[str]
) -> Iterator[tuple[FileVersion, str]]:
    """Yield each version of `path` that is a late copy of the hub's, with the evidence."""
    versions = repository.list_versions(path)
    mainline_ids = {entry.commit.id for entry in repository.mainline}
    originals = {
        version.blob: (branch, version)
        for branch, tip in repository.main_branches.items()
        if tip not in mainline_ids
        for version in repository.list_versions(path, tip)
        if version.commit not in mainline_ids
    }
    authors = set()
    for previous, version in zip([None, *versions], versions, strict=False):
        commit = repository.commits[version.commit]
        is_new_author = commit.author not in authors
        authors.add(commit.author)
        if commit.id in published:
            continue
        branch, original = originals.get(version.blob, ("", version))
        if original.time < version.time:
            yield version, f"repeats what {branch} had on {original.time:%Y-%m-%d}"
        elif commit.subject.startswith("Squashed commit of"):
            yield version, "squashes several commits"
        elif previous is None:
            continue
        elif _is_rebased(commit, repository.commits[previous.commit]):
            yield version, f"was authored on {datetime.fromtimestamp(commit.author_time, UTC):%Y-%m-%d}"
        elif (
            is_new_author
            and path != TASKS_FILE
            and (cause := _find_squash_evidence(repository, hub, path, previous, version))
        ):
            yield version, f"is by a new author and {cause}"


def _is_rebased(commit: Commit, previous: Commit) -> bool:
    """Whether `commit` missed its author's round, by another committer or in a batch with `previous`."""
    authored_round, committed_round, previous_round = (
        CDC_DEADLINES.get_coming_round(datetime.fromtimestamp(seconds, UTC))
        for seconds in (commit.author_time, commit.commit_time, previous.author_time)
    )
    is_batch = abs(commit.commit_time - previous.commit_time) < REBASE_DURATION_S
    if is_batch and previous_round < authored_round <= committed_round:
        return True
    return authored_round < committed_round and commit.committer not in (commit.author, GITHUB_COMMITTER)


def _find_squash_evidence(
    repository: Repository, hub: Hub, path: str, previous: FileVersion, version: FileVersion
) -> str | None:
    changed_paths = repository.list_changed_paths(version.commit, "model-output")
    teams = {changed.split("/")[1].split("-")[0] for changed in changed_paths if changed.count("/") > 1}
    if len(teams := teams - {hub.team}) > 1:
        return f"also changes the forecasts of {len(teams)} teams"
    with suppress(TapestryError):  # An unreadable version is reported when it is ingested.
        old_weeks, weeks = (
            np.unique(read_blob_table(repository, blob, path, SNAPSHOT).read_dates("target_end_date"))
            for blob in (previous.blob, version.blob)
        )
        if len(old_weeks) and old_weeks[-1].astype("datetime64[D]").item().month in WEEKLY_RELEASE_MONTHS:
            new_week_count = np.count_nonzero(weeks > old_weeks[-1])
            return f"adds {new_week_count} weeks at once" if new_week_count > 1 else None
    return None
