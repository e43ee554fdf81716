"""Each season's scorecard of the files that a team marked as sent."""

from functools import cache, partial
from typing import Any

from tapestry_assets.assets import submissions
from tapestry_assets.assets.data import hash_store_and_views
from tapestry_assets.assets.tasks import list_scorable_seasons
from tapestry_assets.engine.artifacts import Artifact
from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.engine.graph import Graph
from tapestry_assets.engine.partitions import AssetPartition, Partitioning
from tapestry_assets.engine.runs import materialize
from tapestry_assets.engine.stage import Dependency, Stage, StageContext, StageOutput
from tapestry_assets.files import hash_parts
from tapestry_assets.settings.domains import format_command
from tapestry_assets.settings.home import Home
from tapestry_assets.submissions.editions import list_kept_rounds
from tapestry_assets.submissions.scorecard import Scorecard, build_scorecard
from tapestry_assets.submissions.sent import read_sent_files
from tapestry_models.data.domain import Domain
from tapestry_models.data.folds import get_fold, list_seasons
from tapestry_models.errors import TapestryError

ASSET = "scorecard"


def compute_scorecard(context: StageContext) -> StageOutput:
    tasks = context["tasks"].read_table() if context.inputs["tasks"] else None
    return StageOutput(build_scorecard(context.home, context.domain, context.partition, tasks).to_dict())


def load_scorecard(
    graph: Graph, season: str | None = None, options: ExecutionOptions | None = None
) -> Scorecard:
    """Return the scorecard of `season`, by default the last one in which a round was sent."""
    home = graph.home
    if season is None:
        if not (sent_rounds := [day for day in list_kept_rounds(home) if read_sent_files(home, day)]):
            raise TapestryError(
                f"No round is marked as sent. Mark one with {format_command(home, 'sent ROUND')}."
            )
        season = graph.domain.get_round_season(sent_rounds[-1])
    node = AssetPartition(ASSET, get_fold(season, graph.domain).season)
    return _read_scorecard(materialize(graph, [node], options).resolver.load(node))


def hash_store_and_marks(home: Home) -> str:
    marks = (file for reference in list_kept_rounds(home) for file in read_sent_files(home, reference))
    return hash_parts(hash_store_and_views(home), *(file.model_dump_json() for file in marks))


def define_stage(home: Home, domain: Domain) -> Stage:
    list_scorable = cache(partial(list_scorable_seasons, home, domain))
    return Stage(
        ASSET,
        "weekly",
        "The files marked as sent in a season: their scores, their rank, and the effect of each decision.",
        compute_scorecard,
        Partitioning(lambda domain: list(list_seasons(domain))),
        {
            "tasks": Dependency("hub_tasks", lambda season: [season] if season in list_scorable() else []),
            # It reads the stored editions. A stale round must not be made again for it.
            "submissions": Dependency(submissions.ASSET, lambda _: ()),
        },
        format="json",
        hash_external=hash_store_and_marks,
        display=_display_scorecard,
        specialize=lambda stage, _: stage,  # Its mappings depend on the store, so Dagster gets none.
    )


def _read_scorecard(artifact: Artifact) -> Scorecard:
    return Scorecard.from_dict(artifact.read_json() | {"notes": artifact.manifest.notes})


def _display_scorecard(artifact: Artifact) -> dict[str, Any]:
    scorecard = _read_scorecard(artifact)
    return {
        "scores": scorecard.summary[["signal", "relative_wis", "coverage_90", "rank"]],
        "decisions": scorecard.decisions[["decision", "signal", "relative_wis_gain"]],
    }
