"""Scores of probabilities over ordered categories. Lower is better."""

import numpy as np

WORST_LOG_SCORE = 10.0  # Keeps the mean finite when an observed category has probability 0.


def compute_ranked_probability_score(probabilities: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """Return the summed squared error of the cumulative `probabilities[..., category]`."""
    observed_cdf = np.arange(probabilities.shape[-1]) >= outcome[..., None]
    return ((probabilities.cumsum(axis=-1) - observed_cdf) ** 2).sum(axis=-1)


def compute_log_score(probabilities: np.ndarray, outcome: np.ndarray) -> np.ndarray:
    """Return the negative log probability of the category `outcome`, capped at `WORST_LOG_SCORE`."""
    outcome_probability = np.take_along_axis(probabilities, outcome[..., None], axis=-1)[..., 0]
    return -np.log(np.maximum(outcome_probability, np.exp(-WORST_LOG_SCORE)))
