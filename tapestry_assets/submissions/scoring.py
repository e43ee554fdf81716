"""Score forecast files against the ingested truth and the reference model."""

from collections.abc import Callable, Collection, Iterable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path

import pandas as pd
from tqdm import tqdm

from tapestry_assets.engine.processes import get_default_worker_count, open_worker_pool
from tapestry_assets.settings.domains import read_domain
from tapestry_assets.settings.home import Home
from tapestry_assets.store import queries
from tapestry_assets.submissions.hub_config import load_season_rules
from tapestry_assets.submissions.model_files import group_files_by_model, read_extra_targets, read_forecasts
from tapestry_models.data.domain import Domain
from tapestry_models.data.location_keys import expand_location_keys
from tapestry_models.errors import TapestryError, resolve_name
from tapestry_models.hub.extra_target_scores import SCORES, score_extra_targets
from tapestry_models.notes import add_note, collect_notes
from tapestry_models.scoring.intervals import add_intervals
from tapestry_models.scoring.ranking import rank_models
from tapestry_models.scoring.tasks import score_tasks

GROUPINGS = {"signal": "signal", "horizon": "horizon", "location": "location", "round": "reference_date"}
MIN_PARALLEL_FILES = 200
TableReader = Callable[[Sequence[Path]], pd.DataFrame]
TaskLoader = Callable[[str], pd.DataFrame]  # Returns a season's tasks.


def score_files(
    home: Home,
    paths: Sequence[Path],
    seasons: Collection[str],
    load_tasks: TaskLoader,
    by: Sequence[str] = (),
) -> pd.DataFrame:
    """Return `rank_forecasts` of each model in `paths`."""
    models = _read_models(group_files_by_model(paths), partial(read_forecasts, domain=read_domain(home)))
    return rank_forecasts(home, models, seasons, load_tasks, by)


def rank_forecasts(
    home: Home,
    models: Iterable[tuple[str, pd.DataFrame]],
    seasons: Collection[str],
    load_tasks: TaskLoader,
    by: Sequence[str] = (),
) -> pd.DataFrame:
    """Return one row per model, season of `seasons`, signal and group of `by`, then the composite."""
    keys, domain, load_tasks = _resolve_grouping_columns(by), read_domain(home), cache(load_tasks)
    _check_truth(home, len(seasons))
    scores: dict[str, list[pd.DataFrame]] = {}
    forecast_count = 0
    for model, forecasts in models:
        forecast_count += len(forecasts)
        for season in list_forecast_seasons(forecasts, domain).intersection(seasons):
            if len(scored := score_model(model, forecasts, load_tasks(season), domain)):
                scores.setdefault(season, []).append(scored.assign(model=model))
        if not any(tables[-1]["model"].iloc[0] == model for tables in scores.values()):
            add_note(f"{model} has no task that can be scored.")
    _report_unscored(
        domain, forecast_count, sum(len(table) for tables in scores.values() for table in tables)
    )
    ranked = []
    for season in sorted(scores):
        table, tasks = pd.concat(scores[season]), load_tasks(season)
        rows = rank_models(table, _score_baselines(home, season, tasks), tasks, keys, domain)
        ranked.append(add_intervals(rows, table, tasks, keys, domain).assign(season=season))
    return expand_location_keys(_order_columns(pd.concat(ranked, ignore_index=True), keys), domain)


def list_forecast_seasons(forecasts: pd.DataFrame, domain: Domain) -> set[str]:
    return {domain.get_round_season(day.date()) for day in forecasts["reference_date"].unique()}


def score_model(model: str, forecasts: pd.DataFrame, tasks: pd.DataFrame, domain: Domain) -> pd.DataFrame:
    """Score the `tasks` that `forecasts` has. An error names `model`."""
    with _prefix_errors(model):
        return score_tasks(forecasts, tasks, False, domain)


def _score_baselines(home: Home, season: str, tasks: pd.DataFrame) -> pd.DataFrame:
    """Return the task scores of the hubs' baselines. With none, the `baseline` recipe's stand in."""
    domain, stored = read_domain(home), queries.query_hub_baselines(home, season)
    if stored.empty and tasks.attrs["reference"] == "baseline":
        names = domain.baseline_names
        return tasks.assign(
            wis=tasks["ensemble_wis"], log_wis=tasks["ensemble_log_wis"], model=tasks["signal"].map(names)
        )
    return pd.concat(
        score_tasks(stored[stored["model"] == hub.baseline], tasks, False, domain).assign(model=hub.baseline)
        for hub in domain.hubs
    )


def score_categories(home: Home, paths: Sequence[Path], by: Sequence[str] = ()) -> pd.DataFrame:
    """Return mean scores of FluSight's rate change, peak week and peak size."""
    read_domain(home).require_cdc("Scoring FluSight's rate change and peaks")
    keys, truth, parts = _resolve_grouping_columns(by), queries.query_truth(home), []
    _check_truth(home, len(truth))
    get_rules = cache(partial(load_season_rules, home))
    for model, rows in _read_models(group_files_by_model(paths), read_extra_targets):
        with _prefix_errors(model):
            if len(scored := score_extra_targets(rows, truth, get_rules)):
                parts.append(scored.assign(model=model))
    if not parts:
        raise TapestryError("The files hold no rate change or peak forecast whose outcome has been ingested.")
    groups = (
        pd.concat(parts)
        .astype({"horizon": "Int64"})
        .groupby(["model", "season", "signal", *keys], dropna=False)
    )
    return _order_columns(groups.size().to_frame("tasks").join(groups[SCORES].mean()).reset_index(), keys)


def _resolve_grouping_columns(by: Sequence[str]) -> list[str]:
    """Omit `signal`, which is always a grouping column because signals differ in unit."""
    columns = (
        GROUPINGS[resolve_name("grouping", name, GROUPINGS)] for option in by for name in option.split(",")
    )
    return [column for column in dict.fromkeys(columns) if column != "signal"]


def _check_truth(home: Home, count: int) -> None:
    """Raise if `count`, of true values or of seasons with some, is 0. Add the store's notes."""
    if not count:
        raise TapestryError(f"{home.root} has no truth to score against. Ingest a hub or a table first.")
    for note in queries.list_store_notes(home):
        add_note(note)


def _read_models(models: Mapping[str, list[Path]], read: TableReader) -> Iterator[tuple[str, pd.DataFrame]]:
    workers = (
        min(get_default_worker_count(), len(models))
        if sum(map(len, models.values())) >= MIN_PARALLEL_FILES
        else 1
    )
    with open_worker_pool(workers) as pool:
        tables = (pool.map if workers > 1 else map)(_read_with_notes, [read] * len(models), models.values())
        for model, (table, notes) in zip(
            tqdm(models, "Models", leave=False, disable=None), tables, strict=True
        ):
            for note in notes:
                add_note(note)
            yield model, table


def _read_with_notes(read: TableReader, paths: Sequence[Path]) -> tuple[pd.DataFrame, list[str]]:
    with collect_notes() as notes:
        return read(paths), notes


@contextmanager
def _prefix_errors(model: str) -> Iterator[None]:
    try:
        yield
    except TapestryError as error:
        raise TapestryError(f"{model}: {error}") from None


def _report_unscored(domain: Domain, forecast_count: int, scored_count: int) -> None:
    rule = (
        f"A task needs a forecast of the reference model, a true value, horizon {domain.horizons[0]}-"
        f"{domain.horizons[-1]}, and {'a state, DC or the US' if domain.is_cdc else 'a scored location'}."
    )
    if not scored_count:
        raise TapestryError(
            f"None of the {forecast_count:,} complete quantile forecasts in these files can be scored. {rule}"
        )
    if scored_count < forecast_count:
        add_note(f"{forecast_count - scored_count:,} of {forecast_count:,} forecasts are not scored. {rule}")


def _order_columns(rows: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    labels = ["model", "season", "signal", *keys]
    rows = rows[[*labels, *(name for name in rows.columns if name not in labels)]]
    if "reference_date" in keys:
        rows = rows.assign(reference_date=rows["reference_date"].dt.strftime("%Y-%m-%d"))
    return rows.rename(columns={"reference_date": "round"})
