"""Windows `[origin, age, location]` of a signal's recent values. The last origin is that of the round."""

import numpy as np

from tapestry_models.data.domain import Domain
from tapestry_models.data.hierarchy import Hierarchy
from tapestry_models.data.views import View

ORIGIN_COUNT = 160  # A multiple of `regression.BLOCK_WEEKS`.
LAG_COUNT = 6  # The weeks of one signal that a regression reads.
MAX_DELAY = 3  # In weeks. A signal whose newest value is older is not used.
AGE_COUNT = MAX_DELAY + LAG_COUNT
UNAVAILABLE = -1
MIN_REPEATED_VALUES = 3  # Fewer distinct values can repeat by chance.


def take_weeks(view: View, signal: str, offsets: np.ndarray) -> np.ndarray:
    """Return the latest values `[origin, offset, location]` at `offsets` weeks after each origin."""
    origins = np.arange(view.round - ORIGIN_COUNT, view.round)
    return view.panel.take([signal], origins[:, None] + offsets)[:, 0]


def build_windows(view: View, signal: str) -> np.ndarray:
    return take_weeks(view, signal, -np.arange(AGE_COUNT))


def build_reported_windows(view: View, signal: str) -> np.ndarray:
    """Return windows with the values that each origin's round knew, where they have release times.

    A covariate whose first reports are incomplete then gets the weight that those reports deserve.
    """
    latest = build_windows(view, signal)
    if (rows := view.archive.changes.get(signal)) is None:
        return latest
    windows, first_origin = latest.copy(), view.round - ORIGIN_COUNT
    for age in range(AGE_COUNT):
        indices = rows.week + age - first_origin
        is_known = (
            rows.dated & (rows.round <= rows.week + age + 1) & (indices >= 0) & (indices < ORIGIN_COUNT)
        )
        windows[indices[is_known], age, rows.location[is_known]] = rows.value[is_known]
    windows[np.isnan(latest)] = np.nan
    # They differ under a protocol that gives the round later revisions.
    return windows if np.array_equal(windows[-1], latest[-1], equal_nan=True) else latest


def mask_repeated_weeks(windows: np.ndarray) -> np.ndarray:
    """Return `windows` with NaN in each week that copies the previous one at every location: a stuck feed."""
    is_equal, is_reported = windows[:, :-1] == windows[:, 1:], np.isfinite(windows[:, :-1])
    distinct_count = 1 + (np.diff(np.sort(windows[:, :-1])) > 0).sum(axis=-1)
    masked = windows.copy()
    masked[:, :-1][(is_equal == is_reported).all(axis=-1) & (distinct_count >= MIN_REPEATED_VALUES)] = np.nan
    return masked


def find_delays(windows: np.ndarray) -> np.ndarray:
    """Return the age `[location]` of the round's newest value, or `UNAVAILABLE` beyond `MAX_DELAY`."""
    is_reported = np.isfinite(windows[-1, : MAX_DELAY + 1])
    return np.where(is_reported.any(axis=0), is_reported.argmax(axis=0), UNAVAILABLE)


def is_current(windows: np.ndarray) -> bool:
    return bool((find_delays(windows) != UNAVAILABLE).any())


def select_lags(windows: np.ndarray, delay: int) -> np.ndarray:
    """Return `LAG_COUNT` ages from `delay` on. A gap takes the next newer value among them."""
    lags = windows[:, delay : delay + LAG_COUNT].copy()
    for age in range(1, LAG_COUNT):
        np.copyto(lags[:, age], lags[:, age - 1], where=np.isnan(lags[:, age]))
    return lags


def average_relatives(windows: np.ndarray, domain: Domain) -> np.ndarray:
    """Return the mean of each location's parent and siblings, or else of all other locations, or NaN."""
    hierarchy, is_reported = Hierarchy(domain, np.ones(len(domain.locations), bool)), np.isfinite(windows)
    terms = np.stack([np.where(is_reported, windows, 0), is_reported])
    sums = terms.sum(axis=-1, keepdims=True) - terms
    if len(children := hierarchy.children):
        families = hierarchy.sum_children(terms) + terms[..., hierarchy.parents]
        indices = np.searchsorted(hierarchy.parents, domain.parent_indices[children])
        relatives = families[..., indices] - terms[..., children]
        sums[..., children] = np.where(relatives[1] > 0, relatives, sums[..., children])
    return sums[0] / np.where(sums[1] > 0, sums[1], np.float32("nan"))
