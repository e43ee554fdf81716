"""Find the commits that were the tip of the hub's main branch, in a clone of the hub or of a fork.

The hub merges a pull request with its main branch as the first parent, so the merge releases the change.
A fork merges the hub's main branch as the second parent, so its changes were released by their own commits.
"""

import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import NamedTuple

_PULL_REQUEST = re.compile(r"Merge pull request #\d+(?: from (\S+))?")
_HUB_MAIN_BRANCH = re.compile(r"(cdcepi|cdcgov)[/:]main", re.IGNORECASE)
_MAIN_BRANCH_MERGE = re.compile(
    r"Merge (remote-tracking )?branch '([\w.-]+[/:])?(main|master)'|Merge (https?://|git@)\S+-forecast-hub"
)
GITHUB_COMMITTER = "noreply@github.com"
MAX_PULL_REQUEST_S = 5 * 86_400  # Changes to the hub's files that span more are separate weekly releases.


class Commit(NamedTuple):
    id: str
    parents: list[str]
    commit_time: int
    author_time: int
    committer: str
    author: str
    subject: str


class MainlineCommit(NamedTuple):
    commit: Commit
    parent: str  # Its predecessor on the mainline; empty for the root.
    is_fork_merge: bool  # If true, the hub never had this commit's content.


def walk_first_parents(commits: Mapping[str, Commit], tip: str) -> Iterator[Commit]:
    while tip:
        yield commits[tip]
        tip = next(iter(commits[tip].parents), "")


def find_mainline(
    commits: Mapping[str, Commit],
    tip: str,
    main_tips: Sequence[str],
    find_hub_changes: Callable[[Sequence[Commit]], set[str]],
) -> list[MainlineCommit]:
    """Return the mainline up to `tip`, oldest first.

    `main_tips` are the tips of the clone's main branches. `find_hub_changes` returns the IDs of the commits
    whose target data or config differs from their first parent's.
    """
    merges = [commit for commit in commits.values() if len(commit.parents) > 1 and _may_merge_hub(commit)]
    changes = find_hub_changes(list(commits.values())) if merges else set()
    candidates = {merge.id for merge in merges} & changes
    on_main_branch = {commit.id for main in main_tips for commit in walk_first_parents(commits, main)}
    mainline = []
    while tip:
        commit = commits[tip]
        tip, is_fork_merge = next(iter(commit.parents), ""), False
        if commit.id in candidates:
            own_history = list(walk_first_parents(commits, tip))
            for parent in commit.parents[1:]:
                history = list(walk_first_parents(commits, parent))
                is_outsider = all(earlier.author != commit.author for earlier in history)
                if (
                    is_outsider
                    or parent in on_main_branch
                    or _MAIN_BRANCH_MERGE.match(commit.subject)
                    or _is_long_lived(history, own_history, changes)
                    or _PULL_REQUEST.match(commit.subject)
                ):
                    tip, is_fork_merge = parent, is_outsider
                    break
        mainline.append(MainlineCommit(commit, tip, is_fork_merge))
    return mainline[::-1]


def _may_merge_hub(merge: Commit) -> bool:
    """False for a pull request, unless its source is the hub's main branch."""
    match = _PULL_REQUEST.match(merge.subject)
    if match:
        return bool(_HUB_MAIN_BRANCH.fullmatch(match[1] or ""))
    return merge.committer != GITHUB_COMMITTER or bool(_MAIN_BRANCH_MERGE.match(merge.subject))


def _is_long_lived(history: Sequence[Commit], own_history: Sequence[Commit], changes: set[str]) -> bool:
    """Whether the merged `history` took pull requests or several releases since it left `own_history`."""
    own_ids = {commit.id for commit in own_history}
    merged = [commit for commit in history if commit.id not in own_ids]
    times = [commit.commit_time for commit in merged if commit.id in changes]
    has_pull_request = any(not _may_merge_hub(commit) for commit in merged)
    return has_pull_request or (bool(times) and max(times) - min(times) > MAX_PULL_REQUEST_S)
