"""The training data of a fold, and the checks that it holds no forbidden week or release."""

from collections.abc import Iterable
from dataclasses import dataclass, replace

import pandas as pd

from tapestry_models.data.archive import Archive, to_round_indices, to_week_indices
from tapestry_models.data.cdc import CDC
from tapestry_models.data.deadlines import Deadlines
from tapestry_models.data.domain import Domain
from tapestry_models.data.folds import HISTORY_PREFIX, Fold, get_stored_season, get_stored_weeks
from tapestry_models.data.masking import detect_invalid_reports, mask_panel, mask_reports
from tapestry_models.data.panel import Panel, Reports
from tapestry_models.errors import LeakError
from tapestry_models.weeks import get_season_weeks


@dataclass(frozen=True)
class Training:
    """A fold's permitted seasons. Every other week is missing in both layers.

    `panel` holds the settled values: as known at the fold's cutoff under `realtime`, else final.
    `seasons` lists the permitted seasons from the first fold on; `panel` also holds the history.
    """

    panel: Panel
    reports: Reports
    seasons: tuple[str, ...]
    is_masked: bool = False

    @property
    def domain(self) -> Domain:
        return self.panel.domain

    @property
    def donor_season(self) -> str | None:
        """The season whose reporting errors are copied: the latest permitted one."""
        return self.seasons[-1] if self.seasons else None

    def mask_invalid_reports(self) -> Training:
        """Return this data with outliers and stuck zeros as missing values. Idempotent."""
        if self.is_masked:
            return self
        masks = detect_invalid_reports(self.panel)
        panel = mask_panel(self.panel, masks)
        return replace(self, panel=panel, reports=mask_reports(self.reports, panel, masks), is_masked=True)

    def hide(self, weeks: Iterable[int]) -> Training:
        hidden = list(weeks)
        return replace(self, panel=self.panel.hide(hidden), reports=self.reports.hide(hidden))

    def filter_seasons_since(self, season: str) -> Training:
        filtered = self.hide(range(get_season_weeks(season).start))
        return replace(filtered, seasons=tuple(name for name in self.seasons if name >= season))


def has_cutoff(fold: Fold, realtime: bool) -> bool:
    """The retrospective fold trains on a later season, so it takes final values under every protocol."""
    return realtime and not fold.is_retrospective


def filter_by_cutoff(vintages: pd.DataFrame, fold: Fold, realtime: bool) -> pd.DataFrame:
    """Return the rows released by the fold's cutoff. The caller selects the seasons."""
    if not has_cutoff(fold, realtime):
        return vintages
    return vintages[vintages["round"] <= pd.Timestamp(fold.first_round)].reset_index(drop=True)


def filter_rows_since(vintages: pd.DataFrame, season: str | None) -> pd.DataFrame:
    """Return the rows that `Training.filter_seasons_since` keeps; with no season, all of them."""
    first_week = get_season_weeks(season).start if season else 0
    return vintages[to_week_indices(vintages["week_end"]) >= first_week]


def list_row_seasons(vintages: pd.DataFrame, domain: Domain = CDC) -> list[str]:
    """Return the stored seasons of the rows' weeks, oldest first."""
    weeks = vintages["week_end"].drop_duplicates().sort_values()
    return list(dict.fromkeys(get_stored_season(week.date(), domain) for week in weeks))


def check_permitted(vintages: pd.DataFrame, fold: Fold, realtime: bool, deadlines: Deadlines) -> None:
    """Raise `LeakError` on a week or a release that `fold` forbids."""
    if forbidden := [
        season for season in list_row_seasons(vintages, fold.domain) if season not in fold.training_seasons
    ]:
        raise LeakError(f"Fold {fold.name} may not train on season {', '.join(forbidden)}.")
    cutoff = fold.get_cutoff(deadlines)
    if has_cutoff(fold, realtime) and (latest := vintages["released"].max()) > cutoff:
        raise LeakError(
            f"Fold {fold.name} may not train on the release of {latest:%Y-%m-%d %H:%M} UTC: "
            f"its cutoff is {cutoff:%Y-%m-%d %H:%M} UTC."
        )


def select_early_reports(vintages: pd.DataFrame, age_count: int, domain: Domain = CDC) -> pd.DataFrame:
    """Return the dated rows that were public while their week was under `age_count` weeks old."""
    age = to_round_indices(vintages["round"], domain) - 1 - to_week_indices(vintages["week_end"])
    return vintages[vintages["released"].notna() & (age < age_count)].reset_index(drop=True)


def build_training(
    settled: pd.DataFrame, donors: pd.DataFrame, fold: Fold, realtime: bool, deadlines: Deadlines
) -> Training:
    """Check `settled` and `donors` against `fold`, and convert them to arrays."""
    check_permitted(settled, fold, realtime, deadlines)
    check_permitted(donors, fold, realtime, deadlines)
    week_count = get_stored_weeks(fold.training_seasons[-1]).stop
    reports = Archive.from_vintages(donors, fold.domain)
    if has_cutoff(fold, realtime):
        reports = reports.until(fold.cutoff_round)
    seasons = tuple(season for season in fold.training_seasons if not season.startswith(HISTORY_PREFIX))
    training = Training(
        Archive.from_vintages(settled, fold.domain).panel(week_count), reports.reports(week_count), seasons
    )
    return training.mask_invalid_reports() if realtime else training
