import json
import subprocess
from datetime import UTC, date, datetime

import pandas as pd
import pytest

from tapestry_assets import api
from tapestry_assets.settings.home import Home
from tapestry_assets.sources.ingest import ingest
from tapestry_assets.store.domains import load_domain
from tapestry_models.data.folds import get_fold
from tests.assets.submissions.test_round_files import TEAM, run_cli

pytestmark = pytest.mark.pack


@pytest.fixture(scope="module")
def hubs_home(pack, tmp_path_factory):
    directory = tmp_path_factory.mktemp("more-hubs")
    for name in ("metrocast", "respicast"):
        subprocess.run(
            ["git", "clone", "-q", pack / "more-hubs" / f"{name}.bundle", directory / name], check=True
        )
    home = Home(directory / "home")
    ingest(home, [str(directory / name) for name in ("metrocast", "respicast")])
    return home


@pytest.mark.parametrize(
    ("name", "season", "first_round", "cutoff", "location_counts"),
    [
        ("metrocast", "2025-26", date(2025, 11, 22), datetime(2025, 11, 20, 1, tzinfo=UTC), [1, 76]),
        ("respicast", "2024-25", date(2024, 10, 16), datetime(2024, 10, 16, 21, 59, tzinfo=UTC), [35, 35]),
    ],
)
def test_the_first_fold_starts_with_the_first_release(
    hubs_home, name, season, first_round, cutoff, location_counts
):
    domain = load_domain(hubs_home.select_domain(name))
    fold = get_fold(season, domain)
    assert (domain.first_season, fold.first_round, fold.get_cutoff(domain.deadlines)) == (
        season,
        first_round,
        cutoff,
    )
    assert domain.is_forecast.sum(axis=1).tolist() == location_counts


@pytest.mark.parametrize("name", ["metrocast", "respicast"])
def test_every_known_score(pack, hubs_home, monkeypatch, name):
    monkeypatch.setenv("TAPESTRY_HOME", str(hubs_home.root))
    keys, columns = ["model", "season", "signal"], ["tasks", "relative_wis", "coverage_90"]
    known = pd.read_csv(pack / "more-hubs" / "known-scores.csv").rename(columns={"target": "signal"})
    expected = known[known["hub"] == name].set_index(keys)[columns]
    files = json.loads(
        run_cli(hubs_home, "score", hubs_home.root.parent / name, "--domain", name, "--json").stdout
    )
    for rows in (pd.DataFrame(files), api.score_entrants(domain=name)):
        actual = rows.set_index(keys).loc[expected.index, columns]
        pd.testing.assert_frame_equal(actual, expected, rtol=0, atol=1e-4)


@pytest.mark.parametrize(("name", "reference"), [("metrocast", "2026-01-10"), ("respicast", "2025-01-15")])
def test_our_files_and_the_entrants_pass_the_hubs_configuration(hubs_home, tmp_path, name, reference):
    hubs_home.team.write_text(TEAM)
    run_cli(
        hubs_home,
        "forecast",
        "--domain",
        name,
        "--date",
        reference,
        "--recipe",
        "baseline",
        "--out",
        tmp_path,
    )
    clone = hubs_home.root.parent / name
    entrants = list(clone.glob(f"model-output/*/{reference}-*"))
    result = run_cli(hubs_home, "validate", tmp_path / name, *entrants, "--hub", clone)
    assert len(entrants) >= 3 and (result.exit_code, result.stdout.count(": valid")) == (0, 2 + len(entrants))
