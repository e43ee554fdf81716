import numpy as np
import pytest

from tapestry_models.data.panel import Panel, Reports
from tapestry_models.data.training import Training
from tapestry_models.places import POPULATIONS
from tapestry_models.signals import ADMISSIONS, COVARIATES, TARGETS
from tapestry_models.weeks import get_season_weeks


def make_waves(seasons, seed=0):
    """Build training data in which each series is a noisy annual wave with its own phase."""
    rng = np.random.default_rng(seed)
    first, weeks = get_season_weeks(seasons[0]).start, get_season_weeks(seasons[-1]).stop
    series = {}
    for index, signal in enumerate((*TARGETS, *COVARIATES)):
        wave = np.exp(1.5 * np.sin(2 * np.pi * (np.arange(weeks)[:, None] + 3 * index) / 52))
        size = np.array(POPULATIONS) / 20_000 if signal in ADMISSIONS else 0.01
        series[signal] = (wave * size * rng.lognormal(0, 0.03, (weeks, len(POPULATIONS)))).astype(np.float32)
    return Training(Panel(series, weeks).hide(range(first)), Reports({}, weeks), tuple(seasons))


@pytest.fixture(scope="session")
def waves():
    return make_waves(("2022-23",))


@pytest.fixture(scope="session")
def two_seasons():
    return make_waves(("2022-23", "2023-24"))
