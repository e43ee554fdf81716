"""Linear quantile regression with a Gaussian prior, by iteratively reweighted least squares."""

import numpy as np

ITERATIONS = 12
# Residuals are floored before they become weights. The floor halves each iteration, down to the second value.
INITIAL_RESIDUAL_FLOOR, FINAL_RESIDUAL_FLOOR = 0.05, 0.002


def fit_quantile_regression(
    design: np.ndarray, labels: np.ndarray, weights: np.ndarray, levels: np.ndarray, prior: np.ndarray
) -> np.ndarray:
    """Return coefficients `[level, feature]` for `design[row, feature]`; with no rows, `prior`.

    They minimize four times the weighted pinball loss plus their squared distance from `prior`.
    """
    feature_count = design.shape[1]
    rows, columns = np.triu_indices(feature_count)
    products, moments = design[:, rows] * design[:, columns], design * labels[:, None]
    coefficients, gram = prior, np.empty((len(levels), feature_count, feature_count))
    for iteration in range(ITERATIONS):
        floor = max(INITIAL_RESIDUAL_FLOOR * 0.5**iteration, FINAL_RESIDUAL_FLOOR)
        residuals = labels - coefficients @ design.T
        slopes = 2 * np.abs(levels[:, None] - (residuals < 0))
        row_weights = weights * slopes / np.maximum(np.abs(residuals), floor)
        gram[:, rows, columns] = gram[:, columns, rows] = row_weights @ products
        right_side = row_weights @ moments + prior
        coefficients = np.linalg.solve(gram + np.eye(feature_count), right_side[..., None])[..., 0]
    return coefficients
