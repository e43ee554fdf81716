import shutil

import pandas as pd
import pytest

from tapestry_assets import api
from tapestry_assets.submissions.hub_config import read_clone_config
from tapestry_assets.submissions.validate import find_file_violations
from tests.assets.submissions.test_round_files import run_cli

pytestmark = pytest.mark.pack


def test_every_known_score(pack, pack_hubs, pack_home, monkeypatch):
    monkeypatch.setenv("TAPESTRY_HOME", str(pack_home.root))
    keys = ["season", "signal", "model"]
    expected = pd.read_csv(pack / "known-scores.csv", index_col=keys)
    rows = api.score_files(pack_hubs).set_index(keys).eval("wis_sum = wis * tasks")
    pd.testing.assert_frame_equal(rows.loc[expected.index, expected.columns], expected, rtol=0, atol=1e-4)


def test_real_submissions_are_valid(pack_hubs):
    paths = list(pack_hubs.glob("*/model-output/*/2026-01-10-*.csv"))
    assert [find_file_violations(path, read_clone_config(path.parents[2])) for path in paths] == [[]] * 6


def test_our_round_is_valid_for_the_real_hubs(pack_hubs, home, pack_home, tmp_path):
    shutil.copytree(pack_home.store, home.store)
    run_cli(home, "forecast", "--date", "2026-01-10", "--recipe", "baseline", "--out", tmp_path)
    paths = list(tmp_path.glob("*/model-output/*/*.csv"))
    assert [
        find_file_violations(path, read_clone_config(pack_hubs / path.parents[2].name)) for path in paths
    ] == [[]] * 3
