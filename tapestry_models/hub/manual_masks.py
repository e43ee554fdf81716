"""Apply a team's masks to an archive, so that every part of a recipe sees those reports as missing."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np

from tapestry_models.data.archive import Archive
from tapestry_models.data.domain import Domain
from tapestry_models.data.masking import MaskReason
from tapestry_models.data.views import View
from tapestry_models.hub.decisions import Mask, MaskedValue


def mask_archive(archive: Archive, masks: Sequence[Mask], published: View) -> Archive:
    """Return `archive` with NaN for the masked reports. `published` is the round's view without `masks`."""
    changes, domain = dict(archive.changes), archive.domain
    for mask in masks:
        (signal,), weeks = mask.signals, mask.get_weeks(domain)
        if signal not in changes:
            continue
        rows, values = changes[signal], changes[signal].value.copy()
        indices = np.flatnonzero((rows.week >= weeks.start) & (rows.week < weeks.stop))
        cells = (rows.week[indices] - weeks.start, rows.location[indices])
        expected, is_selected = _tabulate_values(mask, domain), mask.select_locations(domain)
        is_masked = is_selected[cells[1]] & (np.isnan(expected[cells]) | (expected[cells] == values[indices]))
        values[indices[is_masked]] = np.nan
        if signal in (published.masks or {}):
            # Automatic masking finds a distorted total from the very reports that are now missing.
            is_total = np.zeros(expected.shape, bool)
            reasons = published.masks[signal][weeks.start : weeks.stop]  # type: ignore[index]
            is_total[: len(reasons)] = reasons == MaskReason.DISTORTED_TOTAL
            values[indices[is_total[cells]]] = np.nan
        changes[signal] = rows._replace(value=values)
    return replace(archive, changes=changes)


def build_review_view(masked: View, published: View) -> View:
    """Return `masked` with the archive of `published`, so that a team's masks look like automatic ones."""
    if masked is published:
        return masked
    kept, reported = (view.archive.panel(view.round) for view in (masked, published))
    reasons = {
        signal: np.where(
            np.isnan(kept[signal]) & np.isfinite(reported[signal]),
            np.int8(MaskReason.MANUAL),
            (masked.masks or {}).get(signal, np.int8(MaskReason.VALID)),
        )
        for signal in masked.domain.target_names
    }
    return replace(masked, archive=published.archive, masks={**(masked.masks or {}), **reasons})


def find_revised_values(mask: Mask, published: View) -> Iterator[tuple[MaskedValue, float]]:
    """Yield each masked value that a release has since changed, with its new value."""
    domain, reported = published.domain, published.archive.panel(published.round)[mask.signals[0]]
    for cell in mask.values:
        week, location = domain.get_week_index(cell.week), domain.location_indices.get(cell.location)
        value = reported[week, location] if location is not None and 0 <= week < published.round else np.nan
        if np.isfinite(value) and value != np.float32(cell.value):
            yield cell, float(value)


def _tabulate_values(mask: Mask, domain: Domain) -> np.ndarray:
    """Return the masked values `[week of the span, location]`, with NaN where any value is masked."""
    weeks = mask.get_weeks(domain)
    values = np.full((len(weeks), len(domain.locations)), np.nan, np.float32)
    for cell in mask.values:
        if cell.location in domain.location_indices and (week := domain.get_week_index(cell.week)) in weeks:
            values[week - weeks.start, domain.location_indices[cell.location]] = cell.value
    return values
