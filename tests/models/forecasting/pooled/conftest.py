"""Synthetic data with one smooth flu wave a year in admissions and ED shares, and a small fit on it."""

import numpy as np
import pandas as pd
import pytest

from tapestry_models.data.archive import Archive
from tapestry_models.data.panel import Panel, Reports
from tapestry_models.data.rates import POPULATION_100K
from tapestry_models.data.training import Training
from tapestry_models.data.views import build_view
from tapestry_models.forecasting.pooled.forecaster import PooledForecaster
from tapestry_models.forecasting.pooled.gaps import WEEKS_PER_YEAR
from tapestry_models.forecasting.rounds import FittedRecipe
from tapestry_models.places import STATES, US
from tapestry_models.recipes.pooled import Pooled
from tapestry_models.recipes.recipe import Recipe
from tapestry_models.synthetic.replays import build_vintage_rows
from tapestry_models.weeks import get_season_weeks


class SyntheticEpidemic:
    start = get_season_weeks("2023-24").start
    spec = Pooled(steps=200, copies=1)

    def build_series(self, peak=27):
        """The last season peaks `peak` weeks in; the one before it at 27, in early February."""
        weeks = np.arange(self.start + 52)
        weeks_since_peak = np.where(
            weeks < self.start, weeks % WEEKS_PER_YEAR - 27, weeks - self.start - peak
        )
        rate = (0.2 + 8 / np.cosh(0.4 * weeks_since_peak))[:, None]
        rng = np.random.default_rng(0)
        counts = rng.poisson(rate * POPULATION_100K).astype(np.float32)
        counts[:, US] = counts[:, STATES].sum(axis=1)
        shares = (0.006 * rate * rng.lognormal(0, 0.05, counts.shape)).astype(np.float32)
        counts[: self.start - 52] = shares[: self.start - 52] = np.nan
        return {"flu_admissions": counts, "flu_ed": shares}

    def build_training(self):
        past = {signal: values[: self.start] for signal, values in self.build_series().items()}
        return Training(Panel(past, self.start), Reports({}, self.start), ("2022-23",))

    def build_archive(self, series, first_share=1.0):
        """Each week is first reported at `first_share` of its value, and in full a week later."""
        rows = [
            build_vintage_rows(signal, values * share, age)
            for signal, values in series.items()
            for age, share in enumerate((first_share, 1))
        ]
        return Archive.from_vintages(pd.concat(rows))

    def build_view(self, series, week, first_share=1.0):
        return build_view(self.build_archive(series, first_share), self.start + week, "realtime")


@pytest.fixture(scope="session")
def epidemic():
    return SyntheticEpidemic()


@pytest.fixture(scope="session")
def state(epidemic):
    return PooledForecaster(epidemic.spec).fit(epidemic.build_training(), 1)


@pytest.fixture(scope="session")
def draw_samples(epidemic, state):
    def draw_samples(view, samples=200, **settings):
        spec = epidemic.spec.model_copy(update={"calibrate": False, **settings})
        return FittedRecipe(Recipe(forecaster=spec, samples=samples), 0, state).draw_trajectories(view)

    return draw_samples
