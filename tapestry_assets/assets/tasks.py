"""The scored tasks of a season, with their truth and the scores of the reference model."""

from collections import Counter
from dataclasses import replace
from functools import partial

from tapestry_assets.assets.data import hash_store_and_views
from tapestry_assets.engine.partitions import BY_FOLD, BacktestKey
from tapestry_assets.engine.stage import Dependency, Stage, StageContext, StageOutput
from tapestry_assets.settings.home import Home
from tapestry_assets.store import queries
from tapestry_assets.store.manifest import read_entries
from tapestry_assets.store.query_cache import run_cached_query
from tapestry_models.data.domain import Domain
from tapestry_models.data.folds import get_fold, get_stored_season, list_seasons
from tapestry_models.errors import TapestryError
from tapestry_models.notes import add_note
from tapestry_models.recipes.named import DEFAULT_SEEDS
from tapestry_models.scoring.tasks import build_scored_tasks

BASELINE_NOTE = "There is no hub ensemble, so scores are relative to the `baseline` recipe."


def compute_hub_tasks(context: StageContext) -> StageOutput:
    home, season = context.home, context.fold.season
    if uses_baseline := bool(context.inputs.get("baseline")):
        reference = context["baseline"].read_table()
        add_note(BASELINE_NOTE)
    else:
        reference = queries.query_hub_forecasts(home, season, ensemble_only=True)
    tasks = build_scored_tasks(reference, queries.query_truth(home, season), season, context.domain)
    if tasks.empty:
        scorable = ", ".join(list_scorable_seasons(home, context.domain)) or "none yet; run `tapestry ingest`"
        missing = "forecast" if uses_baseline else "hub ensemble"
        raise TapestryError(f"Season {season} has no {missing} with truth. Scorable seasons: {scorable}.")
    return StageOutput(tasks, facts={"reference": "baseline" if uses_baseline else "ensemble"})


def list_scorable_seasons(home: Home, domain: Domain, min_weeks: int = 1) -> list[str]:
    """Return the seasons with an ensemble and truth, or if there is none, those with truth.

    Seasons with fewer than `min_weeks` of truth are left out of the latter, unless all are that short.
    """
    if seasons := run_cached_query(home, queries.query_scorable_seasons):
        return seasons
    return _list_truth_seasons(home, domain, min_weeks) or _list_truth_seasons(home, domain)


def list_task_seasons(home: Home, domain: Domain) -> list[str]:
    """Return every season that has tasks, whether its reference is an ensemble or the `baseline` recipe."""
    last_ensemble_season = max(_list_ensemble_seasons(home, domain), default="")
    later = [season for season in _list_truth_seasons(home, domain) if season > last_ensemble_season]
    return [*run_cached_query(home, queries.query_scorable_seasons), *later]


def _list_ensemble_seasons(home: Home, domain: Domain) -> set[str]:
    ensembles = {hub.ensemble for hub in domain.hubs}
    parts = (part for entry in read_entries(home) for part in entry.parts)
    return {part.season for part in parts if part.holds == "forecasts" and part.name in ensembles}


def _list_truth_seasons(home: Home, domain: Domain, min_weeks: int = 1) -> list[str]:
    week_counts = Counter(get_stored_season(week, domain) for week in queries.list_truth_weeks(home))
    return [season for season in list_seasons(domain) if week_counts[season] >= min_weeks]


def _select_baseline(domain: Domain, ensemble_seasons: set[str], fold: str) -> list[str]:
    """The baseline is the reference after the last season with an ensemble, or throughout with none."""
    if get_fold(fold, domain).season <= max(ensemble_seasons, default=""):
        return []
    return [BacktestKey("baseline", fold, DEFAULT_SEEDS[0]).get_recipe_partition("forecasts").partition]


def _add_baseline(dependency: Dependency, stage: Stage, fold: str) -> Stage:
    return replace(stage, dependencies={**stage.dependencies, "baseline": dependency})


def define_stage(home: Home, domain: Domain) -> Stage:
    seasons = _list_ensemble_seasons(home, domain)
    baseline = Dependency("forecasts/baseline", partial(_select_baseline, domain, seasons))
    return Stage(
        "hub_tasks",
        "scores",
        "The tasks that the hubs' ensembles forecast in a season, with their truth and scores. "
        "Where the store has no ensemble, the `baseline` recipe takes its place.",
        compute_hub_tasks,
        BY_FOLD,
        {"releases": Dependency("releases")} | ({} if seasons else {"baseline": baseline}),
        hash_external=hash_store_and_views,
        specialize=partial(_add_baseline, baseline),
        contract="Tasks",
        is_eager=bool(seasons),
    )
