"""Training examples: real and simulated episodes, with random time shifts, sizes, errors and gaps."""

import math
from typing import NamedTuple

import numpy as np

from tapestry_models.data.panel import Panel
from tapestry_models.data.statistics import shift_weeks
from tapestry_models.forecasting.pooled.cdc_series import build_long_history
from tapestry_models.forecasting.pooled.episodes import WINDOW_WEEKS, Episodes, build_episodes, take_outcomes
from tapestry_models.forecasting.pooled.features import Features, compute_features, compute_volatility
from tapestry_models.forecasting.pooled.gaps import WEEKS_PER_YEAR, divide_or_nan
from tapestry_models.forecasting.pooled.series import Series, limit_locations
from tapestry_models.forecasting.pooled.simulation import build_templates, simulate_series
from tapestry_models.forecasting.pooled.target_series import build_target_series, get_target_pathogen
from tapestry_models.recipes.pooled import Pooled

PATHOGEN_WEIGHTS = {"flu": 2, "covid": 1, "rsv": 1, "other": 1}
TOTAL_WEIGHT = 6  # Of the total's examples, against those of one peer.
REFERENCE_LOCATIONS = 53  # A season of this many locations counts as one.
ERROR_BY_AGE = np.array([1, 0.45, 0.25, 0.15], np.float32)
SIMULATED_SERIES, SEASONS_PER_SERIES = 18, 14  # With `REFERENCE_LOCATIONS`; fewer locations get more.
FULL_SIMULATION_STEPS = 1200  # A fit with fewer steps simulates proportionally fewer series.
ROWS_PER_STEP, SIMULATED_ROW_SHARE = 90, 0.4
# The first waves of COVID-19 differ from recent ones, and the surveillance of syndromes changes.
YEARLY_DISCOUNT = {"covid": 0.5, "other": 0.85}


class Examples(NamedTuple):
    inputs: Features
    labels: np.ndarray  # [row, horizon]: log changes in units of `inputs.volatility`; NaN where unknown.
    weights: np.ndarray
    real_seasons: np.ndarray  # The count of real seasons of the row's pathogen.
    is_simulated: np.ndarray

    def draw_rows(
        self, size: tuple[int, ...], simulated_seasons: float, rng: np.random.Generator
    ) -> np.ndarray:
        """Draw row indices, such that the simulations weigh `simulated_seasons` against the real seasons."""
        seasons = np.where(self.is_simulated, simulated_seasons, self.real_seasons)
        weights = self.weights * seasons / (simulated_seasons + self.real_seasons)
        counts = rng.multinomial(math.prod(size), weights / weights.sum())
        return rng.permutation(np.repeat(np.arange(len(counts)), counts)).reshape(size)


def build_examples(panel: Panel, spec: Pooled, rng: np.random.Generator) -> Examples:
    parts, domain = [], panel.domain
    target_series = [limit_locations(target.series) for target in build_target_series(panel).values()]
    pathogens = dict.fromkeys(map(get_target_pathogen, domain.targets))
    for pathogen in pathogens:
        share = PATHOGEN_WEIGHTS[pathogen] / sum(PATHOGEN_WEIGHTS[name] for name in pathogens)
        real = [series for series in target_series if series.pathogen == pathogen]
        kinds = {target.is_count for target in domain.targets if get_target_pathogen(target) == pathogen}
        templates = real or build_templates(pathogen, sorted(kinds))
        location_share = (
            sum(len(series.layout) for series in templates) / len(templates) / REFERENCE_LOCATIONS
        )
        series_count = (
            SIMULATED_SERIES * share * min(spec.steps / FULL_SIMULATION_STEPS, 1) / max(location_share, 1 / 3)
        )
        simulated = [
            simulate_series(templates[index % len(templates)], SEASONS_PER_SERIES, rng)
            for index in range(max(math.ceil(series_count), len(templates)))
        ]
        if domain.is_cdc:
            real = [*real, *build_long_history(panel, pathogen)]
        real_weeks = sum(np.sqrt(_count_labelled(series) / REFERENCE_LOCATIONS).sum() for series in real)
        for sources, is_simulated in ((real, False), (simulated, True)):
            row_share = SIMULATED_ROW_SHARE if is_simulated else 1 - SIMULATED_ROW_SHARE
            # Few locations have few distinct rows.
            row_count = ROWS_PER_STEP * spec.steps * share * row_share * min(1, 2 * location_share**0.5)
            discount = 1 if is_simulated else YEARLY_DISCOUNT.get(pathogen, 1)
            for series, origins in _draw_origins(sources, row_count, discount, rng):
                inputs, labels, weights = _build_series_examples(
                    series, origins, len(domain.horizons), spec, rng
                )
                tags = (np.full(len(labels), value) for value in (real_weeks / WEEKS_PER_YEAR, is_simulated))
                parts.append((*inputs, labels, weights * share / row_count, *tags))
    fields = [np.concatenate(field) for field in zip(*parts, strict=True)]
    return Examples(Features(*fields[: len(Features._fields)]), *fields[len(Features._fields) :])


def _count_labelled(series: Series) -> np.ndarray:
    """Return, per row, the number of locations with values in that week and the next."""
    return np.isfinite(series.rates + shift_weeks(series.rates, -1)).sum(axis=1)


def _draw_origins(
    sources: list[Series], row_count: float, yearly_discount: float, rng: np.random.Generator
) -> list[tuple[Series, np.ndarray]]:
    """Draw origins for about `row_count` examples, oversampling weeks of high activity."""
    source_weights, total_weight = [], 1e-9
    for series in sources:
        counts = _count_labelled(series)
        rows = np.arange(len(counts))
        rates, peaks = map(series.layout.compute_total, (series.extended, series.get_typical_season(rows)[0]))
        discount = yearly_discount ** (rows[::-1] / WEEKS_PER_YEAR)
        source_weights.append(
            (counts > 0) * _compute_level_weight(divide_or_nan(rates, peaks)[:, 0]) * discount
        )
        total_weight += source_weights[-1] @ counts
    copies = [
        (weights * row_count / total_weight + rng.random(len(weights))).astype(int)
        for weights in source_weights
    ]
    return [
        (series, series.start + np.repeat(np.arange(len(copy_counts)), copy_counts))
        for series, copy_counts in zip(sources, copies, strict=True)
        if copy_counts.any()
    ]


def _compute_level_weight(level: np.ndarray) -> np.ndarray:
    return (np.minimum(np.nan_to_num(level, nan=0.3), 1.5) + 0.08) ** 0.7


def _build_series_examples(
    series: Series, origins: np.ndarray, horizon_count: int, spec: Pooled, rng: np.random.Generator
) -> tuple[Features, np.ndarray, np.ndarray]:
    """Return the inputs, labels and weights of the usable rows."""
    episode_count, layout = len(origins), series.layout
    shift = rng.normal(0, spec.shift_sd, episode_count) * np.where(rng.random(episode_count) < 0.25, 3, 1)
    episodes = build_episodes(series, origins, np.clip(shift, -14, 14).round().astype(int))
    size = _draw_size_factors(episode_count, rng) ** (compute_volatility(episodes)[:, None] ** 1.5)
    episodes = episodes._replace(rates=size * episodes.rates, companion=size * episodes.companion)
    outcomes = size.swapaxes(1, 2) * take_outcomes(series, origins, horizon_count)
    if spec.reporting_errors:
        episodes = _add_reporting_errors(episodes, rng)
    inputs = compute_features(_add_gaps(episodes, rng))
    labels = inputs.compute_changes(outcomes) / inputs.volatility[..., None]
    weights = np.where(layout.is_total, TOTAL_WEIGHT, 1) * (
        _compute_level_weight(inputs.level) / _compute_level_weight(layout.compute_total(inputs.level))
    )
    is_usable = np.isfinite(labels).any(axis=-1) & (inputs.staleness < WINDOW_WEEKS)
    return Features(*(field[is_usable] for field in inputs)), labels[is_usable], weights[is_usable]


def _draw_size_factors(episode_count: int, rng: np.random.Generator) -> np.ndarray:
    """Draw factors `[episode, 1, 1]` that rescale an epidemic, including some very mild ones."""
    shape = (episode_count, 1, 1)
    mild = np.where(rng.random(shape) < 0.12, rng.uniform(0.1, 0.6, shape), 1)
    return (mild * rng.lognormal(0.05, 0.45, shape)).astype(np.float32)


def _add_reporting_errors(episodes: Episodes, rng: np.random.Generator) -> Episodes:
    """Add nowcast residuals: heavy-tailed, partly shared by locations, and decaying with age.

    `revision_sd` is set to a noisy estimate of their SD, as the nowcaster supplies one in real time.
    """
    episode_count, location_count = episodes.typical_peak.shape
    usual_sd = 0.05 if episodes.series.is_count or episodes.series.is_proxy else 0.03
    scale = usual_sd * np.asarray(rng.lognormal(0, 0.5, episode_count))
    sd = scale[:, None] * rng.lognormal(0, 0.6, (episode_count, location_count))
    sd[:, episodes.series.layout.is_total] = 0.4 * scale[:, None]
    errors = 0.7 * sd * rng.standard_t(3, sd.shape) + 0.35 * (scale * rng.normal(size=episode_count))[:, None]
    rates = episodes.rates.copy()
    rates[:, : len(ERROR_BY_AGE)] *= np.exp(np.clip(errors, -2, 1)[:, None] * ERROR_BY_AGE[:, None])
    observed_sd = sd * rng.lognormal(0, 0.3, sd.shape)
    return episodes._replace(rates=rates, revision_sd=observed_sd.astype(np.float32))


def _add_gaps(episodes: Episodes, rng: np.random.Generator) -> Episodes:
    """Mask values to simulate late releases, skipped weeks, short histories and absent sources."""
    episode_count, location_count = episodes.typical_peak.shape
    ages = np.arange(WINDOW_WEEKS)[:, None]

    def draw_gap_lengths(
        probability: float, mean: float, size: tuple[int, ...] = (episode_count, 1, 1)
    ) -> np.ndarray:
        return (rng.random(size) < probability) * rng.geometric(1 / mean, size)

    delay = np.maximum(
        draw_gap_lengths(0.06, 2.5), draw_gap_lengths(0.04, 3, (episode_count, 1, location_count))
    )
    history_length = draw_gap_lengths(0.04, 5)
    missing = (ages < delay) | ((history_length > 0) & (ages > history_length + delay))
    companion_missing = (ages < draw_gap_lengths(0.25, 1.6)) | (rng.random((episode_count, 1, 1)) < 0.2)
    lacks_history, nan = rng.random((episode_count, 1)) < 0.06, np.float32("nan")
    return episodes._replace(
        rates=np.where(missing, nan, episodes.rates),
        companion=np.where(companion_missing, nan, episodes.companion),
        seasonal_curve=np.where(
            (lacks_history | (rng.random((episode_count, 1)) < 0.05))[..., None], nan, episodes.seasonal_curve
        ),
        amplitude=np.where(lacks_history, nan, episodes.amplitude),
        typical_peak=np.where(lacks_history, nan, episodes.typical_peak),
    )
