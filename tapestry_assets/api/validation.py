"""Run a hub's checks on files."""

from pathlib import Path

import pandas as pd

from tapestry_assets.api.calls import FilePath, OneOrMany, attach_notes, to_existing_paths
from tapestry_assets.submissions.validate import find_file_violations, list_files_to_check, load_rules


@attach_notes
def validate_files(
    paths: OneOrMany[FilePath],
    hub: FilePath | None = None,
    *,
    enforce_window: bool = False,
    domain: str = "cdc",
) -> pd.DataFrame:
    """Check submissions and metadata against the clone `hub`. Return `path, is_valid, violations` per file.

    Outside `cdc`, `hub` defaults to the domain's ingested configuration.
    """
    config, described = load_rules(None if hub is None else Path(hub), domain)
    rows = []
    for path in list_files_to_check(to_existing_paths(paths)):
        violations = find_file_violations(path, config, enforce_window, described)
        rows.append((path, not violations, list(map(str, violations))))
    return pd.DataFrame(rows, columns=["path", "is_valid", "violations"])
