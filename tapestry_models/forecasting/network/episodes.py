"""Training and validation episodes for the inner (early-stopping) fit and for the refit."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tapestry_models.data.panel import LOOKBACK, Panel
from tapestry_models.data.training import Training
from tapestry_models.forecasting.network.inputs import apply_release_schedule
from tapestry_models.forecasting.network.loss import compute_cell_weights
from tapestry_models.forecasting.network.normalizers import Normalizers, compute_loss_scales, fit_normalizers
from tapestry_models.forecasting.network.shape import FUTURE, RECENT
from tapestry_models.nowcasting.treatment import Draw, build_simulator, find_always_masked
from tapestry_models.places import SCORED, US
from tapestry_models.recipes.network import Network
from tapestry_models.recipes.reporting import Treatment
from tapestry_models.signals import DELAYED, TARGETS
from tapestry_models.weeks import get_season_weeks

VALIDATION_PERIOD = 16
VALIDATION_OFFSETS = (4, 5, 6)
WHOLE_HISTORY_SHARE = 0.25


@dataclass(frozen=True)
class LabelledEpisodes:
    """Forecast origins with their labels and loss weights `[episode, target, horizon, location]`."""

    origins: np.ndarray
    horizons: tuple[int, ...]
    labels: np.ndarray  # A missing label has value 0 and weight 0.
    weights: np.ndarray
    draw: Draw
    is_stochastic: bool  # Whether `draw` can return different input windows on each call.


@dataclass(frozen=True)
class DataSplit:
    """The episodes, normalizers and loss scales of one training run."""

    training: LabelledEpisodes
    validation: LabelledEpisodes | None
    normalizers: Normalizers
    scales: np.ndarray


def list_validation_weeks(seasons: Sequence[str]) -> list[int]:
    return [
        week
        for season in seasons
        for offset, week in enumerate(get_season_weeks(season))
        if offset % VALIDATION_PERIOD in VALIDATION_OFFSETS
    ]


def build_split(
    spec: Network, training: Training, signals: Sequence[str], seed: int, inner: bool
) -> DataSplit:
    """Build a run's data split.

    If `inner`, validation weeks are excluded from the training inputs, labels, statistics and reporting
    errors.
    """
    validation_weeks = list_validation_weeks(training.seasons)
    visible = training.hide(validation_weeks) if inner else training
    simulate = build_simulator(spec.treatment, visible, signals, seed)
    weeks = np.concatenate([get_season_weeks(season) for season in training.seasons])
    has_treatment = spec.treatment != Treatment()

    def build_episodes(
        inputs: Training, label_panel: Panel, reconstruction: float, masking: float
    ) -> LabelledEpisodes:
        origins = _filter_usable_origins(weeks, inputs.panel, label_panel, signals)
        labels, weights = _build_labels(label_panel, origins, FUTURE, training.seasons)
        if reconstruction:
            past_labels, past_weights = _build_labels(label_panel, origins, RECENT, training.seasons)
            labels = np.concatenate([past_labels, labels], axis=2)
            weights = np.concatenate([reconstruction * past_weights, weights], axis=2)
        draw_reports = simulate(origins, inputs.panel, inputs.reports)

        def draw(rng: np.random.Generator) -> np.ndarray:
            return mask_at_random(apply_release_schedule(draw_reports(rng), signals), signals, masking, rng)

        horizons = RECENT + FUTURE if reconstruction else FUTURE
        return LabelledEpisodes(origins, horizons, labels, weights, draw, has_treatment or masking > 0)

    training_episodes = build_episodes(visible, visible.panel, spec.reconstruction, spec.fitting.masking)
    validation = None
    if inner:
        targets = Panel({target: training.panel[target] for target in TARGETS}, training.panel.weeks)
        validation = build_episodes(
            training, targets.hide(set(range(targets.weeks)) - set(validation_weeks)), 0, 0
        )
    weekly = visible.panel.take(TARGETS, weeks[:, None])[:, :, 0, SCORED]
    settled = apply_release_schedule(visible.panel.histories(signals, training_episodes.origins), signals)
    always_masked = find_always_masked(spec.treatment, visible, signals)[:, None, SCORED]
    settled = np.where(always_masked, np.float32("nan"), settled)
    return DataSplit(
        training_episodes,
        validation,
        fit_normalizers(weekly, settled[:, len(TARGETS) :]),
        compute_loss_scales(weekly),
    )


def mask_at_random(
    windows: np.ndarray, signals: Sequence[str], rate: float, rng: np.random.Generator
) -> np.ndarray:
    """Mask one state's whole history, or its newest one or two weeks, in a fraction `rate` of episodes.

    Modifies `windows` in place.
    """
    if not rate:
        return windows
    delays = np.array([signal in DELAYED for signal in signals])[:, None]
    recent_probability = (1 - WHOLE_HISTORY_SHARE) / 2
    masked_episodes = np.flatnonzero(rng.random(len(windows)) < rate)
    states = rng.integers(US, size=len(masked_episodes))
    lengths = rng.choice(
        [1, 2, LOOKBACK],
        len(masked_episodes),
        p=[recent_probability, recent_probability, WHOLE_HISTORY_SHARE],
    )
    mask = np.arange(LOOKBACK) < delays + lengths[:, None, None]
    windows[masked_episodes, :, :, states] = np.where(mask, np.nan, windows[masked_episodes, :, :, states])
    return windows


def _filter_usable_origins(
    origins: np.ndarray, inputs: Panel, label_panel: Panel, signals: Sequence[str]
) -> np.ndarray:
    """Return the `origins` that have at least one input and one future label."""
    has_input = np.isfinite(apply_release_schedule(inputs.histories(signals, origins), signals)).any(
        axis=(1, 2, 3)
    )
    labels = label_panel.take(TARGETS, origins[:, None] + FUTURE)[..., SCORED]
    return origins[has_input & np.isfinite(labels).any(axis=(1, 2, 3))]


def _build_labels(
    label_panel: Panel, origins: np.ndarray, horizons: Sequence[int], seasons: Sequence[str]
) -> tuple[np.ndarray, np.ndarray]:
    weeks = origins[:, None] + horizons
    labels = label_panel.take(TARGETS, weeks)[..., SCORED]
    season = np.searchsorted([get_season_weeks(name).start for name in seasons], weeks, side="right")
    return np.nan_to_num(labels), compute_cell_weights(np.isfinite(labels), season).astype(np.float32)
