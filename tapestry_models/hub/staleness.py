"""How far a signal's newest report lags behind a round, and whether that is too far to forecast from."""

import numpy as np
import pandas as pd

from tapestry_models.data.views import View

MAX_LAG_WEEKS = 2  # A signal that lags by more, beyond its usual lag, is too stale to forecast from.
MAX_USUAL_LAG_WEEKS = 4  # Keeps a table that ended long before its first ingest from counting as current.
RECENT_RELEASE_COUNT = 26


def get_lag_weeks(view: View, signal: str) -> int | None:
    """Return the number of newest weeks of `signal` with no report in any location; None without data."""
    reported = np.isfinite(view.panel[signal]).any(axis=1)
    return int(reported[::-1].argmax()) if reported.any() else None


def get_usual_lag_weeks(view: View, signal: str) -> int:
    """Return the median lag of the recent rounds that brought a new week of `signal`. It is 0 in `cdc`."""
    if view.domain.is_cdc or signal not in view.archive.changes:
        return 0
    rows = view.archive.changes[signal]
    newest_weeks = pd.Series(rows.week).groupby(rows.round).max().cummax().drop_duplicates()
    lags = (newest_weeks.index - 1 - newest_weeks).tail(RECENT_RELEASE_COUNT)
    return int(np.clip(lags.median(), 0, MAX_USUAL_LAG_WEEKS))


def get_max_lag_weeks(view: View, signal: str) -> int:
    return get_usual_lag_weeks(view, signal) + MAX_LAG_WEEKS


def is_stale(view: View, signal: str) -> bool:
    lag = get_lag_weeks(view, signal)
    return lag is None or lag > get_max_lag_weeks(view, signal)
