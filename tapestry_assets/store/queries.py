"""The queries through which other packages read the store."""

from collections.abc import Callable
from datetime import date, datetime

import duckdb
import pandas as pd

from tapestry_assets.settings.domains import read_domain
from tapestry_assets.settings.home import Home
from tapestry_assets.store.database import (
    add_forecasts,
    list_stored_paths,
    open_calendar,
    open_releases,
    to_frame,
)
from tapestry_assets.store.deadlines import load_deadlines
from tapestry_assets.store.manifest import StoredFile, compute_checksum, get_verified_path, read_entries
from tapestry_assets.store.visibility import check_time_is_visible
from tapestry_models.data.folds import get_stored_weeks, list_seasons

SYNTHETIC = "synthetic world"  # The source name stored in the manifest.
SYNTHETIC_NOTE = "Synthetic data: these figures say nothing about real forecasts."


def hash_store(home: Home) -> str:
    """Hash the stored files and the deadlines. Raises if a release file is corrupt."""
    entries = read_entries(home)
    list_stored_paths(home, entries, "releases")
    return compute_checksum(
        [
            read_domain(home).digest,
            load_deadlines(home).digest,
            *sorted({part.digest for entry in entries for part in entry.parts}),
        ]
    )


def is_synthetic(home: Home) -> bool:
    return any(entry.source == SYNTHETIC for entry in read_entries(home))


def list_store_notes(home: Home) -> list[str]:
    """Return the notes about the data that every result from `home` must show."""
    return [SYNTHETIC_NOTE] if is_synthetic(home) else []


def query_vintages(home: Home, season: str) -> pd.DataFrame:
    """`archive.VINTAGE_COLUMNS` for the weeks of a season, or of the history."""
    weeks, domain = get_stored_weeks(season), read_domain(home)
    query = "FROM vintages WHERE week_end BETWEEN ? AND ? ORDER BY signal, location, week_end, round"
    with open_releases(home) as database:
        return _query_frame(database, query, domain.get_week_end(weeks[0]), domain.get_week_end(weeks[-1]))


def query_as_of(home: Home, timestamp: datetime, signal: str, code: str | None = None) -> pd.DataFrame:
    """Return `location, week_end, value` as known at `timestamp`, for all locations or those of `code`."""
    domain = read_domain(home)
    check_time_is_visible(timestamp, domain.timezone)
    keys = [location.key for location in domain.locations if code in (None, location.code)]
    query = """
        SELECT location, week_end, value FROM as_of(?)
        WHERE signal = ? AND location IN (SELECT unnest(?)) ORDER BY location, week_end
    """
    with open_releases(home) as database:
        return _query_frame(database, query, timestamp, signal, keys)


def query_truth(home: Home, season: str | None = None) -> pd.DataFrame:
    """Return `signal, location, week_end, value`: the hubs' latest values, or with no hub, any source's.

    With `season`, only the weeks that its rounds forecast are returned.
    """
    domain, first_week, last_week = read_domain(home), date.min, date.max
    if season:
        rounds = get_stored_weeks(season)
        first_week, last_week = map(domain.get_week_end, (rounds[0], rounds[-1] + len(domain.horizons) - 1))
    query = "FROM truth WHERE week_end BETWEEN ? AND ? ORDER BY signal, location, week_end"
    with open_releases(home) as database:
        return _query_frame(database, query, first_week, last_week)


def list_truth_weeks(home: Home) -> list[date]:
    """Return the weeks in which any target has a true value."""
    domain = read_domain(home)
    view = "stored_latest" if domain.hubs[0].is_local else "hub_truth"
    with open_releases(home) as database:
        rows = database.execute(
            f"SELECT DISTINCT week_end FROM {view} WHERE signal IN ?", [domain.target_names]
        )
        return [week for (week,) in rows.fetchall()]


def query_last_releases(home: Home, before: datetime | None = None) -> dict[str, datetime]:
    """Return each signal's last release time up to `before`, inclusive. Omits signals with none."""
    query = "SELECT signal, max(released) FROM releases WHERE released <= coalesce(?, released) GROUP BY ALL"
    with open_releases(home) as database:
        return dict(_query_frame(database, query, before).itertuples(index=False))


def find_first_releases(
    home: Home, signal: str, first_week: date, last_week: date, after: datetime
) -> dict[pd.Timestamp, pd.Timestamp]:
    """For each week in the inclusive range, the time of its first value released later than `after`."""
    query = """
        SELECT week_end, min(released) FROM releases
        WHERE signal = ? AND week_end BETWEEN ? AND ? AND released > ? AND value IS NOT NULL GROUP BY ALL
    """
    with open_releases(home) as database:
        return dict(
            _query_frame(database, query, signal, first_week, last_week, after).itertuples(index=False)
        )


def get_newest_weeks(home: Home, source: str | None = None) -> dict[str, date]:
    """Each signal's newest week with a value, from `source` or from all sources."""
    query = """
        SELECT signal, max(week_end) FROM releases
        WHERE value IS NOT NULL AND source = coalesce(?, source) GROUP BY ALL
    """
    with open_releases(home) as database:
        return dict(database.execute(query, [source]).fetchall())


def query_hub_forecasts(home: Home, season: str, ensemble_only: bool = False) -> pd.DataFrame:
    """A forecast table with a `model` column: the scored horizons of the rounds in a season."""
    names = _list_ensembles(home)
    return _query_forecasts(
        home, lambda part: part.season == season and (part.name in names or not ensemble_only)
    )


def query_hub_baselines(home: Home, season: str) -> pd.DataFrame:
    """`query_hub_forecasts` of the hubs' baselines alone."""
    names = [hub.baseline for hub in read_domain(home).hubs]
    return _query_forecasts(home, lambda part: part.season == season and part.name in names)


def query_model_forecasts(home: Home, season: str, model: str) -> pd.DataFrame:
    """`query_hub_forecasts` of one model."""
    return _query_forecasts(home, lambda part: part.season == season and part.name == model)


def list_hub_models(home: Home) -> list[str]:
    parts = (part for entry in read_entries(home) for part in entry.parts)
    return sorted({part.name for part in parts if part.holds == "forecasts"})


def _query_forecasts(home: Home, predicate: Callable[[StoredFile], bool]) -> pd.DataFrame:
    query = """
        SELECT * EXCLUDE (hub, released) FROM hub_forecasts WHERE horizon BETWEEN ? AND ?
        ORDER BY model, signal, reference_date, location, horizon
    """
    with open_calendar(home) as database:
        add_forecasts(database, home, list_stored_paths(home, read_entries(home), "forecasts", predicate))
        horizons = read_domain(home).horizons
        return _query_frame(database, query, horizons[0], horizons[-1])


def query_scorable_seasons(home: Home) -> list[str]:
    """The seasons, oldest first, with an ensemble forecast whose outcome a hub has released."""
    query = """
        SELECT DISTINCT round.season
        FROM forecast_files AS task
        JOIN calendar AS round USING (reference_date)
        JOIN calendar AS origin ON origin.week_end = round.week_end - 7
        JOIN calendar AS target ON target.week_end = round.week_end + 7 * (horizon - $first_horizon)::INTEGER
        SEMI JOIN (FROM releases WHERE kind LIKE 'hub %' AND value IS NOT NULL) AS known
            ON known.signal = task.signal AND known.location = task.location
            AND known.week_end = target.week_end
        WHERE horizon >= $first_horizon AND (origin.season = target.season OR NOT $is_cdc)
    """
    domain, entries, names = read_domain(home), read_entries(home), _list_ensembles(home)
    with open_releases(home, entries) as database:
        add_forecasts(
            database, home, list_stored_paths(home, entries, "forecasts", lambda part: part.name in names)
        )
        rows = database.execute(
            query, {"first_horizon": domain.horizons[0], "is_cdc": domain.is_cdc}
        ).fetchall()
    return [season for season in list_seasons(domain) if (season,) in rows]


def read_hub_config(home: Home, hub: str, until: datetime | None = None) -> dict[str, str]:
    """A hub's config files by name, from its newest edition up to `until`; empty if it was not ingested."""
    entries = sorted(
        (entry for entry in read_entries(home) if entry.source == hub), key=lambda entry: entry.edition
    )
    # A hub's edition is its commit time in microseconds.
    entries = [entry for entry in entries if until is None or entry.edition <= until.timestamp() * 1e6]
    newest = {part.name: (entry, part) for entry in entries for part in entry.parts if part.holds == "config"}
    return {
        name: get_verified_path(home, *stored).read_text("utf-8-sig", "replace")
        for name, stored in newest.items()
    }


def _list_ensembles(home: Home) -> list[str]:
    return [hub.ensemble for hub in read_domain(home).hubs if hub.ensemble]


def _query_frame(database: duckdb.DuckDBPyConnection, query: str, *parameters: object) -> pd.DataFrame:
    return to_frame(database.sql(query, params=parameters))
