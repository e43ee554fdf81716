"""Reporting triangles: what each recent round knew of its newest weeks, and the revisions between rounds."""

from itertools import pairwise, starmap

import numpy as np

from tapestry_models.data.masking import detect_corrected_reports
from tapestry_models.data.panel import REPORT_AGES
from tapestry_models.data.views import View

ROUND_COUNT = 48
RESTATEMENT_AGE = 5  # A revision shared by most weeks older than this is a restatement, not a delay.


def build_triangle(view: View, target: str, exposure: np.ndarray | float) -> np.ndarray:
    """Return dated reports `[round, age, location]`. The last round is that of `view`.

    Weeks that are missing or masked in `view` are NaN, and so are invalid reports that it has replaced.
    `exposure` is events `[location]` per unit.
    """
    first_week = view.round - ROUND_COUNT - REPORT_AGES + 1
    known = np.full((view.round - first_week, len(view.domain.locations)), np.nan, np.float32)
    triangle = np.full((ROUND_COUNT, REPORT_AGES, known.shape[1]), np.nan, np.float32)
    if (changes := view.archive.changes.get(target)) is None:
        return triangle
    latest = view.panel.take([target], np.arange(first_week, view.round)[None])[0, 0] * exposure
    rows = changes.select(changes.dated & (changes.week >= first_week) & (changes.week < view.round))
    stops = np.searchsorted(rows.round, np.arange(1 - ROUND_COUNT, 1) + view.round, side="right")
    for index, released in enumerate(starmap(slice, pairwise((0, *stops)))):
        known[rows.week[released] - first_week, rows.location[released]] = rows.value[released]
        weeks = slice(index, index + REPORT_AGES)
        is_invalid = np.isnan(latest[weeks]) | detect_corrected_reports(
            known[weeks] * exposure, latest[weeks]
        )
        triangle[index] = np.where(is_invalid, np.nan, np.maximum(known[weeks], 0))[::-1]
    return triangle


def compute_revisions(logs: np.ndarray) -> np.ndarray:
    """Return the changes `[round, age, ...]` that took each week from `age` to `age + 1`, or NaN.

    `logs` is a triangle. A restatement, such as a change of scale, does not recur, so it is subtracted.
    """
    revisions = np.full_like(logs[:, 1:], np.nan)
    revisions[1:] = logs[1:, 1:] - logs[:-1, :-1]
    oldest = np.sort(np.nan_to_num(revisions[:, RESTATEMENT_AGE:]), axis=1)
    return revisions - oldest[:, [oldest.shape[1] // 2]]


def sum_later_revisions(revisions: np.ndarray, age_count: int) -> np.ndarray:
    """Return the total change `[round, age, ...]` of each report, as far as later rounds show it."""
    known = np.nan_to_num(revisions)
    totals = np.zeros_like(known[:, :age_count])
    for age in range(age_count):
        for lag in range(1, known.shape[1] - age + 1):
            totals[:-lag, age] += known[lag:, age + lag - 1]
    return totals
