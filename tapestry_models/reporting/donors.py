"""The donor library: real report windows from the latest training season, with their settled values."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np

from tapestry_models.data.panel import LOOKBACK, Reports
from tapestry_models.data.training import Training
from tapestry_models.notes import add_note
from tapestry_models.recipes.reporting import Signals, covers_signal
from tapestry_models.signals import ED_SHARES, TARGETS
from tapestry_models.weeks import get_season_weeks

MIN_WINDOWS = 8
RECENT_AGES = 4


@dataclass(frozen=True)
class DonorLibrary:
    """Arrays `[window, signal, age, location]`. `settled` is NaN in cells that are not eligible to donate."""

    origins: np.ndarray
    reported: np.ndarray
    settled: np.ndarray
    donates: np.ndarray  # `[signal]`; False if not selected or with fewer than `MIN_WINDOWS` windows.


def build_donor_library(training: Training, signals: Sequence[str], choice: Signals = "all") -> DonorLibrary:
    """Collect the windows that are eligible for all selected targets. Covariates use the same windows."""
    origins, reported, settled, eligible = _load_season_windows(training, signals)
    selected = np.array([covers_signal(choice, signal) for signal in signals])
    is_target = np.isin(signals, TARGETS)
    keep = _intersect_windows(eligible[:, selected & is_target])
    donates = selected & (eligible[keep].sum(axis=0) >= MIN_WINDOWS)
    if insufficient := [signals[index] for index in np.flatnonzero(selected & ~donates).tolist()]:
        add_note(
            f"The latest training season has under {MIN_WINDOWS} windows of archived reports for "
            f"{', '.join(insufficient)} in common with the other targets, so reporting errors and fitted "
            "corrections are zero there."
        )
    # A covariate with too few reports counts as always missing; such a target yields no error pairs.
    reported[:, ~donates] = np.nan
    settled[:, ~selected | (is_target & ~donates)] = np.nan
    return DonorLibrary(origins[keep], reported[keep], settled[keep], donates)


def count_donor_windows(training: Training, signals: Sequence[str] = TARGETS) -> dict[str, int]:
    """Return the number of eligible windows per signal. A signal needs `MIN_WINDOWS` to donate."""
    *_, eligible = _load_season_windows(training, signals)
    return dict(zip(signals, eligible.sum(axis=0).tolist(), strict=True))


def find_placeholders(reports: Reports, signals: Sequence[str], origins: np.ndarray) -> np.ndarray:
    """Return the mask `[episode, signal, age, location]` of reports that are placeholders for missing data.

    NSSP publishes 0 for every pathogen when a location sent no data, as for Wyoming in 2024-25. One share may
    be absent from such a release; a single 0 is a real value. Unreported weeks that follow a placeholder are
    also masked, because the chain would extrapolate them from that 0.
    """
    shares = reports.histories(ED_SHARES, origins)
    is_placeholder = ((shares == 0).sum(axis=1) > 1) & ~(shares > 0).any(axis=1)
    is_placeholder = is_placeholder[:, None].repeat(len(ED_SHARES), axis=1)
    for age in reversed(range(LOOKBACK - 1)):
        is_placeholder[:, :, age] |= is_placeholder[:, :, age + 1] & np.isnan(shares[:, :, age])
    cells = dict(zip(ED_SHARES, is_placeholder.swapaxes(0, 1), strict=True))
    return np.stack([cells.get(signal, np.zeros_like(is_placeholder[:, 0])) for signal in signals], axis=1)


def _intersect_windows(eligible: np.ndarray) -> np.ndarray:
    """Intersect the targets' eligible windows, largest set first.

    A target that would leave fewer than `MIN_WINDOWS` is skipped.
    """
    shared = eligible.any(axis=1) & (eligible.sum(axis=0) >= MIN_WINDOWS).any()
    for windows in sorted(eligible.T, key=np.count_nonzero, reverse=True):
        if np.count_nonzero(shared & windows) >= MIN_WINDOWS:
            shared &= windows
    return shared


def _load_season_windows(training: Training, signals: Sequence[str]) -> tuple[np.ndarray, ...]:
    """Return the donor season's origins, reports, settled values and eligibility `[window, signal]`.

    A window is eligible if its origin is not hidden and one of its four newest weeks has a real report.
    """
    season = get_season_weeks(training.donor_season) if training.donor_season else range(0)
    origins = np.arange(season.start, season.stop)
    reported = training.reports.histories(signals, origins)
    settled = training.panel.histories(signals, origins)
    before_season = origins[:, None] - np.arange(LOOKBACK) < season.start
    settled[before_season[:, None, :, None] | find_placeholders(training.reports, signals, origins)] = np.nan
    paired = np.isfinite(reported + settled)[:, :, :RECENT_AGES].any(axis=(2, 3))
    visible = np.isfinite(training.panel.histories(TARGETS, origins, 1)).any(axis=(1, 2, 3))
    return origins, reported, settled, paired & visible[:, None]
