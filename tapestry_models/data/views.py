"""A forecaster's inputs at one round, under each protocol."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from datetime import date
from functools import cached_property
from typing import Literal

import numpy as np
import pandas as pd

from tapestry_models.data.archive import Archive
from tapestry_models.data.deadlines import Deadlines
from tapestry_models.data.domain import Domain
from tapestry_models.data.masking import Masks, detect_invalid_reports, mask_panel, mask_reports
from tapestry_models.data.panel import Panel, Reports
from tapestry_models.errors import LeakError
from tapestry_models.signals import DELAYED

ProtocolName = Literal["realtime", "strict", "scheduled", "finalized"]


@dataclass(frozen=True)
class View:
    """The data at one round's deadline. The last week of `panel` is the origin, a week before the round."""

    round: int
    panel: Panel
    archive: Archive
    masks: Masks | None = None  # Why values are missing from `panel`; None if it is not masked.

    @property
    def domain(self) -> Domain:
        return self.panel.domain

    @property
    def origin(self) -> int:
        return self.round - 1

    @property
    def reference_date(self) -> date:
        return self.domain.get_reference_date(self.round)

    @cached_property
    def reports(self) -> Reports:
        """The reports of each week at every deadline up to this one."""
        reports = self.archive.reports(self.round)
        return reports if self.masks is None else mask_reports(reports, self.panel, self.masks)

    def mask_invalid_reports(self) -> View:
        """Return this view with outliers and stuck zeros as missing values. Idempotent."""
        if self.masks is not None:
            return self
        masks = detect_invalid_reports(self.panel)
        return replace(self, panel=mask_panel(self.panel, masks), masks=masks)

    def earlier(self, round_: int) -> View:
        """Return the view of the earlier `round_`, to learn from forecasts whose outcome is public."""
        return build_view(self.archive, round_, "realtime")

    def replace_series(self, series: Mapping[str, np.ndarray]) -> View:
        return replace(self, panel=self.panel.replace(series))


def build_view(archive: Archive, round_: int, protocol: ProtocolName) -> View:
    """Build one round's inputs. Only `scheduled` and `finalized` read past the deadline."""
    known = archive.until(round_)
    panel = known.panel(round_)
    if protocol == "finalized":
        panel = _apply_release_schedule(archive.panel(round_))
    elif protocol == "scheduled":
        panel = _apply_release_schedule(_fill_with_final_values(panel, archive.panel(round_)))
    view = View(round_, panel, known)
    return view.mask_invalid_reports() if protocol in ("realtime", "strict") else view


def count_stand_ins(view: View) -> tuple[int, int]:
    """Return the number of target inputs that had no report by the deadline, and the total number."""
    origin, targets, is_scored = np.array([view.origin]), view.domain.target_names, view.domain.is_scored
    is_present = np.isfinite(view.panel.histories(targets, origin)[..., is_scored])
    is_reported = np.isfinite(view.archive.panel(view.round).histories(targets, origin)[..., is_scored])
    return int((is_present & ~is_reported).sum()), int(is_present.sum())


def _fill_with_final_values(known: Panel, final: Panel) -> Panel:
    """Return `final` with each of its values replaced by the report in `known`, where there is one."""
    series = {
        signal: np.where(np.isnan(known[signal]) | np.isnan(values), values, known[signal])
        for signal, values in final.series.items()
    }
    return Panel(series, final.weeks, final.domain)


def _apply_release_schedule(panel: Panel) -> Panel:
    """Return `panel` without the newest week of the `DELAYED` signals."""
    delayed = Panel(
        {signal: panel[signal] for signal in DELAYED if signal in panel.series}, panel.weeks, panel.domain
    )
    return panel.replace(delayed.hide([panel.weeks - 1]).series)


def check_on_time(vintages: pd.DataFrame, deadlines: Deadlines) -> None:
    """Raise `LeakError` if a round has a release dated after its deadline."""
    for reference, latest in vintages.groupby("round")["released"].max().items():
        if latest > (deadline := deadlines.get_deadline(reference.date())):
            raise LeakError(
                f"Round {reference:%Y-%m-%d} was given the release of {latest:%Y-%m-%d %H:%M} UTC, "
                f"after its deadline of {deadline:%Y-%m-%d %H:%M} UTC."
            )
