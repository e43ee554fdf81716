"""Jobs that backtest or audit a recipe named in the launchpad."""

from functools import partial

import dagster as dg

from tapestry_assets.assets import audits
from tapestry_assets.assets.backtests import run_backtests
from tapestry_assets.assets.scores import select_displayed_columns
from tapestry_assets.engine.asset_definitions import define_partitions, record_run
from tapestry_assets.engine.events import qualify_name
from tapestry_assets.engine.graph import Graph
from tapestry_assets.engine.metadata import convert_metadata
from tapestry_assets.engine.partitions import BY_FOLD_AND_SEED, BacktestKey, parse_fold_and_seed
from tapestry_assets.settings.recipes import load_recipes
from tapestry_models.recipes.named import DEFAULT_RECIPE


def build_definitions(graph: Graph) -> dg.Definitions:
    home, partitions = graph.home, define_partitions(graph, BY_FOLD_AND_SEED)
    qualify = partial(qualify_name, domain_name=home.domain)
    recipe_names = dg.Enum(
        qualify("Recipe"),
        [dg.EnumValue(name) for name in load_recipes(home) if f"scores/{name}" in graph.stages],
    )
    config_schema = {"recipe": dg.Field(recipe_names, default_value=DEFAULT_RECIPE)}

    @dg.op(name=qualify("backtest"), config_schema=config_schema)
    def run_backtest(context: dg.OpExecutionContext) -> None:
        with record_run(graph, context):
            rows = run_backtests(home, [_get_backtest_key(context)])
        metadata = {"scores": select_displayed_columns(rows), "notes": " ".join(rows["notes"][0])}
        context.add_output_metadata(convert_metadata(metadata))

    @dg.op(name=qualify("audit"), config_schema=config_schema)
    def run_audit(context: dg.OpExecutionContext) -> None:
        with record_run(graph, context):
            verdict = audits.run_audit(graph, _get_backtest_key(context))
        metadata = convert_metadata(audits.display_verdict(verdict))
        if not verdict.passed:
            raise dg.Failure(f"Audit verdict: {verdict.outcome}. {' '.join(verdict.leaks)}", metadata)
        context.add_output_metadata(metadata)

    @dg.job(name=qualify("backtest_recipe"), partitions_def=partitions)
    def backtest_recipe() -> None:
        """Build whatever a recipe's scores need for one season and seed. Name the recipe in the launchpad."""
        run_backtest()

    @dg.job(name=qualify("audit_fold"), partitions_def=partitions)
    def audit_fold() -> None:
        """Test that nothing from the future fed a recipe's forecasts. The run fails on a leak."""
        run_audit()

    return dg.Definitions(jobs=[backtest_recipe, audit_fold])


def _get_backtest_key(context: dg.OpExecutionContext) -> BacktestKey:
    if not context.has_partition_key:
        raise dg.Failure("Choose a season and seed in the launchpad's Partition box.")
    return BacktestKey(context.op_config["recipe"], *parse_fold_and_seed(str(context.partition_key)))
