"""Nowcast uncertainty, by block resampling of the nowcaster's training residuals."""

import numpy as np

from tapestry_models.data.state import State
from tapestry_models.data.training import Training
from tapestry_models.nowcasting.chain import correct_reports
from tapestry_models.nowcasting.levels import compute_shortfall, shift_recent
from tapestry_models.nowcasting.regression import TrainingPairs, compute_season_weights
from tapestry_models.recipes.reporting import Correction, covers_signal
from tapestry_models.reporting.arrays import MAX_SHIFT, fill_nan_with_zero
from tapestry_models.reporting.donors import build_donor_library
from tapestry_models.signals import TARGETS


def fit_noise(training: Training, pairs: TrainingPairs | None) -> State:
    """Store the nowcaster's out-of-season residuals, or the chain's donor residuals if `pairs` is None."""
    if pairs is None:
        library = build_donor_library(training, TARGETS)
        origins, settled = library.origins, library.settled
        corrected = correct_reports(Correction(), training.reports, library.reported, origins)
    else:
        origins, settled, corrected = pairs.origins, pairs.settled, pairs.reported.copy()
        pairs.build_out_of_season_corrector(
            Correction(nowcaster=pairs.spec, signals=pairs.spec.signals), origins
        )(corrected)
    if not len(origins):
        return {}
    residuals = compute_shortfall(corrected, settled).clip(-MAX_SHIFT, MAX_SHIFT)
    centre = np.nanmedian(np.where(np.isnan(residuals).all(axis=0), 0, residuals), axis=0)
    weights = compute_season_weights(origins)
    return {
        "residuals": fill_nan_with_zero(residuals - centre),
        "residual_probabilities": weights / weights.sum(),
    }


def add_noise(correction: Correction, state: State, histories: np.ndarray, rng: np.random.Generator) -> None:
    """Add one sampled block of residuals to each episode of `histories`, in place."""
    if "residuals" in state:
        blocks = rng.choice(state["residuals"], len(histories), p=state["residual_probabilities"])
        scale = [correction.nowcaster.noise * covers_signal(correction.signals, target) for target in TARGETS]
        shift_recent(histories, blocks * np.array(scale, np.float32)[:, None, None])
