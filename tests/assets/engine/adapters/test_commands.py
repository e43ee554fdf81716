import json
import subprocess
import sys
from dataclasses import replace

import numpy as np
import pandas as pd
import psutil
import pytest

from tapestry_assets.engine.model_versions import hash_model
from tapestry_models.data.domain import Covariate, Location
from tapestry_models.errors import TapestryError
from tapestry_models.forecasting.rounds import forecast_rounds
from tapestry_models.notes import collect_notes
from tapestry_models.recipes.external import Command
from tests.model_helpers import FIRST_ROUND, build_archive, fit_recipe, predict_round, write_script
from tests.small_domains import ALPINE, LAKES

ARCHIVE, ROUNDS = build_archive(LAKES), range(FIRST_ROUND, FIRST_ROUND + 3)
LOG_ROUND = 'print(request["reference_date"], file=open("rounds.txt", "a"))\n'
COPY_INPUTS = (
    'import shutil; shutil.copytree(inputs, "seen"); json.dump(options, open("seen/options", "w"))\n'
)


def fit_command(home, hook="", settings="", archive=ARCHIVE, **options):
    return fit_recipe(
        home, archive, f"forecaster: {{command: {write_script(home, hook)}, {settings}}}", **options
    )


def read_logged_rounds(home):
    return (home.root / "rounds.txt").read_text().split()


def has_exited(pid):
    processes = [process for process in psutil.process_iter() if process.pid == pid]
    return all(
        process.status() == psutil.STATUS_ZOMBIE for process in psutil.wait_procs(processes, timeout=1)[1]
    )


def test_quantiles_come_back_unchanged_and_trajectories_follow_them(home):
    prediction = predict_round(fit_command(home), ARCHIVE)
    last = ARCHIVE.panel(FIRST_ROUND)["flu_visits"][-1].astype(float)
    expected = np.broadcast_to((0.5 + np.array(LAKES.levels)) * last[:, None], prediction.quantiles.shape)
    np.testing.assert_array_equal(prediction.quantiles, expected)
    np.testing.assert_allclose(np.median(prediction.draws, axis=0), expected[..., 11], rtol=0.01)
    assert not prediction.is_fallback.any()


def test_the_inputs_hold_what_was_known_with_groups_and_named_covariates(home):
    domain = replace(LAKES, covariates=(Covariate("Search"), Covariate("unused")))
    archive = build_archive(domain, domain.signals)
    command = write_script(home, COPY_INPUTS).replace("]", ", --Mode=Fast, 0.50, TRUE, '$HOME; x']")
    predict_round(
        fit_recipe(home, archive, f"forecaster: {{command: {command}}}, covariates: [Search]"), archive
    )
    seen = home.root / "seen"
    assert json.loads((seen / "options").read_text()) == ["--Mode=Fast", "0.50", "TRUE", "$HOME; x"]
    assert json.loads((seen / "request.json").read_text()) == {
        "reference_date": "2024-08-03",
        "seed": 42,
        "targets": ["flu_visits"],
        "locations": ["athens", "=o'brien <b>", "region"],
        "horizons": [0, 1, 2, 3],
        "levels": list(LAKES.levels),
        "target_end_dates": ["2024-08-03", "2024-08-10", "2024-08-17", "2024-08-24"],
        "groups": {"age_group": ["0-17", "18+"]},
    }
    data = pd.read_csv(seen / "data.csv")
    assert list(data) == ["signal", "location", "age_group", "week_end", "value"]
    assert (set(data["signal"]), data["week_end"].max()) == ({"flu_visits", "Search"}, "2024-07-27")


def test_a_target_that_is_never_forecast_is_left_out(home):
    archive = build_archive(ALPINE)
    fitted = fit_command(
        home, 'request["targets"] = ["ILI incidence"]; request["horizons"].pop()', archive=archive
    )
    with collect_notes() as notes:
        table = forecast_rounds(fitted, archive, [FIRST_ROUND])
    assert set(table["signal"]) == {"ILI incidence"}
    assert table["is_fallback"].tolist() == (table["horizon"] == 3).tolist()
    assert notes[0].startswith("The recipe does not forecast flu share.")
    assert notes[1] == "The baseline replaces missing forecasts of ILI incidence (AT, CH, LI)."


def test_a_parent_that_is_left_out_aggregates_its_children_if_none_is(home):
    omitted = '{("region", "0-17"), ("region", "18+"), ("athens", "18+")}'
    hook = f'rows = [row for row in rows if (row["location"], row["age_group"]) not in {omitted}]'
    prediction, panel = (
        predict_round(fit_command(home, hook), ARCHIVE),
        ARCHIVE.panel(FIRST_ROUND)["flu_visits"],
    )
    assert prediction.fallback_mask[0].tolist() == [False, True, False, False, False, True]
    ratio, draws = panel[-8:, 4].sum() / panel[-8:, [0, 2]].sum(), prediction.draws
    np.testing.assert_allclose(draws[..., 4], ratio * (draws[..., 0] + draws[..., 2]), rtol=1e-5)
    np.testing.assert_allclose(prediction.quantiles[..., 4, 11], np.median(draws[..., 4], axis=0), atol=0.5)


def test_rounds_run_concurrently(home):
    barrier = LOG_ROUND + 'while len(open("rounds.txt").readlines()) < 3: time.sleep(0.01)'
    table = forecast_rounds(fit_command(home, barrier, "timeout: 60", worker_count=3), ARCHIVE, ROUNDS)
    assert table["reference_date"].is_monotonic_increasing and table["reference_date"].nunique() == 3


def test_finished_rounds_survive_a_crash_until_the_script_changes(home):
    crash = (
        'if request["reference_date"] == "2024-08-10" and not os.path.exists("fixed"): sys.exit("No memory")'
    )
    with pytest.raises(TapestryError, match=r"(?s)Round 2024-08-10: .* status 1\..*stderr:\n  No memory$"):
        forecast_rounds(fit_command(home, LOG_ROUND + crash), ARCHIVE, ROUNDS)
    assert read_logged_rounds(home) == ["2024-08-03", "2024-08-10"]
    (home.root / "fixed").touch()
    forecast_rounds(fit_command(home, LOG_ROUND + crash, "timeout: 99"), ARCHIVE, ROUNDS)
    assert read_logged_rounds(home).count("2024-08-03") == 1
    for path in (home.assets / "command_rounds").iterdir():
        path.write_bytes(path.read_bytes()[:-9])
    forecast_rounds(fit_command(home, LOG_ROUND + crash), ARCHIVE, ROUNDS[:1])
    forecast_rounds(fit_command(home, LOG_ROUND), ARCHIVE, ROUNDS[:1])
    assert read_logged_rounds(home).count("2024-08-03") == 3


def test_a_timeout_ends_the_command_and_its_children(home):
    (script := home.root.parent / "slow.sh").write_text(
        "sleep 600 & echo $! > child; echo Sampling >&2; wait"
    )
    fitted = fit_recipe(home, ARCHIVE, f"forecaster: {{command: [sh, {script}], timeout: 1}}")
    with pytest.raises(TapestryError, match=r"(?s)Round 2024-08-03: .* timed out after 1 s.*Sampling"):
        predict_round(fitted, ARCHIVE)
    assert has_exited(int((home.root / "child").read_text()))


def test_a_process_group_ends_when_its_owner_is_killed():
    code = """
import os
from tapestry_assets.engine.processes import open_process_group
with open_process_group() as start_process:
    start_process(["sh", "-c", "sleep 600 >&- & echo $!"]).wait()
    os.kill(os.getpid(), 9)
"""
    assert has_exited(
        int(subprocess.run([sys.executable, "-c", code], stdout=subprocess.PIPE, check=False).stdout)
    )


@pytest.mark.parametrize(
    ("command", "edited", "is_detected"),
    [
        (["Rscript", "~/team/run.R", "~x + y"], "team/run.R", True),
        (["Rscript", "../team/run.R"], "team/R code/helpers.R", True),
        (["Rscript", "../team/run.R"], "home/shared.R", True),
        (["Rscript", "../team/run.R"], "team/populations.csv", True),
        (["Rscript", "../team/run.R"], "team/diagnostics.csv", False),
        (["Rscript", "../team/run.R"], "team/run.py", False),
        (["Rscript", "-e", "source('../team/run.R')"], "home/shared.R", True),
        (["sh", "../team/run.sh"], "team/features.py", True),
        (["python", "-m", "package.main"], "home/package/main.py", True),
    ],
)
def test_a_file_that_a_command_loads_is_part_of_its_version(home, monkeypatch, command, edited, is_detected):
    monkeypatch.setenv("HOME", str(home.root.parent))
    files = {
        "team/run.R": 'source(file.path(here, "R code/helpers.R")); write.csv(x, "diagnostics.csv")',
        "team/R code/helpers.R": 'source("shared.R"); read.csv("../team/populations.csv")  # For ../run.R',
        "team/run.sh": 'python "$(dirname "$0")/run.py" "$@"',
        "team/run.py": "from features import lags",
    }
    empty = ("home/shared.R", "home/package/__init__.py", "team/features.py", edited)
    for name, text in (dict.fromkeys(empty, "") | files).items():
        (path := home.root.parent / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(text)
    before = hash_model(Command(command=command), home)
    (home.root.parent / edited).write_text("# Edited")
    assert (hash_model(Command(command=command), home) != before) == is_detected


@pytest.mark.parametrize(
    ("hook", "message"),
    [
        ("sys.exit()", "wrote no file"),
        ('print("No model"); sys.exit(2)', r"status 2\.\nThe end of its stdout:\n  No model$"),
        ("os.abort()", "died of signal 6"),
        ('print("Odd", file=sys.stderr); request["levels"].pop()', r"(?s)line 2: .* the level 0.99.*Odd"),
    ],
)
def test_a_failure_names_the_round_and_the_cause(home, hook, message):
    with pytest.raises(TapestryError, match=message) as error:
        predict_round(fit_command(home, hook), ARCHIVE)
    assert str(error.value).startswith("Round 2024-08-03: ")
    assert not (home.assets / "command_rounds").exists()


def test_a_missing_program_or_dependency_is_a_clear_error(home):
    with pytest.raises(TapestryError, match=r"Renv\.lock in `depends_on` does not exist"):
        predict_round(fit_command(home, settings="depends_on: [Renv.lock]"), ARCHIVE)
    with pytest.raises(TapestryError, match=r"`no-such-program x` cannot start"):
        predict_round(fit_recipe(home, ARCHIVE, "forecaster: {command: [no-such-program, x]}"), ARCHIVE)


def test_the_fit_steps_file_reaches_each_round(home):
    fit = write_script(home, 'open(output, "w").write(str(len(rows))); sys.exit()', "fit.py")
    fitted = fit_command(home, 'factor = int(open(inputs + "/state").read())', f"fit: {fit}")
    median = predict_round(fitted, ARCHIVE).quantiles[0, 0, 0, 11]
    assert median == 56 * 6 * ARCHIVE.panel(FIRST_ROUND)["flu_visits"][-1, 0]


def test_the_inputs_omit_a_location_and_group_that_a_later_release_adds(home):
    locations = (*LAKES.locations, Location("vinton", groups=("65+",)))
    domain = replace(LAKES, locations=locations, covariates=(Covariate("search"),))
    archive = build_archive(domain, domain.signals)
    archive.changes["flu_visits"] = ARCHIVE.changes["flu_visits"]  # Only the covariate has the added one.
    predict_round(fit_command(home, COPY_INPUTS, archive=archive), archive)
    request = json.loads((home.root / "seen" / "request.json").read_text())
    assert request["locations"] == ["athens", "=o'brien <b>", "region"]
    assert request["groups"] == {"age_group": ["0-17", "18+"]}
    assert set(pd.read_csv(home.root / "seen" / "data.csv")["location"]) == set(request["locations"])
