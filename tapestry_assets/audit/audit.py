"""Audits one recipe, fold and seed."""

import shutil
from collections.abc import Callable, Mapping, Sequence
from concurrent.futures import Executor, Future
from datetime import date, timedelta
from pathlib import Path
from tempfile import TemporaryDirectory

import numpy as np

from tapestry_assets.audit import trials
from tapestry_assets.audit.altered_stores import split_store, write_restatement
from tapestry_assets.audit.declared import list_future_information
from tapestry_assets.audit.lineage import find_mapping_leaks, find_recorded_leaks
from tapestry_assets.audit.scratch import copy_artifacts, create_scratch_home
from tapestry_assets.audit.trials import Alteration, AuditSetup, GraphBuilder, RoundOutputs
from tapestry_assets.audit.verdict import AuditTrial, RoundVerdict, Verdict, format_timestamp
from tapestry_assets.engine.artifacts import Artifact
from tapestry_assets.engine.graph import Graph
from tapestry_assets.engine.lineage import Lineage
from tapestry_assets.engine.partitions import AssetPartition, BacktestKey
from tapestry_assets.settings.home import Home
from tapestry_assets.settings.recipes import load_recipes
from tapestry_models.data.archive import to_round_indices
from tapestry_models.data.folds import Fold
from tapestry_models.data.training import has_cutoff
from tapestry_models.errors import LeakError, TapestryError
from tapestry_models.recipes.external import Command, Plugin
from tapestry_models.recipes.fits import list_fits
from tapestry_models.recipes.recipe import Recipe

ALTERATIONS: tuple[Alteration, ...] = ("falsified", "deleted")
MINUTE = timedelta(minutes=1)


def audit_backtest(
    executor: Executor,
    build_graph: GraphBuilder,
    home: Home,
    backtest: BacktestKey,
    reference: date | None = None,
    log: Callable[[str], object] = str,
) -> Verdict:
    """`reference` is the round whose deadline is tested to the minute. The default is the middle one."""
    if not home.store.is_dir():
        raise TapestryError(f"{home.root} holds no data. Run `tapestry ingest` first.")
    with TemporaryDirectory(prefix="tapestry-audit-") as directory:
        copy = create_scratch_home(home, Path(directory).resolve() / "unaltered")
        shutil.copytree(home.store, copy.store)
        lineage = Lineage(build_graph(copy), backtest)
        setup = AuditSetup(build_graph, home, copy, Path(directory).resolve(), backtest, lineage.graph.domain)
        recipe = load_recipes(copy)[backtest.recipe].adapt_to_fold(lineage.fold)
        is_promised, cutoff = (
            has_cutoff(lineage.fold, recipe.realtime),
            lineage.fold.get_cutoff(lineage.graph.deadlines),
        )
        verdict = Verdict(
            recipe=backtest.recipe,
            season=backtest.fold,
            seed=backtest.seed,
            protocol=recipe.protocol,
            cutoff=cutoff.isoformat() if is_promised else None,
        )
        parents = _find_parents(lineage.graph, backtest, recipe)
        copy_artifacts(home, copy, lineage.graph.collect_ancestry(parents.values()))
        verdict.leaks += find_mapping_leaks(lineage)
        try:
            log("Checking the stored assets, and building any that are missing")
            inputs = executor.submit(trials.build_unaltered, setup, parents).result()
            verdict.leaks += find_recorded_leaks(lineage, is_promised)
            verdict.notes = _list_notes(inputs)
            verdict.declared = list_future_information(lineage, recipe, parents)
            if is_promised and not verdict.leaks and not recipe.is_partial:
                log("Refitting, and predicting every round, with later data falsified and deleted")
                _run_trials(executor, setup, lineage, verdict, inputs, parents["inputs"], reference)
        except LeakError as error:
            verdict.leaks.append(str(error))
        verdict.readings = {node.asset: provenance for node, provenance in lineage.read_provenance().items()}
        verdict.grid = lineage.build_season_grid().to_dict("index")
    return verdict


def _find_parents(graph: Graph, backtest: BacktestKey, recipe: Recipe) -> dict[str, AssetPartition]:
    """Return the recipe's `inputs`, and its fits by the keys of `list_fits`."""
    parents = {"inputs": graph.map_inputs(backtest.get_recipe_partition("forecasts"))["inputs"][0]}
    for prefix, name, component, seed in recipe.list_components():
        key = BacktestKey(name or backtest.recipe, backtest.fold, backtest.seed if seed is None else seed)
        inputs = graph.map_inputs(key.get_recipe_partition("forecasts"))
        parents |= {prefix + fit: inputs[fit][0] for fit in list_fits(component)}
    return parents


def _run_trials(
    executor: Executor,
    setup: AuditSetup,
    lineage: Lineage,
    verdict: Verdict,
    inputs: Mapping[str, Artifact],
    inputs_node: AssetPartition,
    reference: date | None,
) -> None:
    domain, rounds = lineage.graph.domain, lineage.fold.list_rounds(inputs["inputs"].manifest.facts["rounds"])
    position = _choose_boundary_round(inputs["inputs"], rounds, reference, lineage.fold)
    references = [domain.get_reference_date(round_index) for round_index in rounds]
    deadlines = [lineage.graph.deadlines.get_deadline(day) for day in references]
    verdict.round, verdict.deadline = references[position].isoformat(), deadlines[position].isoformat()
    verdict.rounds = [RoundVerdict(round=day.isoformat()) for day in references]

    unaltered = executor.submit(trials.predict_rounds, setup, inputs, rounds)
    home, directory = setup.unaltered_home, setup.directory
    stores = split_store(home, deadlines, directory / "slices")
    altered = {
        name: executor.submit(trials.predict_rounds, setup, inputs, rounds, stores, name)
        for name in ALTERATIONS
    }
    fits = [node for node in lineage.reachable if lineage.graph.stages[node.asset].is_trained]
    refitted = {
        name: executor.submit(trials.refit_altered, setup, stores, name, fits) for name in ALTERATIONS
    }
    # A restatement that misses one deadline by a minute, and one that makes the next by a minute.
    restatements = [
        write_restatement(home, rounds[position], deadlines[position] + MINUTE, 1.4, directory / "late"),
        write_restatement(
            home, rounds[position + 1], deadlines[position + 1] - MINUTE, 1.2, directory / "early"
        ),
    ]
    pair = {index: rounds[index] for index in (position, position + 1)}
    restated = executor.submit(
        trials.predict_after_restatements, setup, inputs, inputs_node, stores, restatements, pair
    )

    specs = load_recipes(home)[setup.backtest.recipe].list_forecasters()
    has_user_code = any(isinstance(spec, Plugin | Command) for spec in specs)
    real = executor.submit(trials.predict_in_real_home, setup, inputs, rounds) if has_user_code else None

    for name, checksums in refitted.items():
        verdict.leaks += _find_fit_leaks(lineage, verdict, fits, name, checksums)
    expected = unaltered.result()
    for name, future in altered.items():
        _compare_rounds(verdict, f"Every round, later data {name}", verdict.rounds, expected, future.result())
    if real:
        _compare_rounds(verdict, "Every round, in the real home", verdict.rounds, expected, real.result())
    late, early = restated.result()
    _compare_rounds(
        verdict, "A false release a minute late", [verdict.rounds[position]], [expected[position]], [late]
    )
    changed = _count_changed_tasks(expected[position + 1], early)
    verdict.trials.append(
        AuditTrial(
            name="Control: a false release a minute early",
            must_differ=True,
            tasks=expected[position + 1].task_count,
            changed=changed,
        )
    )
    if leaking := [item for item in verdict.rounds if item.cause]:
        first = leaking[0]
        verdict.leaks.append(
            f"{setup.backtest.get_recipe_partition('forecasts')} depends on releases after the deadline in "
            f"{len(leaking)} of {len(rounds)} rounds, first in round {first.round}. {first.cause}"
        )


def _find_fit_leaks(
    lineage: Lineage, verdict: Verdict, fits: Sequence[AssetPartition], alteration: str, future: Future
) -> list[str]:
    limit = f"depends on releases after the cutoff, {format_timestamp(verdict.cutoff)}"
    try:
        checksums = future.result()
    except LeakError as error:
        return [str(error)]
    except Exception as error:  # The same fit succeeded on the unaltered store.
        return [f"{fits[-1]} {limit}: with them {alteration}, it fails with {type(error).__name__}: {error}"]
    changed = (
        node
        for node in fits
        if checksums[str(node)] != lineage.graph.store.require_latest(node).manifest.checksum
    )
    return [f"{node} {limit}: it changes when they are {alteration}." for node in changed][:1]


def _compare_rounds(
    verdict: Verdict,
    trial: str,
    rounds: Sequence[RoundVerdict],
    expected: Sequence[RoundOutputs],
    actual: Sequence[RoundOutputs],
) -> None:
    for item, before, after in zip(rounds, expected, actual, strict=True):
        changed = [name for name, digest in before.hashes.items() if after.hashes.get(name) != digest]
        cause = (
            before.error
            or after.error
            or (f"{trial}: its {', '.join(changed)} changed." if changed else None)
        )
        item.cause = item.cause or cause
    changed_count = sum(map(_count_changed_tasks, expected, actual, strict=True))
    verdict.trials.append(
        AuditTrial(
            name=trial,
            must_differ=False,
            tasks=sum(item.task_count for item in expected),
            changed=changed_count,
        )
    )


def _count_changed_tasks(expected: RoundOutputs, actual: RoundOutputs) -> int:
    if expected.quantiles is None or actual.quantiles is None:
        return expected.task_count
    return int((expected.quantiles != actual.quantiles).any(axis=-1).sum())


def _choose_boundary_round(inputs: Artifact, rounds: range, reference: date | None, fold: Fold) -> int:
    """Return the position of `reference`, or of the middle round among those that saw a new release."""
    rows, domain, season = inputs.read_table(), fold.domain, fold.season
    seen = to_round_indices(
        rows.loc[rows["signal"].isin(domain.target_names) & rows["released"].notna(), "round"], domain
    )
    candidates = [domain.get_reference_date(index) for index in np.intersect1d(seen, rounds[:-1])]
    if not candidates:
        raise TapestryError(f"Season {season} has no round with a dated release to audit.")
    if reference and reference not in candidates:
        nearest = min(candidates, key=lambda day: abs(day - reference))
        raise TapestryError(f"{reference} is not a round of {season} with a new release. Try {nearest}.")
    return rounds.index(domain.get_round_index(reference or candidates[len(candidates) // 2]))


def _list_notes(inputs: Mapping[str, Artifact]) -> list[str]:
    notes = list(dict.fromkeys(note for artifact in inputs.values() for note in artifact.manifest.notes))
    provenances = (fit.manifest.provenance for name, fit in inputs.items() if name.endswith("forecaster"))
    if provenance := next((item for item in provenances if item and item.undated_rows), None):
        notes.append(
            f"{provenance.undated_rows:,} of the forecaster's {provenance.rows:,} training rows have no "
            "release time. They count as known once their season ended, but may include later revisions."
        )
    return notes
