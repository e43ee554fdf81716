"""Nearest-neighbor matching of training episodes to donor windows."""

from typing import NamedTuple

import numpy as np

from tapestry_models.data.panel import Panel
from tapestry_models.places import LOCATIONS, SCORED, US
from tapestry_models.reporting.arrays import compute_finite_mean, fill_nan_with_zero
from tapestry_models.reporting.timing import WEEKS_PER_YEAR, compute_timing
from tapestry_models.reporting.transport import FLOOR_SHARE, compute_season_peaks
from tapestry_models.signals import TARGETS

NEIGHBORS = 8
LEVEL_BANDWIDTH = np.log(2)
GROWTH_BANDWIDTH = 0.5
CALENDAR_BANDWIDTH_WEEKS = 8


class Matches(NamedTuple):
    """The nearest donor windows. The location axis has length 1 if all locations share a window."""

    windows: np.ndarray  # `[episode, location, neighbor]`
    weights: np.ndarray  # The same shape, summing to 1 over the neighbors.


def match_windows(
    match: str, donor_panel: Panel, donors: np.ndarray, panel: Panel, origins: np.ndarray
) -> Matches:
    """Find each episode's nearest windows among the origins `donors`, excluding its own origin."""
    distance = _compute_distances(match, donor_panel, donors, panel, origins)
    distance = np.where((origins[:, None] == donors)[:, None], np.inf, distance)
    nearest_distances = np.sort(distance, axis=-1)[..., :NEIGHBORS]
    weights = (
        np.isfinite(nearest_distances)
        if match == "national"
        else np.exp((nearest_distances[..., :1] - nearest_distances) / 2)
    )
    return Matches(_find_nearest(distance), weights / weights.sum(axis=-1, keepdims=True))


def _compute_distances(
    match: str, donor_panel: Panel, donors: np.ndarray, panel: Panel, origins: np.ndarray
) -> np.ndarray:
    """Return distances `[episode, location, window]`, using the calendar where the phase is missing."""
    separation = np.abs(compute_timing(origins).fraction[:, None] - compute_timing(donors).fraction)[:, None]
    calendar = (np.minimum(separation, 1 - separation) * WEEKS_PER_YEAR / CALENDAR_BANDWIDTH_WEEKS) ** 2
    if match == "calendar":
        return np.repeat(calendar, len(LOCATIONS), axis=1)
    peaks = compute_season_peaks(donor_panel, TARGETS)
    compute_phase = _compute_national_phase if match == "national" else _compute_local_phase
    phase = _compute_mean_square(
        compute_phase(*_compute_levels(panel, peaks, origins)),
        compute_phase(*_compute_levels(donor_panel, peaks, donors)),
    )
    if match in ("phase", "national"):
        return np.where(np.isnan(phase), calendar, phase)
    local = fill_nan_with_zero(phase) + calendar
    return local[:, SCORED].mean(axis=1, keepdims=True) if match == "synchronized" else local


def _find_nearest(distance: np.ndarray) -> np.ndarray:
    """Return the nearest windows' indices in order. The nearest replaces any at infinite distance."""
    order = np.argsort(distance, axis=-1, kind="stable")[..., :NEIGHBORS]
    return np.where(np.isfinite(np.take_along_axis(distance, order, axis=-1)), order, order[..., :1])


def _compute_levels(panel: Panel, peaks: Panel, origins: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return the means of ages 0-1 and of ages 2-3 relative to the peak, `[episode, target, location]`."""
    relative = panel.histories(TARGETS, origins, 4) / peaks.histories(TARGETS, origins, 1)
    return compute_finite_mean(relative[:, :, :2], 2), compute_finite_mean(relative[:, :, 2:], 2)


def _compute_local_phase(latest: np.ndarray, previous: np.ndarray) -> np.ndarray:
    level = np.log(latest + FLOOR_SHARE)
    growth = level - np.log(previous + FLOOR_SHARE)
    return np.concatenate([level / LEVEL_BANDWIDTH, growth / GROWTH_BANDWIDTH], axis=1, dtype=np.float32)


def _compute_national_phase(latest: np.ndarray, previous: np.ndarray) -> np.ndarray:
    return np.concatenate([latest, 2 * (latest - previous)], axis=1)[..., [US]]


def _compute_mean_square(episodes: np.ndarray, donors: np.ndarray) -> np.ndarray:
    """Return the mean squared difference over the features that are present in both arrays."""
    by_feature = episodes.transpose(1, 0, 2)[..., None] - donors.transpose(1, 2, 0)[:, None]
    return compute_finite_mean(np.square(by_feature, out=by_feature), 0)
