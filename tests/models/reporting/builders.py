"""Synthetic training data with known reporting errors."""

import numpy as np

from tapestry_models.data.archive import Archive, _Changes
from tapestry_models.data.panel import REPORT_AGES, Panel, Reports
from tapestry_models.data.training import Training
from tapestry_models.places import LOCATIONS
from tapestry_models.reporting.transport import compute_season_peaks
from tapestry_models.signals import ED_SHARES, TARGETS
from tapestry_models.weeks import get_season_weeks

SEASONS = ("2023-24", "2024-25")
EARLY, LATEST = (np.array(get_season_weeks(season)) for season in SEASONS)
ERROR_BY_AGE = np.array([-0.2, -0.1, -0.04] + [0.0] * (REPORT_AGES - 3))


def build_settled_panel(seasons=SEASONS, signals=TARGETS):
    """Build a panel with one smooth winter wave per season, scaled by season and location."""
    weeks = get_season_weeks(max(seasons)).stop
    wave = np.full((weeks, len(LOCATIONS)), np.nan)
    for index, season in enumerate(seasons):
        season_weeks = get_season_weeks(season)
        shape = 0.3 + np.exp(-(((np.arange(len(season_weeks)) - 24) / 8) ** 2))
        wave[season_weeks] = np.outer(shape, np.linspace(500, 3000, len(LOCATIONS))) * (1 + index / 2)
    return Panel(
        {signal: (wave / (1e5 if signal in ED_SHARES else 1)).astype("f") for signal in signals}, weeks
    )


def compute_floor(panel, signal):
    return 0.05 * compute_season_peaks(panel, [signal])[signal]


def build_training(error=ERROR_BY_AGE[:, None], seasons=SEASONS, signals=TARGETS):
    """Build training data with reports in the latest season only.

    `error` broadcasts to their log errors `[week, age, location]`.
    """
    panel, latest = build_settled_panel(seasons, signals), get_season_weeks(seasons[-1])
    series = {}
    for signal in signals:
        settled, floor = panel[signal][latest, None], compute_floor(panel, signal)[latest, None]
        series[signal] = np.full((panel.weeks, REPORT_AGES, len(LOCATIONS)), np.nan, np.float32)
        series[signal][latest] = (settled + floor) * np.exp(error) - floor
    return Training(panel, Reports(series, panel.weeks), tuple(seasons))


def compute_log_errors(training, drawn, origins, signals=TARGETS):
    """Return the log errors `[episode, signal, age, location]` of the inputs `drawn`."""
    floors = Panel(
        {signal: compute_floor(training.panel, signal) for signal in signals}, training.panel.weeks
    )
    floor = floors.histories(signals, origins)
    return np.log((drawn + floor) / (training.panel.histories(signals, origins) + floor))


def build_archive(series):
    """Build an archive that releases each finite cell of `{signal: [week, age, location]}` in its round."""
    changes = {}
    for signal, values in series.items():
        week, age, location = np.nonzero(np.isfinite(values))
        rows = _Changes(week + age + 1, week, location, values[week, age, location], np.ones(len(week), bool))
        changes[signal] = rows.select(np.argsort(rows.round, kind="stable"))
    return Archive(changes)
