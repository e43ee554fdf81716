"""The default nowcaster: a quantile regression of revisions, fitted to each round's own archive.

It has no stored state and draws no random numbers. The targets of one unit form a feed, with one regression.
"""

import numpy as np
from threadpoolctl import threadpool_limits

from tapestry_models.data.domain import UNIT_MAXIMA, Target
from tapestry_models.data.hierarchy import Hierarchy
from tapestry_models.data.statistics import estimate_event_exposure
from tapestry_models.data.views import View
from tapestry_models.notes import add_note
from tapestry_models.nowcasting.distribution import MEDIAN_INDEX, Nowcast
from tapestry_models.nowcasting.features import (
    OFFSET_EVENTS,
    Features,
    compute_event_weights,
    compute_features,
)
from tapestry_models.nowcasting.quantile_regression import fit_quantile_regression
from tapestry_models.nowcasting.revisions import CORRECTED_AGES, get_newest_weeks
from tapestry_models.nowcasting.triangles import (
    ROUND_COUNT,
    build_triangle,
    compute_revisions,
    sum_later_revisions,
)
from tapestry_models.signals import LEVELS

FITTED_LEVELS = np.array([0.025, 0.1, 0.3, 0.5, 0.7, 0.9, 0.975])
HALF_LIFE_WEEKS = 12  # Of a training round's weight.
MATURITY_WEEKS = 3  # More recent rounds weigh less, because their revisions are incomplete.
MIN_ROW_WEIGHT, MAX_ROWS = 0.02, 8000
MAX_LOG_CHANGE = 3.0
EXTRAPOLATION_MARGIN = 0.3  # How far a quantile may lie outside the training labels, in logs.
PRIOR_COEFFICIENT = 0.5  # Of `record`, and of `absolute_record` as the scale of a Laplace distribution.


def _compute_laplace_quantiles(levels: np.ndarray) -> np.ndarray:
    return -np.sign(levels - 0.5) * np.log(1 - 2 * np.abs(levels - 0.5))


FITTED_SCORES, SCORES = map(_compute_laplace_quantiles, (FITTED_LEVELS, np.array(LEVELS)))
PRIOR = np.zeros((len(FITTED_LEVELS), len(Features._fields)))
PRIOR[:, Features._fields.index("record")] = PRIOR_COEFFICIENT
PRIOR[:, Features._fields.index("absolute_record")] = PRIOR_COEFFICIENT * FITTED_SCORES


def estimate_nowcast(view: View) -> Nowcast:
    """Return the distribution of the settled value of each of the four newest weeks that `view` has.

    A value that is not the archived report, such as a final or already corrected one, is kept with no spread.
    """
    newest, targets = get_newest_weeks(view), view.domain.targets
    exposure = np.array([_get_exposure(view, target) for target in targets], np.float32)
    changes = np.zeros((*newest.shape, len(LEVELS)), np.float32)
    feeds: dict[str, dict[int, np.ndarray]] = {}
    for index, target in enumerate(targets):
        triangle = build_triangle(view, target.name, exposure[index])
        reports = triangle[-1, :CORRECTED_AGES]
        is_reported = np.isfinite(reports)
        if np.isfinite(triangle).any() and (reports == np.maximum(newest[index], 0))[is_reported].all():
            feeds.setdefault(target.unit, {})[index] = triangle
    for triangles in feeds.values():
        indices = list(triangles)
        reports = np.stack(list(triangles.values()), axis=2)
        feed = [targets[index] for index in indices]
        changes[indices] = _predict_changes(view, feed, reports, exposure[indices]).swapaxes(0, 1)
    offset = OFFSET_EVENTS / exposure[:, None]
    quantiles = newest[..., None] + (newest + offset)[..., None] * np.expm1(changes)
    return Nowcast(np.array([*map(_round_like_reports, targets, quantiles, newest, strict=True)]), offset)


def _round_like_reports(target: Target, quantiles: np.ndarray, reports: np.ndarray) -> np.ndarray:
    """Clip `quantiles[..., level]` to the unit's range, and round them where `reports` are rounded."""
    steps = reports[..., None].astype(float) / target.resolution
    rounded = (np.rint(quantiles.astype(float) / target.resolution) * target.resolution).astype(np.float32)
    return np.where(np.isclose(steps, np.rint(steps), rtol=1e-6), rounded, quantiles).clip(
        0, UNIT_MAXIMA[target.unit]
    )


def _get_exposure(view: View, target: Target) -> np.ndarray:
    return np.nan_to_num(estimate_event_exposure(view.panel, target.name), nan=1 / target.resolution)


def _predict_changes(view: View, feed: list[Target], reports: np.ndarray, exposure: np.ndarray) -> np.ndarray:
    """Return quantiles `[age, target, location, level]` of the log change.

    `reports` is `[round, age, target, location]`. The change is 0 with no report, or with no positive one.
    """
    hierarchy = Hierarchy(view.domain, np.isfinite(reports).any(axis=(0, 1, 2)))
    events = reports * exposure
    logs = np.log(events + OFFSET_EVENTS)
    revisions = compute_revisions(logs)
    for target, has_revisions in zip(
        feed, np.isfinite(revisions[:, :CORRECTED_AGES]).any(axis=(0, 1, 3)), strict=True
    ):
        if not has_revisions:
            add_note(
                f"In some rounds {target.name} has no earlier reports, so its nowcast has a default spread."
            )
    features = compute_features(events, logs, revisions, hierarchy.peers)
    labels = sum_later_revisions(revisions, CORRECTED_AGES).clip(-MAX_LOG_CHANGE, MAX_LOG_CHANGE)
    lags = np.arange(ROUND_COUNT)[::-1, None, None, None]
    weights = 0.5 ** (lags / HALF_LIFE_WEEKS) * np.minimum(lags / MATURITY_WEEKS, 1)
    weights = weights * compute_event_weights(np.exp(logs[:, :CORRECTED_AGES] + labels) - OFFSET_EVENTS)
    with threadpool_limits(1):
        changes = np.stack(
            [
                _regress_changes([feature[:, age] for feature in features], labels[:, age], weights[:, age])
                for age in range(CORRECTED_AGES)
            ]
        )
    newest = reports[-1, :CORRECTED_AGES]
    if view.domain.is_cdc or view.domain.sums_children:
        _centre_parents(changes, np.nan_to_num(newest), hierarchy, feed[0].is_count)
    is_unchanged = np.isnan(newest) | ~(reports > 0).any(axis=(0, 1))
    return np.where(is_unchanged[..., None], 0, changes)


def _regress_changes(features: list[np.ndarray], labels: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Fit to arrays `[round, target, location]`, and return the last round's `[target, location, level]`."""
    rows = np.flatnonzero(weights > MIN_ROW_WEIGHT)
    sampled = rows[np.linspace(0, len(rows) - 1, min(len(rows), MAX_ROWS)).astype(int)]
    cells = np.unravel_index(sampled, weights.shape)
    design = np.stack([feature[cells] for feature in features], axis=-1, dtype=float)
    coefficients = fit_quantile_regression(design, labels[cells], weights[cells], FITTED_LEVELS, PRIOR)
    # No matrix product, whose rounding would depend on the number of locations.
    fitted = np.sort(
        sum(feature[-1, ..., None] * column for feature, column in zip(features, coefficients.T, strict=True))
    )
    upper = np.searchsorted(FITTED_SCORES, SCORES).clip(1, len(FITTED_SCORES) - 1)
    fraction = (SCORES - FITTED_SCORES[upper - 1]) / np.diff(FITTED_SCORES)[upper - 1]
    changes = fitted[..., upper - 1] + np.diff(fitted)[..., upper - 1] * fraction
    observed = labels[cells]
    return changes.clip(
        observed.min(initial=0) - EXTRAPOLATION_MARGIN, observed.max(initial=0) + EXTRAPOLATION_MARGIN
    )


def _centre_parents(changes: np.ndarray, reports: np.ndarray, hierarchy: Hierarchy, is_count: bool) -> None:
    """Shift each parent's quantiles, in place, so that their median is its children's mean change.

    Revisions are skewed, so a total grows by more than the median child does.
    """
    weights = 1.0 if is_count else hierarchy.shares
    mean = np.trapezoid(np.expm1(changes), LEVELS) / (LEVELS[-1] - LEVELS[0])
    total = hierarchy.sum_children(reports, weights)
    from_children = hierarchy.sum_children(reports * mean, weights) / np.where(total > 0, total, 1)
    shift = np.where(total > 0, np.log1p(from_children) - changes[..., hierarchy.parents, MEDIAN_INDEX], 0)
    changes[..., hierarchy.parents, :] += shift[..., None]
