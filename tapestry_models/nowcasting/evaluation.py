"""Evaluation of nowcasts and raw reports against final values."""

from collections.abc import Iterable

import numpy as np
import pandas as pd

from tapestry_models.data.archive import Archive
from tapestry_models.data.views import build_view
from tapestry_models.nowcasting.distribution import Nowcast
from tapestry_models.nowcasting.interface import NowcastFunction
from tapestry_models.nowcasting.revisions import CORRECTED_AGES
from tapestry_models.nowcasting.triangles import build_triangle
from tapestry_models.scoring.wis import compute_wis, is_covered

VALUE_COLUMNS = ["reported", "nowcast", "final"]
SCORE_COLUMNS = ["wis", "covered_90"]


def nowcast_table(nowcast: NowcastFunction, archive: Archive, rounds: Iterable[int]) -> pd.DataFrame:
    """Return one row per signal, round, scored location and age 0-3 that has a nowcast.

    `reported` is NaN where the nowcast filled a gap. `nowcast` is the median of a distribution. The WIS of
    a point estimate is its absolute error, and its `covered_90` is NaN.
    """
    rounds, domain = list(rounds), archive.domain
    targets, locations = domain.target_names, np.array(domain.location_keys, object)
    final, columns = archive.panel(max(rounds, default=1)), VALUE_COLUMNS + SCORE_COLUMNS
    values = np.empty((len(rounds), len(targets), CORRECTED_AGES, len(locations), len(columns)))
    for row, round_ in zip(values, rounds, strict=True):
        view = build_view(archive, round_, "realtime")
        settled = final.histories(targets, np.array([view.origin]), CORRECTED_AGES)[0]
        estimate = nowcast(view)
        if isinstance(estimate, Nowcast):
            median, quantiles = estimate.median, estimate.quantiles
            scores = compute_wis(quantiles, settled), is_covered(quantiles, settled, 90)
        else:
            median, scores = estimate, (np.abs(estimate - settled), np.full(settled.shape, np.nan))
        reported = np.array([build_triangle(view, target, 1.0)[-1, :CORRECTED_AGES] for target in targets])
        row[:] = np.stack([reported, median, settled, *scores], axis=-1)
    axes = [
        pd.to_datetime([domain.get_reference_date(round_) for round_ in rounds]),
        targets,
        range(CORRECTED_AGES),
    ]
    index = pd.MultiIndex.from_product(
        [*axes, locations[domain.is_scored]], names=["reference_date", "signal", "age", "location"]
    )
    table = pd.DataFrame(
        values[..., domain.is_scored, :].reshape(-1, len(columns)), index, columns
    ).reset_index()
    keys = ["signal", "reference_date", "location", "age"]
    return table.loc[table["nowcast"].notna(), keys + columns].reset_index(drop=True)


def score_by_age(table: pd.DataFrame) -> pd.DataFrame:
    """Return summed absolute error / summed final value per signal and age, over rows with all three values.

    `wis` is scaled the same way. The relative scores divide by the reports' error; below 1 is an improvement.
    """
    rows = table.dropna(subset=VALUE_COLUMNS)
    errors = rows[["reported", "nowcast"]].sub(rows["final"], axis=0).abs().add_suffix("_error")
    groups = errors.join(rows[["final", *SCORE_COLUMNS]]).groupby([rows["signal"], rows["age"]])
    totals = groups.sum()
    final, reference = (totals[name].where(totals[name] > 0) for name in ("final", "reported_error"))
    scores = {
        "cells": groups.size(),
        "reported_error": totals["reported_error"] / final,
        "nowcast_error": totals["nowcast_error"] / final,
        "relative_error": totals["nowcast_error"] / reference,
        "wis": totals["wis"] / final,
        "relative_wis": totals["wis"] / reference,
        "coverage_90": groups["covered_90"].mean(),
    }
    return pd.DataFrame(scores).reset_index()
