"""The members' input features. They are scale-free and do not identify a location."""

from typing import NamedTuple

import numpy as np

from tapestry_models.forecasting.pooled.episodes import SEASONAL_STEPS, WINDOW_WEEKS, Episodes
from tapestry_models.forecasting.pooled.gaps import (
    WEEKS_PER_YEAR,
    divide_or_nan,
    fill_from_guide,
    fill_from_nearest,
)
from tapestry_models.forecasting.pooled.layout import Layout
from tapestry_models.signals import PATHOGENS
from tapestry_models.weeks import count_days_after_christmas

MIN_PEAK_EVENTS = 3
UNKNOWN_PEAK_MULTIPLE = 3  # Of the window's highest rate, which stands in for a missing typical peak.
FULL_AMPLITUDE, VOLATILITY_POWER = 2.0, 0.8  # `volatility` is 1 from this amplitude on.
MAX_COMPANION_DEVIATION = 0.5  # In logs. A larger one is mostly the counting noise of a small companion.
HOLIDAY_WEEKS = np.arange(-5, 6)  # The origin's distance from Christmas Day.
FEATURE_GROUPS = ("local", "regional", "phase", "history", "season", "quality", "kind", "holiday")
ORIGIN_STEP = list(SEASONAL_STEPS).index(0)


class Features(NamedTuple):
    """Arrays `[episode, location, ...]`, or `[row, ...]`. Forecasts are of log(rate + floor) - anchor."""

    local: np.ndarray  # The location's recent curve, and its companion's.
    regional: np.ndarray  # Recent changes among neighbours and in the nation.
    phase: np.ndarray  # The epidemic's level and cumulative burden.
    history: np.ndarray  # The curve of earlier years, and how this year compares with it.
    season: np.ndarray  # The time of year.
    quality: np.ndarray  # Noise and gaps.
    kind: np.ndarray
    holiday: np.ndarray
    anchor: np.ndarray  # NaN only if no location has a report in the window.
    floor: np.ndarray
    typical_peak: np.ndarray
    volatility: np.ndarray  # The unit of log changes; below 1 in a series that is mostly background.
    level: np.ndarray  # The anchor's rate, as a share of the typical peak.
    staleness: np.ndarray  # Weeks since the last valid report.

    @property
    def epidemic_level(self) -> np.ndarray:
        """`level`, as it would be in a series of the same phase with no background."""
        return np.minimum(self.level, 10) ** (1 / self.volatility)

    def compute_changes(self, rates: np.ndarray) -> np.ndarray:
        """Return the log changes from the anchor to `rates[episode, location, horizon]`."""
        return np.log(rates + self.floor[..., None]) - self.anchor[..., None]

    def concatenate_groups(self, groups: tuple[str, ...] = FEATURE_GROUPS) -> np.ndarray:
        return np.concatenate([getattr(self, group) for group in groups], axis=-1)


def compute_features(episodes: Episodes) -> Features:
    series, layout = episodes.series, episodes.series.layout
    has_history = np.isfinite(episodes.typical_peak)
    typical_peak = np.where(has_history, episodes.typical_peak, _guess_typical_peak(episodes))
    typical_peak = np.maximum(typical_peak, MIN_PEAK_EVENTS / series.exposure)
    floor = np.maximum(0.01 * typical_peak, 1.5 / series.exposure)
    volatility = compute_volatility(episodes)
    reported = np.log(episodes.rates + floor[:, None])
    is_reported, scale = np.isfinite(reported), np.log(typical_peak)[:, None]
    unit = volatility[:, None]
    companion = (_compute_companion_logs(episodes, floor[:, None]) - scale) / unit
    logs = _impute_logs((reported - scale) / unit, companion, layout)
    # A location with no report takes its neighbours' rate, because its own `scale` is unreliable.
    if np.isnan(logs).any():
        logs = np.where(np.isnan(logs), (layout.average_neighbours(logs * unit + scale) - scale) / unit, logs)
    anchor = logs[:, :2].mean(axis=1)
    level = np.exp(anchor * volatility)
    neighbours, peers = layout.average_neighbours(logs), layout.average_peers(logs)
    nation = layout.compute_total(logs)
    filled_companion = fill_from_nearest(companion[:, :8])
    regional = [
        *(_compute_log_changes(curve) for curve in (neighbours, peers, nation)),
        *(
            _compute_log_changes(average(filled_companion))[:, :3]
            for average in (layout.average_neighbours, layout.average_peers)
        ),
        layout.average_peers(np.sign(logs[:, :3] - logs[:, 1:4])),
    ]
    quality = [
        _compute_noise_features(episodes, logs, peers, level * typical_peak * series.exposure, volatility),
        *_compute_gap_features(is_reported),
        np.isfinite(companion[:, :3]),
        layout.is_total[None],
        np.full((1, 1), len(layout) ** -0.5),
        ~has_history,
        4 * np.log(volatility),
    ]
    kind = [*(series.pathogen == name for name in PATHOGENS), series.is_count, series.is_proxy]
    expected = (np.log(episodes.seasonal_curve + floor[:, None]) - scale) / unit
    groups = [
        _compute_local_features(logs - anchor[:, None], logs - peers, filled_companion - anchor[:, None]),
        regional,
        [_compute_phase_features(curve) for curve in (logs, neighbours, nation)],
        [
            *_compare_with_earlier_years(logs, expected),
            *_compare_with_earlier_years(nation, layout.compute_total(expected)),
        ],
        [_compute_harmonics(episodes.origin + episodes.shift)[..., None], np.isnan(expected[:, ORIGIN_STEP])],
        quality,
        [np.array(kind)[None, :, None]],
        [_compute_holiday_features(episodes.origin)[..., None]],
    ]
    columns = [_stack_blocks(blocks, anchor.shape) for blocks in groups]
    return Features._make(
        [
            *columns,
            anchor * volatility + scale[:, 0],
            floor,
            typical_peak,
            volatility,
            level,
            _compute_staleness(is_reported),
        ]
    )


def _guess_typical_peak(episodes: Episodes) -> np.ndarray:
    """Return a multiple of each location's highest rate in the window, or else of its peers'."""
    highest = np.fmax.reduce(episodes.rates, axis=1)
    return UNKNOWN_PEAK_MULTIPLE * np.where(
        np.isnan(highest), episodes.series.layout.average_peers(highest), highest
    )


def compute_volatility(episodes: Episodes) -> np.ndarray:
    """Return `Features.volatility`. A known pathogen has no background, even after a mild season."""
    if episodes.series.pathogen in PATHOGENS:
        return np.ones_like(episodes.amplitude)
    return np.nan_to_num(np.clip(episodes.amplitude / FULL_AMPLITUDE, 0.15, 1), nan=1) ** VOLATILITY_POWER


def _impute_logs(logs: np.ndarray, companion: np.ndarray, layout: Layout) -> np.ndarray:
    """Fill gaps from the peers' changes, and from the companion's within `MAX_COMPANION_DEVIATION`."""
    by_companion = fill_from_guide(logs, companion)
    by_peers = fill_from_nearest(fill_from_guide(logs, layout.average_peers(by_companion)))
    deviation = np.nan_to_num(by_companion - by_peers)
    return by_peers + MAX_COMPANION_DEVIATION * np.tanh(deviation / MAX_COMPANION_DEVIATION)


def _compute_local_features(
    logs: np.ndarray, peer_deviation: np.ndarray, companion: np.ndarray
) -> list[np.ndarray]:
    """Return the recent curve, its drift from the peers, and the level implied by `companion`."""
    return [
        2 * logs[:, :8],
        *(logs[:, ages].mean(axis=1) for ages in (slice(8, 13), slice(13, 20))),
        *(
            4 * (peer_deviation[:, :weeks].mean(axis=1) - peer_deviation[:, :2].mean(axis=1))
            for weeks in (1, 4, 8)
        ),
        _compute_log_changes(companion),
        4 * (companion[:, 0] - (companion[:, 1:6] - logs[:, 1:6]).mean(axis=1)),
    ]


def _stack_blocks(blocks: list[np.ndarray], shape: tuple[int, ...]) -> np.ndarray:
    """Stack `blocks[episode, (feature,) location]` into a clipped array `[episode, location, feature]`."""
    blocks = [block[:, None] if block.ndim == 2 else block for block in blocks]
    broadcast_blocks = [np.broadcast_to(block, (shape[0], block.shape[1], shape[1])) for block in blocks]
    columns = np.concatenate(broadcast_blocks, axis=1, dtype=np.float32).transpose(0, 2, 1)
    return np.clip(np.where(np.isnan(columns), np.float32(0), columns), -6, 6)


def _compute_log_changes(logs: np.ndarray) -> np.ndarray:
    return (
        3
        * (logs[:, [0, 1, 2, 3, 4]] - logs[:, [1, 2, 3, 4, 7]])
        / np.array([1, 1, 1, 1, 2], np.float32)[:, None]
    )


def _compute_phase_features(logs: np.ndarray) -> np.ndarray:
    """Return level and burden relative to the typical peak, and the distance from the window's extremes."""
    rates, current_level = np.exp(logs), logs[:, :2].mean(axis=1)
    smoothed = (logs[:, 1:] + logs[:, :-1]) / 2
    return np.stack(
        [
            current_level / 2 + 1,
            np.exp(current_level / 2) * 2 - 1,
            np.sqrt(rates[:, :8].sum(axis=1)) - 1,
            np.sqrt(rates.sum(axis=1)) - 1.5,
            smoothed.max(axis=1) - current_level,
            (current_level - smoothed[:, :16].min(axis=1)) / 2,
        ],
        axis=1,
    )


def _compute_companion_logs(episodes: Episodes, floor: np.ndarray) -> np.ndarray:
    """Return the companion's logs in the series' own units, so that both use one `floor`."""
    overlap = np.isfinite(episodes.rates + episodes.companion)
    series_total = np.where(overlap, episodes.rates, 0).sum(axis=1, keepdims=True)
    companion_total = np.where(overlap, episodes.companion, 0).sum(axis=1, keepdims=True)
    return np.log(episodes.companion * divide_or_nan(series_total, companion_total) + floor)


def _compute_staleness(is_reported: np.ndarray) -> np.ndarray:
    return np.where(is_reported.any(axis=1), is_reported.argmax(axis=1), WINDOW_WEEKS)


def _compute_gap_features(is_reported: np.ndarray) -> list[np.ndarray]:
    """Return missingness features. A long-stale location is imputed from the others, so it takes theirs."""
    is_reported_anywhere = is_reported.max(axis=2, keepdims=True)
    release_delay = _compute_staleness(is_reported_anywhere)
    is_reported = np.where(
        (_compute_staleness(is_reported) > release_delay + 3)[:, None], is_reported_anywhere, is_reported
    )
    return [~is_reported[:, :3], np.log1p(np.minimum(release_delay, 8)), 1 - is_reported[:, :10].mean(axis=1)]


def _compute_noise_features(
    episodes: Episodes, logs: np.ndarray, peers: np.ndarray, event_count: np.ndarray, volatility: np.ndarray
) -> np.ndarray:
    deviation = logs - (1 - len(episodes.series.layout) ** -0.5) * peers
    second_differences = np.abs(np.diff(deviation[:, :16], 2, axis=1))
    measures = [
        second_differences[:, :5].mean(axis=1),
        second_differences.mean(axis=1),
        event_count**-0.5 / volatility,
        episodes.revision_sd / volatility,
    ]
    return np.log(np.stack(measures, axis=1) + 0.03) + 2


def _compute_harmonics(weeks: np.ndarray) -> np.ndarray:
    angle = 2 * np.pi * weeks / WEEKS_PER_YEAR
    return np.stack([np.sin(angle), np.cos(angle), np.sin(2 * angle), np.cos(2 * angle)], axis=1)


def _compare_with_earlier_years(logs: np.ndarray, expected: np.ndarray) -> list[np.ndarray]:
    """Return the changes of the seasonal curve `expected`, and the current level and burden against it."""
    past = logs[:, -SEASONAL_STEPS[: ORIGIN_STEP + 1]]
    burden = np.log(np.exp(past).sum(axis=1) / np.exp(expected[:, : ORIGIN_STEP + 1]).sum(axis=1))
    return [
        2 * np.diff(expected[:, ORIGIN_STEP - 2 :], axis=1),
        logs[:, 0] - expected[:, ORIGIN_STEP],
        burden,
    ]


def _compute_holiday_features(origins: np.ndarray) -> np.ndarray:
    """Return one triangular basis function per week around Christmas, which also encodes its weekday."""
    weeks = np.array([count_days_after_christmas(origin) for origin in origins.tolist()]) / 7
    return np.maximum(1 - np.abs(weeks[:, None] - HOLIDAY_WEEKS), 0)
