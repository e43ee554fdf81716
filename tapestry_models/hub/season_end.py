"""Flu admission trajectories for the whole season, for any recipe.

A trajectory is the season so far, a forecaster's four weeks, and then the growth of an analogue: a curve of
an earlier season with a similar week of the year, level, recent shape and cumulative burden.
"""

import numpy as np
from scipy.spatial import KDTree

from tapestry_models.data.hubs import FLUSIGHT
from tapestry_models.data.views import View
from tapestry_models.forecasting.capacity import estimate_capacity, saturate
from tapestry_models.forecasting.rounds import CEILING
from tapestry_models.notes import add_note
from tapestry_models.nowcasting.distribution import Nowcast
from tapestry_models.nowcasting.settled import draw_settled_values
from tapestry_models.places import POPULATIONS
from tapestry_models.signals import TARGETS
from tapestry_models.weeks import EPOCH, get_season, get_season_weeks, list_seasons_between

SIGNAL = FLUSIGHT.admissions
MAX_SHIFT_WEEKS = 6  # Weeks by which an analogue may run early or late.
LOOKBACK_WEEKS = 6
MATCH_NOISE_SD = (
    0.4  # Added to a path's match features, so that its nearest analogue is a random similar one.
)
SEARCH_TOLERANCE = 1  # Relative error allowed in a neighbour's distance, for a faster search.
LEVEL_PERSISTENCE = 0.8  # Weekly, of the difference between a path and its analogue.
FLOOR = 0.01  # Of a typical peak. Added before taking logs, so that summer noise does not count as growth.
WINTER = slice(13, 39)  # Of a season's weeks: November to April.
MIN_WINTER_WEEKS = 22
MIN_PEAK_SHARE = 0.15  # Of a typical peak. Smaller seasons, such as 2020-21, had no epidemic.
DEFAULT_PEAK_RATE = 1e-4  # Admissions per person, for a location with no earlier winter.
TYPICAL_PEAK_LOG_SD = 0.5  # A typical peak is estimated from very few winters.
MEDIAN_SAMPLES = 256  # Enough for the median of the season's maximum so far.
WALK_LOG_SD = 0.25  # Of the weekly step, where there is no analogue.


def draw_season_trajectories(
    view: View, nowcast: Nowcast, forecast: np.ndarray, rng: np.random.Generator
) -> np.ndarray:
    """Return `[sample, week of the season, location]`, from `forecast[sample, horizon from -1, location]`.

    Earlier weeks are centred on `nowcast`, or are NaN if they have no report. Their
    medians are floored at the report, so that the median peak is not below a reported week.
    """
    season = get_season_weeks(get_season(view.reference_date))
    start = season.start - LOOKBACK_WEEKS
    reported = view.panel[SIGNAL][::-1][: len(nowcast.median)]
    floored = nowcast.recentre(np.maximum(nowcast.median, reported))
    past = draw_settled_values(view, SIGNAL, floored, view.round - start, len(forecast), rng)[:, ::-1]
    trajectories = np.concatenate([past[:, :-1], forecast], axis=1, dtype=np.float32)
    trajectories[:, view.origin - start] += np.nan_to_num(floored.median[0] - nowcast.median[0])
    remaining_weeks = season.stop - start - trajectories.shape[1]
    if remaining_weeks > 0:
        trajectories = np.concatenate(
            [trajectories, _draw_continuation(view, trajectories, remaining_weeks, rng)],
            axis=1,
            dtype=np.float32,
        )
    return np.minimum(
        trajectories[:, LOOKBACK_WEEKS : LOOKBACK_WEEKS + len(season)], CEILING[TARGETS.index(SIGNAL)]
    )


def _draw_continuation(
    view: View, trajectories: np.ndarray, week_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Draw the `week_count` weeks that follow `trajectories[sample, week, location]`."""
    typical_peak = _estimate_typical_admissions(view)
    typical = typical_peak * rng.lognormal(0, TYPICAL_PEAK_LOG_SD, (len(trajectories), 1, 1))
    typical = typical.astype(np.float32)
    paths = np.log(np.moveaxis(trajectories / typical, 1, 0) + FLOOR).reshape(trajectories.shape[1], -1)
    curves = _build_analogues(view, trajectories.shape[1] + week_count)
    if len(curves):
        growth = _draw_analogue_growth(paths, curves, week_count, rng)
    else:
        add_note("No earlier flu season is known, so the peak targets use a random walk.")
        growth = rng.normal(0, WALK_LOG_SD, (week_count, paths.shape[1])).cumsum(axis=0)
    shares = np.maximum(np.exp(paths[-1] + growth) - FLOOR, 0).reshape(week_count, len(trajectories), -1)
    season_high = np.fmax.reduce(np.median(trajectories[:MEDIAN_SAMPLES, LOOKBACK_WEEKS:], axis=0))
    capacity = estimate_capacity(SIGNAL, typical_peak, season_high).astype(np.float32)
    return saturate(shares.swapaxes(0, 1) * typical, np.minimum(trajectories[:, -1:], capacity), capacity, 2)


def _draw_analogue_growth(
    paths: np.ndarray, curves: np.ndarray, week_count: int, rng: np.random.Generator
) -> np.ndarray:
    """Return the log growth `[week, path]` after `paths[week, path]`, converging on similar analogues."""
    past, future = curves[:, :-week_count].T, curves[:, -week_count:].T
    features = _compute_match_features(paths)
    features += MATCH_NOISE_SD * rng.standard_normal(features.shape, np.float32)
    _, nearest = KDTree(_compute_match_features(past)).query(features, eps=SEARCH_TOLERANCE)
    convergence = 1 - LEVEL_PERSISTENCE ** np.arange(1, week_count + 1, dtype=np.float32)[:, None]
    return (future - past[-1])[:, nearest] + convergence * (past[-1, nearest] - paths[-1])


def _compute_match_features(paths: np.ndarray) -> np.ndarray:
    """Return `[path, feature]`: level, growth over two and five weeks, decline from the maximum, and sum."""
    level = paths[-1]
    changes = [2 * (level - paths[-3]), level - paths[-6], level - np.fmax.reduce(paths)]
    return np.nan_to_num(np.column_stack([level, *changes, np.log(np.nansum(np.exp(paths), axis=0) + FLOOR)]))


def _build_analogues(view: View, week_count: int) -> np.ndarray:
    """Return log curves `[analogue, week]` of earlier seasons at every shift, in typical peaks."""
    panel = view.panel
    sources = (
        panel[SIGNAL],
        panel["flu_ed"],
        panel["flusurv_rate"],
        panel["ili_percent"] * panel["flu_positivity"],
    )
    curves = []
    for series in sources:
        peaks = _compute_winter_peaks(view, series)
        typical = _compute_typical_peak(peaks)
        for start, peak in zip(_list_earlier_season_starts(view), peaks, strict=True):
            span = np.arange(
                start - LOOKBACK_WEEKS - MAX_SHIFT_WEEKS,
                start - LOOKBACK_WEEKS + week_count + MAX_SHIFT_WEEKS,
            )
            for location in np.flatnonzero((peak >= MIN_PEAK_SHARE * typical) & (typical > 0)):
                reported_weeks = np.flatnonzero(np.isfinite(series[:, location]))
                curves.append(
                    np.interp(span, reported_weeks, series[reported_weeks, location]) / typical[location]
                )
    if not curves:
        return np.empty((0, week_count))
    return np.lib.stride_tricks.sliding_window_view(
        np.log(np.add(curves, FLOOR), dtype=np.float32), week_count, 1
    ).reshape(-1, week_count)


def _list_earlier_season_starts(view: View) -> list[int]:
    """Return the first week of each earlier season, excluding the pandemic season 2009-10."""
    seasons = list_seasons_between(get_season(EPOCH), get_season(view.reference_date))
    return [get_season_weeks(season).start for season in seasons[1:-1]]


def _compute_winter_peaks(view: View, series: np.ndarray) -> np.ndarray:
    """Return peaks `[earlier season, location]`; NaN with under `MIN_WINTER_WEEKS` reported weeks."""
    winters = np.stack([series[start:][WINTER] for start in _list_earlier_season_starts(view)])
    has_enough_weeks = np.isfinite(winters).sum(axis=1) >= MIN_WINTER_WEEKS
    return np.where(has_enough_weeks, np.fmax.reduce(winters, axis=1), np.nan)


def _compute_typical_peak(peaks: np.ndarray) -> np.ndarray:
    """Return the upper quartile over the seasons that had an epidemic."""
    return _compute_upper_quartile(
        np.where(peaks >= MIN_PEAK_SHARE * _compute_upper_quartile(peaks), peaks, np.nan)
    )


def _compute_upper_quartile(peaks: np.ndarray) -> np.ndarray:
    """Return `np.nanquantile(peaks, 0.75, axis=0)`, without its loop over locations."""
    position = 0.75 * np.maximum(np.isfinite(peaks).sum(axis=0) - 1, 0)
    indices = np.array([np.floor(position), np.ceil(position)], int)
    lower, upper = np.take_along_axis(np.sort(peaks, axis=0), indices, axis=0)
    return lower + (upper - lower) * (position % 1)


def _estimate_typical_admissions(view: View) -> np.ndarray:
    typical = _compute_typical_peak(_compute_winter_peaks(view, view.panel[SIGNAL]))
    return np.where(typical > 0, typical, DEFAULT_PEAK_RATE * np.array(POPULATIONS))
