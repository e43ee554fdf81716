"""The reports, forecasts and nowcasts that the report plots, in display units."""

from collections.abc import Sequence

import numpy as np
import pandas as pd

from tapestry_assets.pages.arrays import PackedArray, pack_array
from tapestry_models.data.archive import Archive
from tapestry_models.data.domain import Domain
from tapestry_models.nowcasting.evaluation import score_by_age
from tapestry_models.nowcasting.revisions import CORRECTED_AGES
from tapestry_models.scoring.task_arrays import to_task_array

KNOWN_WEEKS = 8
ERROR_COLUMNS = ["reported_error", "nowcast_error"]


def list_weeks(rounds: range, domain: Domain) -> np.ndarray:
    """Return the week indices from `KNOWN_WEEKS` before the first round to the last target week."""
    return np.arange(rounds.start - KNOWN_WEEKS, rounds[-1] + len(domain.horizons))


def pack_final_values(archive: Archive, rounds: range) -> PackedArray:
    """Pack `[signal, location, week]`."""
    weeks = list_weeks(rounds, archive.domain)
    values = archive.panel(weeks[-1] + 1).take(archive.domain.target_names, weeks[None])[0]
    return _pack_values(values.transpose(0, 2, 1), archive.domain)


def pack_known_values(archive: Archive, rounds: range) -> PackedArray:
    """Pack `[signal, location, round, age]`: each round's recent weeks as known at its deadline."""
    panels, signals = (archive.until(round_).panel(round_) for round_ in rounds), archive.domain.target_names
    values = [panel.histories(signals, np.array([panel.weeks - 1]), KNOWN_WEEKS)[0] for panel in panels]
    return _pack_values(np.transpose(values, (1, 3, 0, 2)), archive.domain)


def pack_quantiles(
    forecasts: pd.DataFrame, rounds: range, domain: Domain, levels: Sequence[float]
) -> PackedArray:
    """Pack `[signal, location, round, horizon, level]`."""
    return _pack_values(to_task_array(forecasts, [f"q{level}" for level in levels], rounds, domain), domain)


def pack_nowcasts(nowcasts: pd.DataFrame, rounds: range, domain: Domain) -> PackedArray:
    """Pack the newest week's nowcast `[signal, location, round]`."""
    return _pack_values(to_task_array(nowcasts, ["nowcast"], rounds, domain, ("age", [0]))[..., 0, 0], domain)


def pack_nowcast_errors(nowcasts: pd.DataFrame, domain: Domain) -> PackedArray:
    """Pack `[signal, 1 + location, age, ERROR_COLUMNS]`, with all locations together first."""
    shape = (len(domain.targets), 1 + len(domain.locations), CORRECTED_AGES, len(ERROR_COLUMNS))
    errors = np.full((shape[0] * shape[1], *shape[2:]), np.nan)
    totals = shape[1] * pd.Index(domain.target_names).get_indexer(nowcasts["signal"])
    offsets = 1 + pd.Index(domain.location_keys).get_indexer(nowcasts["location"])
    # `score_by_age` groups by `signal`, which here numbers the entries of the first two axes.
    for rows in (nowcasts.assign(signal=totals), nowcasts.assign(signal=totals + offsets)[offsets > 0]):
        scores = score_by_age(rows)
        errors[scores["signal"].to_numpy(int), scores["age"].to_numpy(int)] = scores[ERROR_COLUMNS]
    return pack_array(errors.reshape(shape))


def _pack_values(values: np.ndarray, domain: Domain) -> PackedArray:
    return pack_array((values.T * [target.display_scale for target in domain.targets]).T)
