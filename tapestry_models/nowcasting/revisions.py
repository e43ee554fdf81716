"""The weeks of a nowcast, and archived reports paired with later values of the same week."""

import numpy as np

from tapestry_models.data.views import View

CORRECTED_AGES = 4  # The number of newest weeks in a nowcast.


def get_newest_weeks(view: View) -> np.ndarray:
    """Return the four newest weeks `[target, age, location]` of `view` unchanged."""
    return view.panel.histories(view.domain.target_names, np.array([view.origin]), CORRECTED_AGES)[0]


def pair_reports(
    reports: np.ndarray, later_values: np.ndarray, weeks: np.ndarray, ages: np.ndarray | int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the reports of `weeks` at `ages`, and the later values of those weeks, each `[..., location]`.

    `reports` is `[week, age, location]` and `later_values` is `[week, location]`. `weeks` and `ages` are
    broadcast together. Both results are NaN for a week that is out of range.
    """
    weeks, ages = np.broadcast_arrays(weeks, ages)
    in_range = (weeks >= 0) & (weeks < len(reports))
    indices, missing = np.where(in_range, weeks, 0), np.float32("nan")
    return (
        np.where(in_range[..., None], reports[indices, ages], missing),
        np.where(in_range[..., None], later_values[indices], missing),
    )
