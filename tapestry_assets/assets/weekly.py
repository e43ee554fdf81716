"""The weekly round in Dagster: its asset, the weekly schedule and the sensor for new releases."""

from calendar import day_name
from datetime import UTC, date, datetime, timedelta
from typing import Any

import dagster as dg
import pandas as pd
from pydantic import Field

from tapestry_assets.assets import submissions
from tapestry_assets.assets.rounds import materialize_round
from tapestry_assets.engine.asset_definitions import ActionResult, define_asset
from tapestry_assets.engine.events import qualify_name, to_asset_key
from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.engine.graph import Graph
from tapestry_assets.engine.instance import UNFINISHED_STATUSES
from tapestry_assets.engine.partitions import AssetPartition
from tapestry_assets.settings.home import Home
from tapestry_assets.store import queries
from tapestry_assets.store.deadlines import load_deadlines
from tapestry_assets.store.domains import load_domain
from tapestry_assets.submissions.editions import find_newest_edition
from tapestry_models.data.archive import Archive
from tapestry_models.data.domain import Domain
from tapestry_models.data.folds import get_stored_season
from tapestry_models.data.views import build_view
from tapestry_models.errors import TapestryError
from tapestry_models.hub.staleness import RECENT_RELEASE_COUNT, get_lag_weeks, get_usual_lag_weeks
from tapestry_models.recipes.named import DEFAULT_RECIPE, DEFAULT_SEEDS

LATEST_HOUR = 16  # After CDC's midday release, and seven hours before its usual deadline.
MIN_LEAD_HOURS = 2  # From the scheduled run to a deadline that is earlier in the day.
JOB_NAME = "weekly_round"
ALLOW_STALE_HINT = "set `allow_stale: true` in the launchpad"


class RoundSettings(dg.Config):
    recipe: str = DEFAULT_RECIPE
    seed: int = DEFAULT_SEEDS[0]
    allow_stale: bool = False
    hubs: list[str] = Field(default_factory=list, description="Empty for all.")
    ingest_first: bool = False


def build_definitions(graph: Graph) -> dg.Definitions:
    home, due = graph.home, graph.deadlines.get_coming_round(datetime.now(UTC))
    # The Materialize dialog opens with no selection, unless the page's address names a partition.
    key = to_asset_key(submissions.ASSET, home.domain)
    link = f"[Select round {due}](/assets/{key.to_user_string()}?view=partitions&partition={due})"
    description = f"{graph.stages[submissions.ASSET].description}\n\n{link}, which is due next."
    asset = define_asset(graph, submissions.ASSET, _make_round, RoundSettings, description)
    job = dg.define_asset_job(qualify_name(JOB_NAME, home.domain), [asset])
    due_day = day_name[(graph.deadlines.reference_weekday + graph.deadlines.offset_days) % 7].lower()
    hour = min(LATEST_HOUR, (graph.deadlines.local_time.hour - MIN_LEAD_HOURS) % 24)

    @dg.schedule(
        name=qualify_name(f"every_{due_day}", home.domain),
        job=job,
        cron_schedule=f"0 {hour} * * *",
        execution_timezone=graph.domain.timezone.key,
    )
    def request_scheduled_round(context: dg.ScheduleEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Ingest, then make the coming round: before its usual deadline, and before a moved one."""
        deadlines, now = load_deadlines(home), context.scheduled_execution_time
        reference = deadlines.get_coming_round(now)
        deadline = deadlines.get_deadline(reference)
        run_deadlines = (deadline, deadlines.get_usual_deadline(reference))
        if not any(now <= timestamp < now + timedelta(days=1) for timestamp in run_deadlines):
            return dg.SkipReason(f"Round {reference} is not due until {deadlines.format_time(deadline)}.")
        settings = dg.RunConfig({asset.op.name: RoundSettings(ingest_first=True)})
        return dg.RunRequest(partition_key=str(reference), run_config=settings)

    @dg.sensor(name=qualify_name("on_new_release", home.domain), job=job, minimum_interval_seconds=15)
    def on_new_release(context: dg.SensorEvaluationContext) -> dg.RunRequest | dg.SkipReason:
        """Make the coming round again when the store or a deadline changes, once its newest week is in."""
        return request_round_after_change(home, context, datetime.now(UTC))

    return dg.Definitions(
        assets=[asset], jobs=[job], schedules=[request_scheduled_round], sensors=[on_new_release]
    )


def request_round_after_change(
    home: Home, context: dg.SensorEvaluationContext, now: datetime
) -> dg.RunRequest | dg.SkipReason:
    reference = load_deadlines(home).get_coming_round(now)
    state = f"{reference} {queries.hash_store(home)}"
    if context.cursor == state:
        return dg.SkipReason("Nothing new has been ingested.")
    # A run on older data could otherwise finish last, and its edition would be the newest.
    job_name = qualify_name(JOB_NAME, home.domain)
    if context.instance.get_runs_count(dg.RunsFilter(job_name=job_name, statuses=UNFINISHED_STATUSES)):
        return dg.SkipReason(f"Waiting for the current run of {job_name} to finish.")
    context.update_cursor(state)
    if not (find_newest_edition(home, reference) or _has_newest_week(home, load_domain(home), reference)):
        return dg.SkipReason(f"The week before round {reference} has not been ingested yet.")
    # There is no run key: after `undo` the store returns to an earlier state, which must run again.
    return dg.RunRequest(partition_key=str(reference))


def _has_newest_week(home: Home, domain: Domain, reference: date) -> bool:
    """Return whether a target has the week that it usually has by a round's deadline."""
    round_index = domain.get_round_index(reference)
    weeks = (round_index - 1, round_index - 1 - (0 if domain.is_cdc else RECENT_RELEASE_COUNT))
    seasons = dict.fromkeys(get_stored_season(domain.get_week_end(week), domain) for week in weeks)
    tables = [table for season in seasons if len(table := queries.query_vintages(home, season))]
    if not tables:
        return False
    view = build_view(
        Archive.from_vintages(pd.concat(tables, ignore_index=True), domain), round_index, "realtime"
    )
    lags = {signal: get_lag_weeks(view, signal) for signal in domain.target_names}
    return any(lag is not None and lag <= get_usual_lag_weeks(view, signal) for signal, lag in lags.items())


def _make_round(graph: Graph, node: AssetPartition, values: dict[str, Any]) -> ActionResult:
    from tapestry_assets.assets.graph import build_graph
    from tapestry_assets.sources.ingest import ingest_and_list_problems

    settings = RoundSettings(**values)
    source_problems = ingest_and_list_problems(graph.home) if settings.ingest_first else []
    for problem in source_problems:  # Logged now, because making the round raises if the data is too stale.
        dg.get_dagster_logger().warning(problem)
    request = submissions.RoundRequest(
        **settings.model_dump(exclude={"ingest_first"}), allow_stale_hint=ALLOW_STALE_HINT
    )
    graph = build_graph(graph.home)  # The ingest may have moved a deadline.
    result = materialize_round(graph, date.fromisoformat(node.partition), request, ExecutionOptions())
    if source_problems:
        edition = graph.home.root / result.resolver.load(node).read_json()["edition"]
        summary = f"The round is in {edition}, but live sources failed or are stale:"
        raise TapestryError("\n".join([summary, *source_problems]))
    return ActionResult(result, {})
