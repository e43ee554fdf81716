"""Select the scored tasks, and score forecasts on them."""

import numpy as np
import pandas as pd

from tapestry_models.data.archive import to_round_indices
from tapestry_models.data.cdc import CDC
from tapestry_models.data.domain import UNIT_MAXIMA, Domain
from tapestry_models.errors import TapestryError
from tapestry_models.scoring.wis import (
    WisComponents,
    compute_log_wis,
    compute_wis,
    compute_wis_components,
    is_covered,
)
from tapestry_models.signals import TASK_COLUMNS
from tapestry_models.weeks import get_season_weeks

INTERVALS = (50, 80, 90, 95)
SCORE_COLUMNS = (
    *("observed", "wis", *WisComponents._fields, "log_wis", "ensemble_wis", "ensemble_log_wis"),
    *(f"covered_{percent}" for percent in INTERVALS),
)
KEYS = list(TASK_COLUMNS)


def build_scored_tasks(
    ensemble: pd.DataFrame, truth: pd.DataFrame, season: str, domain: Domain = CDC
) -> pd.DataFrame:
    """Return the tasks of a season's rounds, with `observed`, `ensemble_wis` and `ensemble_log_wis`.

    A task needs valid ensemble quantiles and a true value. In `cdc` its origin and target are in the season.
    """
    weeks, rounds = get_season_weeks(season), to_round_indices(ensemble["reference_date"], domain)
    first, last = (
        (rounds - 1, rounds + ensemble["horizon"].to_numpy(int)) if domain.is_cdc else (rounds, rounds)
    )
    series = pd.MultiIndex.from_product([domain.target_names, domain.location_keys])
    is_scored = (
        (first >= weeks.start)
        & (last < weeks.stop)
        & pd.MultiIndex.from_frame(ensemble[["signal", "location"]]).isin(
            series[(domain.is_forecast & domain.is_scored).ravel()]
        )
        & ensemble["horizon"].isin(domain.horizons)
    )
    rows = join_observed(ensemble[is_scored & has_valid_quantiles(ensemble, domain)], truth, domain)
    rows = rows.sort_values(KEYS, ignore_index=True)
    return rows[[*KEYS, "observed"]].assign(
        ensemble_wis=compute_wis(get_quantiles(rows, domain), rows["observed"], domain.levels),
        ensemble_log_wis=_compute_count_log_wis(rows, domain),
    )


def score_tasks(
    forecasts: pd.DataFrame, tasks: pd.DataFrame, complete: bool = True, domain: Domain = CDC
) -> pd.DataFrame:
    """Return one row per task that was forecast. Log scores are for counts only, and NaN elsewhere."""
    quantile_table = _normalize_key_types(forecasts[[*KEYS, *domain.quantile_columns]])
    rows = tasks.merge(quantile_table, on=KEYS, how="left" if complete else "inner")
    quantiles, observed, levels = get_quantiles(rows, domain), rows["observed"].to_numpy(float), domain.levels
    _raise_if_any(rows[rows.duplicated(KEYS)], "more than one forecast")
    _raise_if_any(rows[~np.isfinite(quantiles).all(axis=1)], "no complete forecast")
    scores = rows[list(tasks.columns)].assign(
        wis=compute_wis(quantiles, observed, levels),
        log_wis=_compute_count_log_wis(rows, domain),
        **compute_wis_components(quantiles, observed, levels)._asdict(),
        **{f"covered_{percent}": is_covered(quantiles, observed, percent, levels) for percent in INTERVALS},
    )
    return scores[[*KEYS, *SCORE_COLUMNS]]


def join_observed(tasks: pd.DataFrame, truth: pd.DataFrame, domain: Domain = CDC) -> pd.DataFrame:
    """Return the rows whose target week has a true value, with that value as `observed`."""
    rows = _normalize_key_types(tasks)
    days = 7 * rows["horizon"] + domain.horizon_offset_days
    rows["week_end"] = rows["reference_date"] + pd.to_timedelta(days, unit="D")
    types = {"signal": object, "location": object, "week_end": "datetime64[ns]", "value": float}
    observed = truth[list(types)].astype(types).dropna().rename(columns={"value": "observed"})
    return rows.merge(observed, on=["signal", "location", "week_end"]).drop(columns="week_end")


def get_quantiles(forecasts: pd.DataFrame, domain: Domain = CDC) -> np.ndarray:
    return forecasts[list(domain.quantile_columns)].to_numpy(float)


def has_valid_quantiles(forecasts: pd.DataFrame, domain: Domain = CDC) -> np.ndarray:
    """Return whether each row's quantiles are finite, ordered and in the range of their unit."""
    quantiles = get_quantiles(forecasts, domain)
    maxima = {target.name: UNIT_MAXIMA[target.unit] for target in domain.targets}
    maximum = np.minimum(forecasts["signal"].map(maxima).to_numpy(float), np.finfo(float).max)
    is_ordered = (quantiles[:, 1:] >= quantiles[:, :-1]).all(axis=1)
    return is_ordered & (quantiles[:, 0] >= 0) & (quantiles[:, -1] <= maximum)


def _normalize_key_types(table: pd.DataFrame) -> pd.DataFrame:
    return table.astype(
        {"signal": object, "reference_date": "datetime64[ns]", "location": object, "horizon": int}
    )


def _compute_count_log_wis(rows: pd.DataFrame, domain: Domain) -> np.ndarray:
    is_count = rows["signal"].isin([target.name for target in domain.targets if target.is_count]).to_numpy()
    scores = np.full(len(rows), np.nan)
    scores[is_count] = compute_log_wis(
        get_quantiles(rows, domain)[is_count], rows["observed"].to_numpy(float)[is_count], domain.levels
    )
    return scores


def _raise_if_any(rows: pd.DataFrame, problem: str) -> None:
    if len(rows):
        signal, reference, location, horizon = rows[KEYS].iloc[0]
        raise TapestryError(
            f"There is {problem} for {len(rows)} task(s), such as {signal}, round {reference:%Y-%m-%d}, "
            f"location {location}, horizon {horizon}."
        )
