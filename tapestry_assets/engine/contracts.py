"""The schema that each stored table must satisfy, as dagster-pandas types."""

from functools import lru_cache

import dagster as dg
import pandas as pd
from dagster_pandas import PandasColumn, create_dagster_pandas_dataframe_type
from dagster_pandas.constraints import ColumnDTypeFnConstraint

from tapestry_assets.engine.artifacts import Artifact
from tapestry_models.data.domain import Domain


def _define_contract(name: str, description: str, columns: list[PandasColumn]) -> dg.DagsterType:
    frame_type = create_dagster_pandas_dataframe_type(name, description, columns)

    def check_table(context: dg.TypeCheckContext, artifact: Artifact) -> dg.TypeCheck | bool:
        return artifact.manifest.row_count == 0 or frame_type.type_check(context, artifact.read_table())

    return dg.DagsterType(check_table, name=name, description=frame_type.description)


def _define_timestamp_column(name: str) -> PandasColumn:
    return PandasColumn(name, [ColumnDTypeFnConstraint(pd.api.types.is_datetime64_any_dtype)])


def _define_category_column(name: str, values: tuple[str, ...]) -> PandasColumn:
    types = {"object", "category", "string"}
    return PandasColumn.categorical_column(name, set(values), of_types=types, non_nullable=True)


def _define_nonnegative_column(name: str) -> PandasColumn:
    return PandasColumn.numeric_column(name, min_value=0, non_nullable=True)


@lru_cache(maxsize=16)
def get_contract(name: str, domain: Domain) -> dg.DagsterType:
    """Return the contract `Vintages`, `Tasks`, `Forecasts` or `Scores` of a domain."""
    location = _define_category_column("location", domain.location_keys)
    task_columns = [
        _define_category_column("signal", domain.target_names),
        _define_timestamp_column("reference_date"),
        location,
        PandasColumn.integer_column("horizon", domain.horizons[0], domain.horizons[-1]),
    ]
    description, columns = {
        "Vintages": (
            "One row per signal, location, week and round at whose deadline the known value had changed.",
            [
                PandasColumn.exists("signal", non_nullable=True),
                location,
                *map(_define_timestamp_column, ("week_end", "round", "released")),
                PandasColumn.float_column("value", ignore_missing_vals=True),
            ],
        ),
        "Tasks": (
            "One row per task that is scored.",
            [*task_columns, _define_nonnegative_column("observed")],
        ),
        "Forecasts": (
            f"One row of {len(domain.levels)} quantiles per task.",
            [*task_columns, *map(_define_nonnegative_column, domain.quantile_columns)],
        ),
        "Scores": (
            "One row per scored task.",
            [*task_columns, *map(_define_nonnegative_column, ("wis", "ensemble_wis"))],
        ),
    }[name]
    return _define_contract(name if domain.is_cdc else f"{name} of {domain.name}", description, columns)
