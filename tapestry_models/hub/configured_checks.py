"""The checks that a hub configures in `validations.yml`."""

from collections.abc import Iterator, Mapping
from dataclasses import dataclass, field
from datetime import timedelta
from typing import Annotated, Any, Literal, TypeVar

import numpy as np
import pandas as pd
from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, FiniteFloat, ValidationError

from tapestry_models.data.hubs import FLUSIGHT, LOCATIONS_FILE, Hub
from tapestry_models.hub.output_checks import Violation, build_row_violations, map_populations
from tapestry_models.hub.r_literals import RExpression
from tapestry_models.hub.season_rules import get_season_rules
from tapestry_models.notes import add_note

# R does not distinguish a scalar from a vector of length 1.
Item = TypeVar("Item")
Vector = Annotated[list[Item], BeforeValidator(lambda value: value if isinstance(value, list) else [value])]


class CheckArguments(BaseModel):
    """The `args` of one R function, under its own parameter names."""

    model_config = ConfigDict(extra="forbid")


class Bound(CheckArguments):
    targets: Vector[dict[Literal["target"], Vector[str]]] | None = None
    output_types: Vector[str] | None = ["quantile"]

    def compute_limits(self, populations: pd.Series) -> pd.Series:
        """Return the inclusive maximum for each of `populations`."""
        raise NotImplementedError

    def format_cause(self) -> str:
        """Return the end of a violation's message, as a format string over `limit` and `population`."""
        raise NotImplementedError

    def get_row_limits(self, rows: pd.DataFrame, populations: Mapping[str, float]) -> pd.Series:
        """Return each row's inclusive maximum, or NaN where this bound does not apply."""
        limits = self.compute_limits(map_populations(rows, populations))
        if self.targets is not None and "target" in rows:
            limits = limits.where(
                rows["target"].isin([name for key in self.targets for name in key.get("target", ())])
            )
        return (
            limits if self.output_types is None else limits.where(rows["output_type"].isin(self.output_types))
        )

    def find_violations(self, rows: pd.DataFrame, populations: Mapping[str, float]) -> Iterator[Violation]:
        rows = rows.assign(limit=self.get_row_limits(rows, populations))
        exceeding = rows[rows["_number"] > rows["limit"]]
        exceeding = exceeding.assign(population=map_populations(exceeding, populations))
        yield from build_row_violations(
            exceeding, "{output_type} {output_type_id} is {value}, " + self.format_cause()
        )


class ValueBound(Bound):
    max_value: FiniteFloat

    def compute_limits(self, populations: pd.Series) -> pd.Series:
        return pd.Series(self.max_value, populations.index, float)

    def format_cause(self) -> str:
        return "above the hub's plausibility bound of {limit:g}"


class PopulationBound(Bound):
    """Values are below the population."""

    output_types: Vector[str] | None = None
    popn_file_path: Annotated[str, Field(pattern=f"^{LOCATIONS_FILE}$")] = LOCATIONS_FILE
    popn_col: Literal["population"] = "population"
    location_col: Literal["location"] = "location"

    def compute_limits(self, populations: pd.Series) -> pd.Series:
        return np.nextafter(populations, 0)

    def format_cause(self) -> str:
        return "for a population of {population:.0f}"


class PopulationFractionBound(PopulationBound):
    output_types: Vector[str] | None = ["quantile"]
    popn_frac: FiniteFloat

    def compute_limits(self, populations: pd.Series) -> pd.Series:
        return self.popn_frac * populations

    def format_cause(self) -> str:
        percent = 100 * self.popn_frac
        return f"above the hub's plausibility bound of {{limit:.10g}} ({percent:g}% of the population)"


class DateDifference(CheckArguments):
    """`t1_colname` minus `t0_colname` is `timediff`, times `horizon_colname` if there is one."""

    t0_colname: str = "reference_date"
    t1_colname: str = "target_end_date"
    timediff: timedelta = timedelta(weeks=2)
    horizon_colname: str | None = None

    def find_violations(self, tasks: pd.DataFrame, offset_days: int = 0) -> Iterator[Violation]:
        """Yield the violations in `tasks`, whose differences must exceed the stated one by `offset_days`."""
        if absent := {self.t0_colname, self.t1_colname, self.horizon_colname} - {None, *tasks.columns}:
            add_note(f"A date check of validations.yml was not run: there is no column {absent.pop()!r}.")
            return
        start, end = (
            pd.to_datetime(tasks[name].astype(object), format="%Y-%m-%d", errors="coerce")
            for name in (self.t0_colname, self.t1_colname)
        )
        horizons = tasks[self.horizon_colname].astype(object) if self.horizon_colname else 1
        weeks = pd.to_numeric(horizons, errors="coerce") * (self.timediff / timedelta(weeks=1))
        tasks = tasks.assign(
            _weeks=weeks,
            _column=self.t1_colname,
            _cell=tasks[self.t1_colname],
            _origin=self.t0_colname.replace("_", " "),
        )
        cause = "{_column} {_cell} is not the {_origin} plus {_weeks:g} week(s)"
        yield from build_row_violations(
            tasks[((end - start).dt.days - 7 * weeks - offset_days).abs() > 0.5],
            cause + (f" and {offset_days} days" if offset_days else ""),
        )


class HorizonDifference(DateDifference):
    timediff: timedelta = timedelta(weeks=1)
    horizon_colname: str | None = "horizon"


class ModelLimit(CheckArguments):
    n_max: int = 2


CHECK_TYPES: dict[str, type[CheckArguments]] = {
    "cstm_check_tbl_value_max": ValueBound,
    "cstm_check_tbl_value_max_popn_frac": PopulationFractionBound,
    "opt_check_tbl_counts_lt_popn": PopulationBound,
    "opt_check_tbl_col_timediff": DateDifference,
    "opt_check_tbl_horizon_timediff": HorizonDifference,
    "opt_check_metadata_team_max_model_n": ModelLimit,
}


class CheckEntry(BaseModel):
    fn: str
    args: dict[str, Any] | None = None


# By `default` or round, then by hubValidations function, then by the check's name.
ValidationSections = dict[str, dict[str, dict[str, dict[str, Any]] | None] | None]


@dataclass(frozen=True)
class Validations:
    sections: ValidationSections = field(default_factory=dict)

    def parse_checks(self, reference: str = "default") -> list[CheckArguments]:
        """Return the default checks, overridden by round `reference`'s section. Note unsupported ones."""
        entries: dict[tuple[str, str], dict[str, Any]] = {}
        for section in ("default", reference):
            for stage, checks in (self.sections.get(section) or {}).items():
                for name, entry in (checks or {}).items():
                    entries[stage, name] = _merge_entries(entries.get((stage, name)), entry)
        parsed = []
        for (_, name), entry in entries.items():
            try:
                parsed.append(_parse_check(CheckEntry.model_validate(entry)))
            except ValueError as error:
                reason = _describe_error(error)
                add_note(f"Check {name} ({entry.get('fn')}) of validations.yml was not run: {reason}.")
        return parsed


def get_built_in_checks(hub: Hub, season: str) -> list[CheckArguments]:
    """Return the checks to apply when the hub's `validations.yml` is unavailable."""
    if hub != FLUSIGHT or not get_season_rules(season).has_value_bounds:
        return []
    return [
        ValueBound(targets=[{"target": [hub.targets[hub.ed_share]]}], max_value=0.25),
        PopulationFractionBound(targets=[{"target": [hub.targets[hub.admissions]]}], popn_frac=0.005),
    ]


def _merge_entries(base: Any, override: Any) -> Any:
    if isinstance(base, dict) and isinstance(override, dict):
        return base | {key: _merge_entries(base.get(key), value) for key, value in override.items()}
    return override


def _parse_check(entry: CheckEntry) -> CheckArguments:
    if entry.fn not in CHECK_TYPES:
        raise ValueError("Tapestry does not implement that R function")
    arguments = {
        name: value.parse_literal() if isinstance(value, RExpression) else value
        for name, value in (entry.args or {}).items()
    }
    return CHECK_TYPES[entry.fn].model_validate(arguments)


def _describe_error(error: ValueError) -> str:
    if not isinstance(error, ValidationError):
        return str(error)
    first_error = error.errors()[0]
    return f"unsupported argument {first_error['loc'][0]} ({first_error['msg']})"
