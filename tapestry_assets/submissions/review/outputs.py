"""The review page's chart data. It is read from the rows of the files, so it shows what is sent."""

from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from tapestry_assets.pages.arrays import pack_array, select_fan_levels
from tapestry_assets.pages.labels import EXTRA_TARGET_NAMES, describe_unit, format_signal_name
from tapestry_models.data.domain import Domain
from tapestry_models.data.hubs import FLUSIGHT
from tapestry_models.data.views import View
from tapestry_models.hub.anomalies import YEAR_WEEKS

HISTORY_WEEKS = 26
MAX_SAMPLES, MAX_SAMPLE_TRAJECTORIES = 20, 20_000  # Per series, and per target.


def list_weeks(view: View) -> np.ndarray:
    """Return the week indices of the charts: the history, then the forecast horizons."""
    return np.arange(view.round - HISTORY_WEEKS, view.round + len(view.domain.horizons))


def build_targets(
    view: View, tables: Mapping[str, pd.DataFrame], previous: np.ndarray | None, locations: np.ndarray
) -> list[dict[str, Any]]:
    """Return an entry for each target in `tables`, with all its output types, at the indices `locations`."""
    domain, targets = view.domain, []
    keys = pd.Index(np.array(domain.location_keys, object)[locations])
    for hub in (hub for hub in domain.hubs if hub.name in tables):
        signals = {name: signal for signal, name in hub.targets.items()}
        table = tables[hub.name]
        table = table.assign(key=table["location"], location=keys.get_indexer(table["location"]))
        for name, rows in table.groupby("target", observed=True, sort=False):
            # An extra target, such as a peak, is drawn with the reports of the signal that it derives from.
            target = domain.get_target(signals.get(name, FLUSIGHT.admissions))
            entry = {
                "id": name,
                "name": format_signal_name(signals[name], domain)
                if name in signals
                else EXTRA_TARGET_NAMES[name],
                "signal": domain.target_names.index(target.name),
                "isWeekly": name in signals,
                "unit": describe_unit(target),
                "locations": np.setdiff1d(rows["location"].unique(), -1),
                "locationCount": rows["key"].nunique(),
                "outputs": {
                    output_type: _build_output(group, output_type, target.display_scale, len(keys), domain)
                    for output_type, group in rows.groupby("output_type", observed=True, sort=False)
                },
            }
            targets.append(entry | _build_context(view, target.name, previous, locations))
    return targets


def _build_output(
    rows: pd.DataFrame, output_type: str, scale: int, location_count: int, domain: Domain
) -> dict[str, Any]:
    """Return `values[location, horizon, id]` with its axes. Quantiles and samples are a subset."""
    codes, texts = pd.factorize(rows["horizon"])
    horizons, order = np.unique([float(text or "nan") for text in texts], return_inverse=True)
    location_indices, horizon_indices = rows["location"].to_numpy(), order[codes]
    if output_type == "sample":  # Every horizon lists a location's samples in the same order.
        id_indices = rows.groupby([location_indices, horizon_indices]).cumcount().to_numpy()
        ids = np.arange(id_indices[location_indices >= 0].max(initial=0) + 1)
        shown = ids[: min(MAX_SAMPLES, MAX_SAMPLE_TRAJECTORIES // location_count)]
    else:
        id_indices, unique_ids = pd.factorize(rows["output_type_id"])
        ids, shown = np.array(unique_ids, object), np.arange(len(unique_ids))
    if output_type == "quantile":
        ids = ids.astype(float)
        shown = np.abs(ids[:, None] - select_fan_levels(domain)).argmin(axis=0)
    is_shown = np.isin(id_indices, shown) & (location_indices >= 0)
    values = np.full((location_count, len(horizons), len(ids)), np.nan, np.float32)
    cells = (indices[is_shown] for indices in (location_indices, horizon_indices, id_indices))
    values[*cells] = np.asarray(rows["value"][is_shown], float) * (1 if output_type == "pmf" else scale)
    return {
        "horizons": horizons.tolist(),  # A peak has none, which is null.
        "ids": ids[shown].tolist(),
        "idCount": len(ids),
        "values": pack_array(values[..., shown]),
    }


def _build_context(
    view: View, signal: str, previous: np.ndarray | None, locations: np.ndarray
) -> dict[str, Any]:
    """Return the arrays `[location, week]` of the reports, and the previous round's quantiles."""
    domain, weeks = view.domain, list_weeks(view)
    reported, year_earlier = view.panel.take([signal], np.stack([weeks, weeks - YEAR_WEEKS]))[:, 0]
    published = view.archive.panel(view.round).take([signal], weeks[None])[0, 0]
    arrays = {
        "reported": reported.T,
        "masked": np.where(np.isnan(reported), published, np.nan).T,
        "yearEarlier": year_earlier.T,
    }
    if previous is not None:
        levels = [domain.levels.index(level) for level in select_fan_levels(domain)]
        arrays["previous"] = previous[domain.target_names.index(signal)][..., levels].swapaxes(0, 1)
    scale = domain.get_target(signal).display_scale
    return {name: pack_array(values[locations] * scale) for name, values in arrays.items()}
