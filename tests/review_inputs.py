"""Views and forecasts in any domain, from arrays, for the tests of anomalies and of the review page."""

from dataclasses import replace
from datetime import date
from types import SimpleNamespace

import numpy as np
import pandas as pd

from tapestry_models.data.archive import Archive
from tapestry_models.data.domain import Location
from tapestry_models.data.views import build_view
from tapestry_models.weeks import get_week_index

ROUND = get_week_index(date(2026, 1, 10))
WEEK_COUNT = 60


def resize_domain(domain, location_count):
    locations = tuple(Location(f"L{index}") for index in range(location_count))
    return replace(domain, locations=locations, group_columns=(), sums_children=False)


def build_history(domain, level=100.0):
    """Return `[week, location]`: a sawtooth from `level` to 1.2 times `level`, which ends on `level`."""
    return np.tile(level * (1 + np.arange(WEEK_COUNT)[::-1, None] % 3 / 10), len(domain.locations))


def build_array_view(domain, **series):
    """Return the view of `ROUND`. Each week of `series[signal][week, location]` is released once."""
    weeks = np.arange(ROUND - WEEK_COUNT, ROUND).tolist()
    dates = {
        "week_end": [domain.get_week_end(week) for week in weeks],
        "round": [domain.get_reference_date(week + 1) for week in weeks],
    }
    cells = pd.DataFrame(dates).apply(pd.to_datetime)
    cells = cells.merge(pd.DataFrame({"location": domain.location_keys}), how="cross")
    rows = pd.concat(cells.assign(signal=name, value=values.ravel()) for name, values in series.items())
    return build_view(Archive.from_vintages(rows.assign(released=rows["round"]), domain), ROUND, "realtime")


def build_flat_forecast(domain, levels=100.0):
    """The quantile at level q is `levels[target]` times (0.5 + q), at every horizon and location."""
    quantiles = np.reshape(levels, (-1, 1, 1, 1)) * (0.5 + np.array(domain.levels))
    return SimpleNamespace(
        is_submitted=domain.is_forecast.copy(),
        quantiles=np.broadcast_to(quantiles, (*domain.draw_shape, len(domain.levels))).copy(),
        flu_season=np.full((1, 53, len(domain.locations)), 1e4),
    )
