"""Conversion of submission rows from the internal columns to a hub's own."""

from collections.abc import Mapping
from datetime import date

import pandas as pd

from tapestry_models.data.domain import Domain
from tapestry_models.errors import TapestryError
from tapestry_models.hub.rules import OUTPUT_COLUMNS, AllowedValues, RoundRules

# `location` holds keys. `horizon` is "" for a target of the whole season.
ROW_COLUMNS = ["target", "horizon", "location", *OUTPUT_COLUMNS]


def to_hub_columns(rows: pd.DataFrame, domain: Domain, reference: date, rules: RoundRules) -> pd.DataFrame:
    """Return the task id columns of `rules`, then the `OUTPUT_COLUMNS` that the categorical `rows` have."""
    columns = {}
    for column in rules.task_id_columns:
        source, cells = _map_column(column, rows, domain, reference, rules)
        codes, categories = pd.factorize(rows[source].cat.categories.map(cells))
        columns[column] = pd.Categorical.from_codes(codes[rows[source].cat.codes], categories)
    outputs = {column: rows[column] for column in OUTPUT_COLUMNS if column in rows}
    return pd.DataFrame(columns | outputs, rows.index)


def _map_column(
    column: str, rows: pd.DataFrame, domain: Domain, reference: date, rules: RoundRules
) -> tuple[str, Mapping[str, str]]:
    """Return the internal column that determines the hub's `column`, and the cell for each of its values."""
    horizons, targets = rows["horizon"].cat.categories, rows["target"].cat.categories
    hub = domain.hubs[0]  # The hubs of one domain have the same columns.
    if column == hub.horizon_column:
        return "horizon", {horizon: horizon for horizon in horizons}
    if column == hub.date_column:
        return "horizon", {
            horizon: horizon and str(domain.get_target_end_date(reference, int(horizon)))
            for horizon in horizons
        }
    if column == hub.location_column:
        return "location", {location.key: location.code for location in domain.locations}
    if column in domain.group_columns:
        index = domain.group_columns.index(column)
        return "location", {location.key: location.groups[index] for location in domain.locations}
    return "target", {target: _get_constant_cell(column, target, reference, rules) for target in targets}


def _get_constant_cell(column: str, target: str, reference: date, rules: RoundRules) -> str:
    """Return the cell of `column` that all rows of `target` share."""
    if not (tasks := rules.list_target_tasks(target)):
        return target  # No model task accepts these rows.
    keys, values = tasks[0].get_target_keys(target) or {}, tasks[0].task_ids.get(column, AllowedValues())
    if column in keys:
        return keys[column]
    if column == rules.round_column or str(reference) in values.allowed:
        return str(reference)
    if len(choices := values.required or values.allowed) > 1:
        raise TapestryError(
            f"Cannot fill the hub's column {column!r} for the target {target!r}: it has {len(choices)} "
            "possible values, and is not a group column of the domain."
        )
    return choices[0]
