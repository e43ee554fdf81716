import json

import pytest
from typer.testing import CliRunner

from tapestry_assets.assets.graph import build_graph
from tapestry_assets.assets.sweeps import extend_graph
from tapestry_assets.cli import app
from tapestry_assets.engine.batches import group_into_batches
from tapestry_assets.engine.executors import ExecutionOptions
from tapestry_assets.engine.scheduler import build
from tapestry_assets.sweep.estimate import estimate_design
from tapestry_assets.sweep.library import find_design, list_designs, read_design, store_design
from tapestry_models.errors import TapestryError
from tapestry_models.recipes.named import RECIPES
from tests import small_world


@pytest.fixture
def parse_design(home, tmp_path):
    def parse(text, encoding="utf-8"):
        (tmp_path / "design.yaml").write_bytes(text.encode(encoding))
        return read_design(home, tmp_path / "design.yaml")

    return parse


def batch_fits(home, experiments, device):
    """Return the forecaster settings of each task, with up to 4 fits per task."""
    graph, nodes = extend_graph(build_graph(home), experiments)
    fits = [node for node in graph.collect_ancestry(nodes) if graph.get_stage(node).batching]
    batches = group_into_batches(graph, fits, ExecutionOptions(device=device, batch_size=4))
    return [[graph.get_stage(node).settings.spec for node in batch] for batch in batches]


def test_a_dry_run_of_the_study_counts_its_fits_with_no_data(home):
    estimate = json.loads(CliRunner().invoke(app, ["sweep", "Study", "--dry-run", "--json"]).stdout)
    assert (estimate["configurations"], estimate["fits"]) == (1440, 8640)
    assert estimate["estimated_seconds"] > 0
    assert not home.root.exists()


def test_an_architecture_with_a_treatment_is_the_named_recipe(parse_design):
    (experiment,) = parse_design(
        "{architectures: c1, treatments: [finalized, mixture], protocols: scheduled, seasons: 2025-26}"
    )
    assert list(experiment.recipes.values()) == [RECIPES["c1-scheduled"], RECIPES["c1-mixture-scheduled"]]


def test_case_encoding_repeats_and_brackets_change_nothing(parse_design):
    expected = parse_design("architectures: [c1, c2]\nprotocols: [strict]\nseasons: [2025-26]\nseeds: [1]\n")
    unnormalized = (
        "Architectures: [C1, c2, c1]\r\n\r\nPROTOCOLS: Strict\r\nSeasons: 2025–26\r\nseeds: [1, 1]\r\n"
    )
    assert parse_design(unnormalized, "utf-8-sig") == parse_design(unnormalized, "utf-16") == expected


def test_blocks_inherit_from_the_top_level(parse_design):
    first, second = parse_design("""
        architectures: c2
        seasons: 2025-26
        seeds: 7
        fitting: {epochs: 5}
        blocks:
          first: {treatments: strict-raw-control, fitting: {patience: 2}}
          second: {recipes: baseline, seeds: [8, 9]}
    """)
    ((configuration, recipe),) = first.recipes.items()
    fitting = recipe.forecaster.fitting
    assert configuration == ("c2", "strict-raw-control", "strict")
    assert (fitting.epochs, fitting.patience, fitting.masking, first.seeds) == (5, 2, 0.2, [7])
    assert (list(second.recipes.values()), second.seeds) == ([RECIPES["baseline"]], [8, 9])


def test_shared_work_is_planned_once(parse_design):
    experiments = parse_design("""
        architectures: c1
        treatments: [finalized, mixture, tree-half]
        protocols: [realtime, strict, scheduled]
        seeds: 1
        blocks: {forward: {seasons: 2025-26}, again: {seasons: [2025-26, 2024-25-retro]}}
    """)
    estimate = estimate_design(experiments, "cpu", 2)
    # Each fold has two training sets: that of `realtime`, with invalid reports masked, and the final one.
    assert (estimate["fits"], estimate["forecasters_trained"], estimate["nowcasters_trained"]) == (18, 4, 4)


def test_batches_hold_one_shape(home, parse_design):
    experiments = parse_design(
        "{architectures: [c1, c2], treatments: [finalized, local-half], seasons: 2025-26}"
    )
    batches = batch_fits(home, experiments, "cuda")
    assert [len(batch) for batch in batches] == [4, 2, 4, 2]
    assert all(len({spec.architecture for spec in batch}) == 1 for batch in batches)


def test_cpu_tasks_batch_only_what_trains_together_and_leave_no_worker_idle(home, parse_design):
    design = "{recipes: [c1-plain-scheduled, c1], architectures: c212, seasons: 2025-26}"
    batches = batch_fits(home, parse_design(design), "cpu")
    assert sorted(map(len, batches)) == [1] * 6 + [3]
    assert [ExecutionOptions(2).choose_batch_size(count) for count in (0, 3, 8, 100)] == [1, 1, 2, 4]
    assert ExecutionOptions(2, slurm_jobs=1).choose_batch_size(100) == 1


def test_only_a_networks_key_depends_on_the_device(home, parse_design):
    small_world.ingest_rows(home, small_world.build_releases())
    graph, nodes = extend_graph(
        build_graph(home), parse_design("{recipes: [baseline, c1], seasons: 2023-24, seeds: 1}")
    )
    fits = [graph.map_inputs(node)["forecaster"][0] for node in nodes]
    resolver = build(graph, [parent for fit in fits for parent in graph.map_inputs(fit)["donors"]]).resolver
    keys = [{resolver.compute_fingerprint(fit, device).key for device in ("cpu", "cuda")} for fit in fits]
    assert list(map(len, keys)) == [1, 2]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("{architecture: c1, seasons: 2025-26}", "Did you mean 'architectures'"),
        ("{recipes: basline, seasons: 2025-26}", "Did you mean 'baseline'"),
        ("{recipes: c1, seasons: 2025-2026}", "Did you mean '2025-26'"),
        ("{recipes: c1, seasons: 2025-26, blocks: {a: {treatments: local-hlf}}}", "block 'a'.*'local-half'"),
        ("{recipes: baseline, treatments: study, seasons: 2025-26}", "'baseline' is not one"),
        ("{recipes: c1, seasons: 2025-26, seeds: []}", "seeds: .*at least 1"),
        ("{recipes: c1}", "Name the seasons"),
        ("{seasons: 2025-26}", "Name some"),
        (f"{{architectures: all, treatments: study, seasons: 2025-26, seeds: {list(range(70))}}}", "100,000"),
    ],
)
def test_an_invalid_design_error_names_the_file_and_the_cause(parse_design, text, message):
    with pytest.raises(TapestryError, match=f"design.yaml.*{message}"):
        parse_design(text)


def test_a_stored_design_is_found_by_name_and_never_shadows_the_study(home, tmp_path):
    (tmp_path / "Study.yaml").write_text("{recipes: baseline, seasons: 2025-26}")
    name = store_design(home, tmp_path / "Study.yaml")
    assert set(list_designs(home)) == {name, "study"} and name != "study"
    assert find_design(home, name).read_text() == "{recipes: baseline, seasons: 2025-26}"
