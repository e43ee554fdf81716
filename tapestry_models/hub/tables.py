"""Submission tables. Every cell is the string that will be written."""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import pandas as pd
from pandas.api.types import union_categoricals

from tapestry_models.data.domain import Domain
from tapestry_models.data.hubs import FLUSIGHT, PEAK_SIZE, PEAK_WEEK, RATE_CHANGE, Hub
from tapestry_models.forecasting.rounds import compute_quantiles
from tapestry_models.hub.configured_checks import Bound, CheckArguments
from tapestry_models.hub.extra_targets import (
    CATEGORIES,
    compute_peak_sizes,
    compute_peak_week_probabilities,
    get_default_peak_weeks,
)
from tapestry_models.hub.hub_columns import ROW_COLUMNS, to_hub_columns
from tapestry_models.hub.output_checks import number_groups
from tapestry_models.hub.round_forecast import FLU, RoundForecast
from tapestry_models.hub.rules import OutputRules, RoundRules
from tapestry_models.hub.season_rules import get_season_rules
from tapestry_models.hub.validation import COUNT_TARGETS
from tapestry_models.notes import add_note
from tapestry_models.weeks import get_season, get_season_weeks, week_date


class _Block(NamedTuple):
    """The values of one target and output type."""

    target: str
    output_type: str
    values: np.ndarray  # [horizon, location, id]
    horizons: Sequence[int | str]
    ids: Sequence[object]
    location_mask: np.ndarray


def build_submission_rows(hub: Hub, forecast: RoundForecast, rules: RoundRules) -> pd.DataFrame:
    """Return the `ROW_COLUMNS` of what `rules` accept. All but `value` are categorical.

    Samples are included if the hub requires them or is one of CDC's, and other optional types never are.
    """
    blocks = [block for signal in hub.targets for block in _build_weekly_blocks(hub, signal, forecast, rules)]
    blocks.sort(key=lambda block: block.output_type != "quantile")
    if hub == FLUSIGHT:
        blocks += _build_extra_blocks(forecast, rules)
    parts = [
        _expand_block(block, tasks, forecast.domain, rules)
        for block in blocks
        if len(tasks := _list_accepted_tasks(block, hub, forecast, rules))
    ]
    if not parts:
        return pd.DataFrame(columns=ROW_COLUMNS, dtype="category")
    columns = {column: union_categoricals([part[column] for part in parts]) for column in ROW_COLUMNS[:-1]}
    rows = pd.DataFrame(columns | {"value": np.concatenate([part["value"] for part in parts])})
    return rows if forecast.domain.is_cdc else _number_samples(rows, forecast, rules)


def clip_to_bounds(
    table: pd.DataFrame, checks: Sequence[CheckArguments], populations: Mapping[str, float]
) -> pd.DataFrame:
    """Clip the values of `table` to each `Bound` in `checks`. Counts stay integers."""
    for bound in (check for check in checks if isinstance(check, Bound)):
        limits = bound.get_row_limits(table, populations)
        exceeding = table["value"].astype(float) > limits
        limits = limits.mask(table["target"].isin(COUNT_TARGETS), np.floor(limits))[exceeding]
        table = table.assign(value=table["value"].mask(exceeding, limits.astype(str).str.removesuffix(".0")))
        for target, count in table.loc[exceeding, "target"].astype(object).value_counts().items():
            add_note(f"{count:,} value(s) of {target} were clipped to the hub's plausibility bound.")
    return table


def _build_weekly_blocks(
    hub: Hub, signal: str, forecast: RoundForecast, rules: RoundRules
) -> Iterator[_Block]:
    domain, target = forecast.domain, hub.targets[signal]
    index = domain.target_names.index(signal)
    quantiles = np.sort(forecast.quantiles[index])
    if hub == FLUSIGHT and domain.targets[index].is_count:  # Its README asks for whole numbers.
        quantiles = np.floor(quantiles + 0.5)
    draws = None if forecast.trajectories is None else np.moveaxis(forecast.trajectories[:, index], 0, -1)

    def build_block(output_type: str, values: np.ndarray, ids: Sequence[object] = ("",)) -> _Block:
        return _Block(target, output_type, values, forecast.horizons, ids, forecast.is_submitted[index])

    def is_required(output_type: str) -> bool:
        return bool((output := rules.get_output_rules(target, output_type)) and output.is_required)

    output = rules.get_output_rules(target, "quantile")
    yield build_block("quantile", *_select_levels(quantiles, draws, domain.levels, output))
    if is_required("median"):
        yield build_block("median", quantiles[..., [domain.levels.index(0.5)]])
    if draws is None:
        return
    if is_required("mean"):
        yield build_block("mean", draws.mean(axis=-1, keepdims=True, dtype=float))
    output = rules.get_output_rules(target, "sample")
    if output and output.sampling and (output.is_required or _expects_samples(hub, signal, forecast)):
        values = draws[..., : output.sampling.min_samples_per_task]
        # A large float32 prints as 1e+06.
        values = values.astype(float) if domain.targets[index].is_count else values
        yield build_block("sample", values, range(1, values.shape[-1] + 1))


def _select_levels(
    quantiles: np.ndarray, draws: np.ndarray | None, levels: Sequence[float], output: OutputRules | None
) -> tuple[np.ndarray, list[float]]:
    """Return the quantiles at the domain's levels that the hub lists, and at any other that it requires."""
    by_level = {
        level: quantiles[..., index]
        for index, level in enumerate(levels)
        if output is None or str(level) in output.ids.allowed
    }
    if output and draws is not None:
        missing = [level for level in map(float, output.ids.required) if level not in by_level]
        by_level |= {level: np.quantile(draws, level, axis=-1) for level in missing}
    by_level = by_level or {0.5: quantiles[..., levels.index(0.5)]}
    return np.sort(np.stack(list(by_level.values()), axis=-1)), sorted(by_level)


def _expects_samples(hub: Hub, signal: str, forecast: RoundForecast) -> bool:
    if hub == FLUSIGHT and signal == hub.ed_share:
        # tasks.json listed them in 2025-26, when the README excluded them.
        return get_season_rules(get_season(forecast.reference_date)).accepts_ed_samples
    return hub.samples > 0


def _build_extra_blocks(forecast: RoundForecast, rules: RoundRules) -> Iterator[_Block]:
    if forecast.rate_change is None or forecast.flu_season is None or not forecast.is_submitted[FLU].any():
        return

    def get_mask(target: str) -> np.ndarray:
        return forecast.is_submitted[FLU] & ~forecast.extra_exclusions.get(target, np.False_)

    domain, season = forecast.domain, get_season(forecast.reference_date)
    yield _Block(RATE_CHANGE, "pmf", forecast.rate_change, domain.horizons, CATEGORIES, get_mask(RATE_CHANGE))
    season_dates = [str(week_date(week)) for week in get_season_weeks(season)]
    output = rules.get_output_rules(PEAK_WEEK, "pmf")
    listed = [week_end for week_end in season_dates if output and week_end in output.ids.allowed]
    window = listed or [str(week_date(week)) for week in get_default_peak_weeks(season)]
    trajectories = forecast.flu_season[:, np.isin(season_dates, window)]
    flu_domain = replace(domain, targets=(domain.targets[FLU],))
    (sizes,) = compute_quantiles(compute_peak_sizes(trajectories)[:, None, None], flu_domain)
    yield _Block(PEAK_SIZE, "quantile", sizes, [""], domain.levels, get_mask(PEAK_SIZE))
    if not listed:
        add_note(f"FluSight's tasks.json lists no peak weeks of {season}, so the peak week is left out.")
        return
    probabilities = compute_peak_week_probabilities(trajectories)[None]
    yield _Block(PEAK_WEEK, "pmf", probabilities, [""], listed, get_mask(PEAK_WEEK))


def _list_accepted_tasks(block: _Block, hub: Hub, forecast: RoundForecast, rules: RoundRules) -> pd.DataFrame:
    """Return the block's tasks that the hub lists, by location and then horizon."""
    domain, horizons = forecast.domain, list(map(str, block.horizons))
    has_forecast = ~np.isnan(block.values).all(axis=-1)  # A replayed model may lack tasks in a backtest.
    locations, horizon_indices = np.nonzero(block.location_mask[:, None] & has_forecast.T)
    tasks = pd.DataFrame(
        {
            "target": pd.Categorical.from_codes(np.zeros_like(locations), [block.target]),
            "horizon": pd.Categorical.from_codes(horizon_indices, horizons),
            "location": pd.Categorical.from_codes(locations, domain.location_keys),
            "output_type": pd.Categorical.from_codes(np.zeros_like(locations), [block.output_type]),
        }
    )
    cells, is_accepted = (
        to_hub_columns(tasks, domain, forecast.reference_date, rules),
        np.zeros(len(tasks), bool),
    )
    for task in rules.list_target_tasks(block.target):
        is_accepted |= task.match_rows(cells, rules.task_id_columns)
    # Only CDC's hubs are expected to accept the newest input week.
    is_expected = domain.is_cdc | (tasks["horizon"] != str(domain.horizons[0] - 1))
    if rejected_count := (is_expected & ~is_accepted).sum() * len(block.ids):
        add_note(
            f"The {hub.name} hub's tasks.json does not accept {rejected_count:,} of the "
            f"{is_expected.sum() * len(block.ids):,} {block.output_type} rows of {block.target}; "
            "they are left out."
        )
    return tasks[is_accepted]


def _expand_block(block: _Block, tasks: pd.DataFrame, domain: Domain, rules: RoundRules) -> pd.DataFrame:
    """Return a row for each of `tasks` and each id of `block`."""
    locations = tasks["location"].cat.codes.to_numpy(int)
    values = block.values[tasks["horizon"].cat.codes, locations].ravel()
    output = rules.get_output_rules(block.target, block.output_type)
    if output and output.value.type == "integer":
        values = np.floor(np.add(values, 0.5, dtype=float))
    codes, distinct_values = pd.factorize(values, use_na_sentinel=False)
    texts = np.array([text.removesuffix(".0") for text in distinct_values.astype(str).tolist()], object)
    ids, id_codes = list(map(str, block.ids)), np.tile(np.arange(len(block.ids)), len(tasks))
    if block.output_type == "sample" and domain.is_cdc:
        id_codes += np.repeat(locations, len(ids)) * len(ids)
        suffix = "hosp" if block.target in COUNT_TARGETS else "ed"
        ids = [f"{key}-{suffix}-{number}" for key in domain.location_keys for number in ids]
    return tasks.iloc[np.repeat(np.arange(len(tasks)), len(block.ids))].assign(
        output_type_id=pd.Categorical.from_codes(id_codes, ids), value=texts[codes]
    )


def _number_samples(rows: pd.DataFrame, forecast: RoundForecast, rules: RoundRules) -> pd.DataFrame:
    """Give the samples of each model task and compound task their own integer ids."""
    is_pending = (rows["output_type"] == "sample").to_numpy()
    if not is_pending.any():
        return rows
    cells = to_hub_columns(rows, forecast.domain, forecast.reference_date, rules)
    ids, id_count = rows["output_type_id"].to_numpy(object), 0
    for task in rules.model_tasks:
        is_matched = is_pending & task.match_rows(cells, rules.task_id_columns)
        if is_matched.any() and (sampling := task.output_type["sample"].sampling):
            numbers = ids[is_matched].astype(int)
            compounds = number_groups(cells[is_matched], rules.list_compound_columns(sampling))
            numbers += id_count + compounds * numbers.max()
            ids[is_matched], id_count = numbers.astype(str), numbers.max()
            is_pending &= ~is_matched
    return rows.assign(output_type_id=pd.Categorical(ids))
