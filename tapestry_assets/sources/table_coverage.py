"""Keep a table domain's forecast series and first season in step with its store."""

from dataclasses import replace

from filelock import FileLock

from tapestry_assets.settings.descriptions import read_stored_description
from tapestry_assets.settings.domains import read_domain, write_domain
from tapestry_assets.settings.home import Home
from tapestry_assets.sources.snapshots import SNAPSHOT_KIND
from tapestry_assets.store.database import open_releases
from tapestry_models.weeks import get_season, week_date

EARLIEST_FOLD = "2010-11"  # The season before it is the first that arrays can hold.

# Later releases cannot change the result, because only the first one and the undated rows are read.
_FIRST_RELEASE_QUERY = f"""
    WITH reported AS NOT MATERIALIZED (FROM releases WHERE signal IN ? AND value IS NOT NULL)
    SELECT min(week_end), bool_or(kind = '{SNAPSHOT_KIND}') FROM reported
    WHERE released IS NULL OR released = (SELECT min(released) FROM reported)
"""
_SERIES_QUERY = """
    WITH RECURSIVE series AS (
        SELECT DISTINCT signal, location FROM releases WHERE value IS NOT NULL
        UNION SELECT signal, parent FROM series JOIN families USING (signal, location)
        WHERE weight IS NOT NULL
    )
    SELECT signal, list(location ORDER BY location) FROM series GROUP BY signal
"""


def update_coverage(home: Home) -> list[str]:
    """Limit each target to the series that have values, and return the signals that have none."""
    domain = read_domain(home)
    with open_releases(home) as database:
        keys = dict(database.execute(_SERIES_QUERY).fetchall())
        ((first_week, is_snapshot),) = database.execute(
            _FIRST_RELEASE_QUERY, [domain.target_names]
        ).fetchall()
    if domain.hubs[0].is_local:
        first_season = (
            get_season(week_date(domain.get_week_index(first_week))) if first_week else domain.first_season
        )
        partial_keys = {
            signal: tuple(keys[signal]) for signal in keys if len(keys[signal]) < len(domain.locations)
        }
        updated = replace(
            domain,
            targets=tuple(
                replace(target, locations=partial_keys.get(target.name)) for target in domain.targets
            ),
            first_season=read_stored_description(home).first_season or max(first_season, EARLIEST_FOLD),
            has_release_history=bool(first_week) and not is_snapshot,
        )
        write_domain(home, updated)
    return [signal for signal in domain.signals if signal not in keys]


def lock_and_update_coverage(home: Home) -> None:
    """`update_coverage` for a caller that does not hold the domain's lock."""
    if read_domain(home).hubs[0].is_local:
        with FileLock(home.domain_directory / ".lock"):
            update_coverage(home)
