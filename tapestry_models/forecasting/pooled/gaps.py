"""Operations on weekly arrays that have gaps."""

import numpy as np
from scipy.ndimage import convolve1d

WEEKS_PER_YEAR = 365.25 / 7
MAX_YEARS = 8


def divide_or_nan(numerator: np.ndarray, denominator: np.ndarray) -> np.ndarray:
    """Return `numerator / denominator`, or NaN where `denominator` is not positive."""
    return numerator / np.where(denominator > 0, denominator, np.float32("nan"))


def take_weeks(values: np.ndarray, weeks: np.ndarray) -> np.ndarray:
    """Return the rows of `values` at `weeks`; NaN if out of range."""
    in_range = (weeks >= 0) & (weeks < len(values))
    return np.where(in_range[..., None], values[np.where(in_range, weeks, 0)], np.float32("nan"))


def fill_from_nearest(logs: np.ndarray) -> np.ndarray:
    """Fill each gap in `logs[episode, age, location]` with the last earlier value, or else the next one."""
    logs = logs.copy()
    age_count = logs.shape[1]
    for age in range(age_count - 2, -1, -1):
        np.copyto(logs[:, age], logs[:, age + 1], where=np.isnan(logs[:, age]))
    for age in range(1, age_count):
        np.copyto(logs[:, age], logs[:, age - 1], where=np.isnan(logs[:, age]))
    return logs


def fill_from_guide(logs: np.ndarray, guide: np.ndarray) -> np.ndarray:
    """Fill gaps in `logs` with the changes of `guide` since the nearest week that both have."""
    return np.where(np.isnan(logs), guide + fill_from_nearest(logs - guide), logs)


def smooth_weeks(values: np.ndarray) -> np.ndarray:
    """Return a five-week moving average of `values[week, location]` that skips gaps."""
    total, weight = (
        convolve1d(array, [1, 2, 3, 2, 1], axis=0, mode="constant")
        for array in (np.nan_to_num(values), np.isfinite(values).astype(np.float32))
    )
    return divide_or_nan(total, weight)


def average_earlier_years(
    values: np.ndarray, discount: float, week_count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the discounted mean of the same week in earlier years, and the sum of its weights.

    Both are `[week, location]` for `week_count` weeks, which may exceed those of `values` by under a year.
    """
    is_reported, values = np.isfinite(values).astype(np.float32), np.nan_to_num(values)
    total, weight = np.zeros((2, week_count, values.shape[1]), np.float32)
    for years in range(1, min(int(week_count / WEEKS_PER_YEAR), MAX_YEARS) + 1):
        lag = round(years * WEEKS_PER_YEAR)
        total[lag:] += discount ** (years - 1) * values[: week_count - lag]
        weight[lag:] += discount ** (years - 1) * is_reported[: week_count - lag]
    return divide_or_nan(total, weight), weight
