"""From `ingest` to three valid files: the hubs' real 2026-27 configuration, with SYNTHETIC 2026-27 data."""

import os
import shutil
import subprocess
from datetime import date

import pandas as pd
import pytest
import yaml

from tapestry_assets.settings.home import Home
from tapestry_assets.store import queries
from tapestry_assets.submissions.hub_config import read_clone_config
from tapestry_models.data.hubs import FLUSIGHT, HUBS, PEAK_WEEK
from tapestry_models.hub.configured_checks import Bound, get_built_in_checks
from tapestry_models.hub.rules import build_default_rules
from tapestry_models.notes import collect_notes
from tapestry_models.places import LOCATIONS, POPULATIONS
from tests.assets.submissions.test_round_files import run_cli

pytestmark = pytest.mark.pack

ROUND = date(2026, 12, 19)
ADMISSIONS, ED_VISITS = FLUSIGHT.targets.values()
TEAM = """
team_name: Example Team
team_abbr: Example
model_name: Synthetic continuation
model_abbr: synthetic
model_version: 1.10
model_contributors: [{name: Example Team, affiliation: Example, email: team@example.org}]
website_url: https://example.org
license: CC-BY-4.0
designated_model: yes
baseline_model: no
designated_targets: [wk inc flu hosp, wk inc covid hosp, wk inc rsv hosp]
designated_github_users: [example]
"""


def run_git(*arguments):
    author = ("-c", "user.name=Example Team", "-c", "user.email=team@example.org")
    environment = os.environ | {"GIT_COMMITTER_DATE": "2026-12-16T12:00:00Z", "GIT_CONFIG_GLOBAL": os.devnull}
    subprocess.run(["git", *author, *arguments], env=environment, check=True, capture_output=True)


@pytest.fixture(scope="module")
def clones(pack, pack_hubs, tmp_path_factory):
    """The pack's hubs, each with one more commit that holds its 2026-27 configuration."""
    directory = tmp_path_factory.mktemp("clones")
    for name in HUBS:
        run_git("clone", pack_hubs / name, directory / name)
        run_git("-C", directory / name, "fetch", pack / f"config-2026-27/{name}.bundle", "main")
        run_git("-C", directory / name, "checkout", "FETCH_HEAD", "--", "hub-config", "auxiliary-data")
        run_git("-C", directory / name, "commit", "-m", "Configure 2026-27")
    return directory


@pytest.fixture(scope="module")
def season_home(clones, pack_home, tmp_path_factory):
    """The real data, continued to `ROUND` by a synthetic repeat of the year before."""
    home = Home(tmp_path_factory.mktemp("synthetic-continuation"))
    shutil.copytree(pack_home.store, home.store)
    truth = queries.query_truth(home)
    rows = truth.assign(week_end=truth["week_end"] + pd.Timedelta(weeks=52))
    last_weeks = truth.groupby("signal", observed=True)["week_end"].transform("max")
    rows = rows[(rows["week_end"] > last_weeks) & (rows["week_end"] < pd.Timestamp(ROUND))]
    rows = rows.assign(released=(rows["week_end"] + pd.Timedelta(days=4)).dt.strftime("%Y-%m-%dT18:00Z"))
    table = home.root / "synthetic-continuation.csv"
    rows[["signal", "location", "week_end", "released", "value"]].to_csv(table, index=False)
    assert run_cli(home, "ingest", *clones.iterdir(), table).exit_code == 0
    (home.root / "team.yaml").write_text(TEAM)
    return home


def write_round(home, directory):
    result = run_cli(home, "forecast", "--date", ROUND, "--recipe", "baseline", "--out", directory)
    assert result.exit_code == 0 and "built-in rules" not in result.stderr
    (path,) = directory.glob("flusight/model-output/*/*.csv")
    return pd.read_csv(path, dtype={"location": str})


def test_a_synthetic_continuation_gives_three_valid_files(season_home, clones, tmp_path):
    table = write_round(season_home, tmp_path)
    for name in HUBS:
        result = run_cli(season_home, "validate", tmp_path / name, "--hub", clones / name)
        assert (result.exit_code, result.stdout.count(": valid")) == (0, 2), result.stdout
        assert "not run" not in result.stderr
    row_counts = table[table["location"] == "06"].groupby(["target", "output_type"]).size()
    assert (row_counts[PEAK_WEEK, "pmf"], row_counts[ED_VISITS, "sample"]) == (34, 5 * 100)
    metadata = yaml.safe_load((tmp_path / "flusight/model-metadata/Example-synthetic.yml").read_text())
    keys = ("model_version", "baseline_model", "designated_targets")
    assert [metadata[key] for key in keys] == ["1.10", False, [ADMISSIONS]]


def test_a_tighter_ingested_bound_clips_the_forecast(season_home, clones, home, tmp_path):
    shutil.copytree(season_home.store, home.store)
    run_git("clone", clones / "flusight", tmp_path / "hub")
    path = tmp_path / "hub/hub-config/validations.yml"
    path.write_text(path.read_text().replace("max_value: 0.25", "max_value: 0.02"))
    run_git("-C", tmp_path / "hub", "commit", "-am", "Lower the bound")
    assert run_cli(home, "ingest", tmp_path / "hub").exit_code == 0
    table = write_round(home, tmp_path / "out")
    assert table.groupby(["target", "output_type"])["value"].max()[ED_VISITS, "quantile"] == 0.02


@pytest.mark.parametrize("hub", HUBS.values(), ids=HUBS)
def test_the_built_in_rules_match_the_real_configuration(hub, clones):
    def describe_tasks(rules):
        return {
            tuple(task.get_allowed_values("target")): (
                task.output_type,
                task.get_allowed_values("horizon"),
                set(task.get_allowed_values("location")),
            )
            for task in rules.model_tasks
        }

    config = read_clone_config(clones / hub.name)
    assert describe_tasks(build_default_rules(hub, ROUND)) == describe_tasks(
        config.tasks.get_round_rules(str(ROUND))
    )
    if hub == FLUSIGHT:
        with collect_notes() as notes:
            bounds = [check for check in config.validations.parse_checks() if isinstance(check, Bound)]
        assert bounds[1:] == get_built_in_checks(hub, "2026-27") and notes == []
        assert config.populations == dict(zip(LOCATIONS, POPULATIONS, strict=True))
