"""Each recipe's audit verdict."""

import sys
from dataclasses import replace
from datetime import date
from typing import Any

import pandas as pd
from pydantic import Field

from tapestry_assets.audit.verdict import Verdict, format_verdict
from tapestry_assets.engine.artifacts import Artifact
from tapestry_assets.engine.graph import Graph
from tapestry_assets.engine.partitions import BY_FOLD_AND_SEED, BacktestKey
from tapestry_assets.engine.processes import FreshProcessExecutor, get_default_worker_count
from tapestry_assets.engine.runs import materialize
from tapestry_assets.engine.stage import Dependency, Stage, StageContext, StageOutput
from tapestry_models.recipes.config import FrozenConfig
from tapestry_models.recipes.recipe import Recipe


class AuditSettings(FrozenConfig):
    name: str
    recipe: Recipe
    boundary_round: date | None = Field(None, exclude=True)  # Any choice gives a valid verdict.


def compute_audit(context: StageContext) -> StageOutput:
    from tapestry_assets.assets.graph import build_graph
    from tapestry_assets.audit.audit import audit_backtest

    backtest = BacktestKey(context.settings.name, context.fold.name, context.seed)
    with FreshProcessExecutor(get_default_worker_count()) as executor:
        verdict = audit_backtest(
            executor, build_graph, context.home, backtest, context.settings.boundary_round, _log_step
        )
    return StageOutput(verdict.model_dump(mode="json"))


def run_audit(graph: Graph, backtest: BacktestKey, boundary_round: date | None = None) -> Verdict:
    """Audit anew, whatever is stored, and store the verdict for the UI and the report."""
    node = backtest.get_recipe_partition("audit")
    stage = graph.stages[node.asset]
    assert stage.settings is not None
    settings = stage.settings.model_copy(update={"boundary_round": boundary_round})
    result = materialize(graph.add_stages([replace(stage, settings=settings)]), [node], forced=[node])
    return read_verdict(result.resolver.load(node))


def read_verdict(artifact: Artifact) -> Verdict:
    return Verdict.model_validate_json(artifact.content)


def display_verdict(verdict: Verdict) -> dict[str, Any]:
    metadata = {"verdict": verdict.outcome, "audit": f"```\n{format_verdict(verdict)}\n```"}
    rounds = pd.DataFrame([item.model_dump() for item in verdict.rounds], columns=["round", "verdict"])
    return metadata | ({"rounds": rounds} if len(rounds) else {})


def define_stage(name: str, recipe: Recipe) -> Stage:
    return Stage(
        f"audit/{name}",
        "audits",
        f"Whether anything released after a deadline changed a forecast of `{name}`. "
        "It rebuilds the recipe from altered copies of the releases.",
        compute_audit,
        BY_FOLD_AND_SEED,
        {"releases": Dependency("releases")},
        AuditSettings(name=name, recipe=recipe),
        "json",
        models=recipe.list_forecasters(),
        display=lambda artifact: display_verdict(read_verdict(artifact)),
    )


def _log_step(message: str) -> None:
    print(message, file=sys.stderr)
