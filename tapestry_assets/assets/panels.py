"""Each fold's data: what it may train on, and what its rounds may see.

Every stage has two variants. The plain one stops at the fold's time limit. The one suffixed `_final` keeps
later revisions, for the protocols that use them.
"""

from collections.abc import Callable, Sequence
from functools import partial

import pandas as pd

from tapestry_assets.assets.vintage_tables import concatenate_vintages, summarize_provenance
from tapestry_assets.engine.partitions import (
    BY_FOLD,
    list_fold_names,
    select_input_seasons,
    select_training_seasons,
)
from tapestry_assets.engine.stage import Dependency, Stage, StageContext, StageOutput
from tapestry_models.data.archive import Archive
from tapestry_models.data.cdc import CDC
from tapestry_models.data.domain import Domain
from tapestry_models.data.panel import REPORT_AGES
from tapestry_models.data.training import (
    build_training,
    check_permitted,
    filter_by_cutoff,
    select_early_reports,
)
from tapestry_models.data.views import check_on_time
from tapestry_models.forecasting.rounds import list_fold_rounds
from tapestry_models.notes import add_note
from tapestry_models.recipes.config import FrozenConfig
from tapestry_models.reporting.donors import count_donor_windows
from tapestry_models.weeks import get_season_weeks


class PanelSettings(FrozenConfig):
    realtime: bool


def get_variant_name(name: str, final: bool) -> str:
    return f"{name}_final" if final else name


def compute_training_panel(context: StageContext) -> StageOutput:
    fold, realtime = context.fold, context.settings.realtime
    rows = filter_by_cutoff(concatenate_vintages(context.inputs["vintages"].values()), fold, realtime)
    check_permitted(rows, fold, realtime, context.deadlines)
    if fold.is_retrospective:
        add_note("Retrospective fold: it trains on the later season 2025-26, with final values.")
    return StageOutput(rows, summarize_provenance(rows, context.domain))


def compute_donor_library(context: StageContext) -> StageOutput:
    settled = context["panel"].read_table()
    rows = select_early_reports(settled, REPORT_AGES, context.domain)
    facts = {}
    if context.domain.is_cdc:  # Only the study's error generators draw donor windows.
        training = build_training(settled, rows, context.fold, context.settings.realtime, context.deadlines)
        facts["donor windows"] = {
            signal: int(count) for signal, count in count_donor_windows(training).items()
        }
    return StageOutput(rows, summarize_provenance(rows, context.domain), facts)


def compute_round_inputs(context: StageContext) -> StageOutput:
    rows = concatenate_vintages(context.inputs["vintages"].values())
    check_on_time(rows, context.deadlines)
    _note_empty_covariates(rows, context.domain)
    round_count = len(list_fold_rounds(Archive.from_vintages(rows, context.domain), context.fold))
    references = pd.to_datetime(
        [context.domain.get_reference_date(week) for week in get_season_weeks(context.fold.season)]
    )
    slice_versions = {}
    if context.settings.realtime:
        rows = rows[rows["round"] <= references[-1]]
        slice_versions = _hash_rows_by_round(rows, references)
    return StageOutput(
        rows,
        summarize_provenance(rows, context.domain),
        {"rounds": round_count},
        slice_versions=slice_versions,
    )


def _note_empty_covariates(rows: pd.DataFrame, domain: Domain) -> None:
    built_in = CDC.covariates if domain.is_cdc else ()
    for covariate in domain.covariates:
        if covariate not in built_in and not (rows["signal"] == covariate.name).any():
            add_note(f"The covariate {covariate.name} is declared, but has no data up to this season.")


def _hash_rows_by_round(rows: pd.DataFrame, references: pd.DatetimeIndex) -> dict[str, str]:
    """Hash what each round knew, so that a later release leaves an earlier round's submissions fresh."""
    hashes, rounds = pd.util.hash_pandas_object(rows, index=False).to_numpy(), rows["round"].to_numpy()
    return {f"{day:%Y-%m-%d}": f"{hashes[rounds <= day.to_datetime64()].sum():x}" for day in references}


def describe_seasons(
    domain: Domain, select_seasons: Callable[[Domain, str], Sequence[str]] = select_training_seasons
) -> str:
    """Return a Markdown list of the seasons that each fold receives, for the lineage view's sidebar."""
    return "".join(
        f"\n- Fold **{fold}** reads {', '.join(select_seasons(domain, fold))}"
        for fold in list_fold_names(domain)
    )


def define_stages(domain: Domain, final: bool) -> list[Stage]:
    define_stage = partial(
        Stage,
        group=get_variant_name("folds", final),
        partitioning=BY_FOLD,
        settings=PanelSettings(realtime=not final),
        contract="Vintages",
        is_guarded=True,
        is_eager=True,
    )
    timing = "with every later revision" if final else "as known at the deadline of the season's first round"
    return [
        define_stage(
            get_variant_name("training_panel", final),
            description=f"The seasons that a fold may train on, {timing}.\n{describe_seasons(domain)}",
            compute=compute_training_panel,
            dependencies={"vintages": Dependency("vintages", partial(select_training_seasons, domain))},
            is_trained=True,
        ),
        define_stage(
            get_variant_name("donor_library", final),
            description="The training seasons' real early reports, from which reporting errors are learned.",
            compute=compute_donor_library,
            dependencies={"panel": Dependency(get_variant_name("training_panel", final))},
            is_trained=True,
        ),
        define_stage(
            get_variant_name("round_inputs", final),
            description=f"What each round knew at its deadline{', and the final values' if final else ''}.\n"
            + describe_seasons(domain, select_input_seasons),
            compute=compute_round_inputs,
            dependencies={"vintages": Dependency("vintages", partial(select_input_seasons, domain))},
        ),
    ]
