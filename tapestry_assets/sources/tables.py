"""Parse a table's columns as names, locations, dates and numbers. Errors name the file and line."""

from collections.abc import Callable, Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import datetime
from functools import lru_cache, partial

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc
from epiweeks import Week

from tapestry_assets.csv_cells import unescape_cell
from tapestry_assets.sources import parsing
from tapestry_assets.sources.names import find_location_key, resolve_location_key, resolve_signal
from tapestry_assets.sources.parsing import MISSING, normalize_text
from tapestry_assets.store.manifest import LAST_YEAR
from tapestry_models.data.cdc import CDC
from tapestry_models.data.domain import Domain
from tapestry_models.errors import TapestryError


@dataclass(frozen=True)
class Table:
    name: str
    layout: str
    cells: pa.Table
    describe_row: Callable[[int], str] = lambda row: f"row {row + 1}"
    delimiter: str = ","
    load_extra_cells: Callable[[], pa.Table] = lambda: pa.table({})  # The columns outside the layout.
    convert_time: Callable[[datetime], datetime] = parsing.to_release_time
    domain: Domain = CDC
    headers: Mapping[str, str] = field(default_factory=dict)  # The file's name of each column.

    def __len__(self) -> int:
        return self.cells.num_rows

    def __contains__(self, column: str) -> bool:
        return column in self.cells.column_names

    def select_domain(self, domain: Domain) -> Table:
        """Return this table with the locations, signals, weekdays and time zone of `domain`."""
        return replace(
            self, domain=domain, convert_time=partial(parsing.to_release_time, zone=domain.timezone)
        )

    def build_row_error(self, row: int | np.integer, cause: str) -> TapestryError:
        return TapestryError(f"{self.name}, {self.describe_row(int(row))}: {cause}")

    def filter_rows(self, keep: np.ndarray) -> Table:
        """Return the rows selected by the mask `keep`, preserving their line numbers."""
        if keep.all():
            return self
        rows, describe_row = np.flatnonzero(keep), self.describe_row

        def load_extra_cells() -> pa.Table:
            cells = self.load_extra_cells()
            return cells.take(rows) if cells.num_columns else cells

        return replace(
            self,
            cells=self.cells.take(rows),
            describe_row=lambda row: describe_row(int(rows[row])),
            load_extra_cells=load_extra_cells,
        )

    def read_extra_columns(self) -> Table:
        """Return the same rows with the scalar columns that the layout does not name."""
        cells = self.load_extra_cells()
        scalar_columns = [column.name for column in cells.schema if not pa.types.is_nested(column.type)]
        return replace(self, cells=cells.select(scalar_columns))

    def drop_blank_rows(self) -> Table:
        is_blank = np.ones(len(self), bool)
        for column in self.cells.columns:
            if is_blank.any():
                is_blank &= pc.or_(pc.equal(column, ""), pc.utf8_is_space(column)).to_numpy()
        return self.filter_rows(~is_blank)

    def factorize_column(
        self, column: str, missing: Collection[str] = MISSING
    ) -> tuple[np.ndarray, list[str]]:
        """Return each row's code and the column's unique strings. A null or `missing` one becomes ""."""
        cells = self._get_scalar_column(column).combine_chunks()
        if pa.types.is_timestamp(cells.type):
            cells = cells.cast(pa.timestamp("us", cells.type.tz), safe=False)
        encoded = pc.dictionary_encode(cells, null_encoding="encode")
        texts = [unescape_cell(_format_cell(cell).strip()) for cell in encoded.dictionary.to_pylist()]
        return encoded.indices.to_numpy(), ["" if text.lower() in missing else text for text in texts]

    def factorize_names(self, columns: Sequence[str]) -> tuple[np.ndarray, list[tuple[str, ...]]]:
        """`factorize_column` for the combinations of `columns`. `NA` is a name; an absent column is ""."""
        codes = np.zeros(len(self), np.int64)
        combinations: list[tuple[str, ...]] = [()]
        for column in columns:
            column_codes, texts = self.factorize_column(column, missing=()) if column in self else (0, [""])
            codes, pairs = pd.factorize(codes * len(texts) + column_codes)
            combinations = [(*combinations[pair // len(texts)], texts[pair % len(texts)]) for pair in pairs]
        return codes, combinations

    def parse_unique_values[Value, Result](
        self, codes: np.ndarray, values: Iterable[Value], parse: Callable[[Value], Result]
    ) -> list[Result]:
        """Apply `parse` to factorized `values`. A `TapestryError` gets the line of the value's first row."""
        results: list[Result] = []
        try:
            results.extend(map(parse, values))
        except TapestryError as error:
            raise self.build_row_error(np.argmax(codes == len(results)), str(error)) from error
        return results

    def read_categories(
        self, column: str, parse: Callable[[str], str | None] = normalize_text, categories: Sequence[str] = ()
    ) -> pd.Categorical:
        """Apply `parse` to each unique string. It may raise `TapestryError`; the default lower-cases."""
        codes, texts = self.factorize_column(column)
        return build_categorical(codes, self.parse_unique_values(codes, texts, parse), categories)

    def read_signals(self, column: str, signals: Sequence[str]) -> pd.Categorical:
        return self.read_categories(column, partial(resolve_signal, signals), signals)

    def read_locations(self, column: str, strict: bool = True, national_name: str = "us") -> pd.Categorical:
        """Return location keys; NaN for ignored locations, and for unknown ones unless `strict`."""
        if not self.domain.is_cdc:
            codes, combinations = self.factorize_names([column, *self.domain.group_columns])
            parse = partial(resolve_location_key if strict else find_location_key, self.domain)
            keys = self.parse_unique_values(codes, combinations, parse)
            return build_categorical(codes, keys, self.domain.location_keys)

        def parse_cell(text: str) -> str | None:
            code = "US" if normalize_text(text) == national_name else parsing.parse_location(text)
            if code is None and strict and not parsing.is_ignored_location(text):
                raise parsing.build_unknown_location_error(text)
            return code

        return self.read_categories(column, parse_cell, self.domain.location_keys)

    def read_dates(self, column: str, optional: bool = False) -> np.ndarray:
        """Return dates as naive `datetime64[ns]`; NaT for an empty cell if `optional`."""
        codes, times = self._parse_times(column, optional, is_weekly=True)
        return np.array([time and time.date() for time in times], "datetime64[ns]")[codes]

    def read_mmwr_week_ends(self, year_column: str, week_column: str) -> np.ndarray:
        pairs = np.c_[self.read_numbers(year_column), self.read_numbers(week_column)]
        unique_pairs, first_rows, codes = np.unique(pairs, axis=0, return_index=True, return_inverse=True)
        week_ends = []
        for (year, week), row in zip(unique_pairs, first_rows, strict=True):
            try:
                if year % 1 or week % 1 or not parsing.FIRST_YEAR <= year <= LAST_YEAR:
                    raise ValueError
                week_ends.append(Week(int(year), int(week)).enddate())
            except ValueError:
                raise self.build_row_error(row, f"Invalid MMWR week {week:g} of year {year:g}.") from None
        return np.array(week_ends, "datetime64[ns]")[codes]

    def read_timestamps(
        self,
        column: str,
        optional: bool = False,
        parse: Callable[[datetime], datetime] | None = None,
    ) -> pd.DatetimeIndex:
        """Return release times in UTC. `parse` replaces `convert_time`, and may raise `TapestryError`."""
        codes, times = self._parse_times(column, optional, is_weekly=False)
        timestamps = self.parse_unique_values(
            codes, times, lambda time: time and (parse or self.convert_time)(time)
        )
        return pd.DatetimeIndex(timestamps, dtype="datetime64[ns, UTC]").take(codes)

    def read_numbers(self, column: str, missing: Iterable[str] = ()) -> np.ndarray:
        """Return floats; NaN for the strings in `parsing.MISSING` and the lower-case ones in `missing`."""
        cells = self._get_scalar_column(column)
        if pa.types.is_float32(cells.type):
            cells = cells.cast(pa.string())  # Keeps 0.1 from becoming 0.10000000149.
        if self.delimiter == "," and not pa.types.is_boolean(cells.type):
            # Fast paths: plain numbers, then plain numbers with the missing values that R and pandas write.
            with suppress(pa.ArrowInvalid, pa.ArrowNotImplementedError):
                return cells.cast(pa.float64()).to_numpy()
            with suppress(pa.ArrowException):
                is_missing = pc.is_in(cells, pa.array(["", "NA"]))
                return pc.if_else(is_missing, None, cells).cast(pa.float64()).to_numpy()
        text = pc.utf8_lower(pc.utf8_trim_whitespace(cells.cast(pa.string())))
        text = pc.replace_substring_regex(text, "[\u00a0\u202f]", " ")
        text = pc.if_else(pc.is_in(text, pa.array([*MISSING, *missing])), None, text)
        return self._parse_formatted_numbers(column, text)

    def _parse_formatted_numbers(self, column: str, text: pa.ChunkedArray) -> np.ndarray:
        """Parse with a decimal point or comma. If both fit, only a comma-delimited file is accepted."""
        candidates, invalid_indices = [], []
        for pattern, grouping in ((parsing.POINT_NUMBER, "[, '’]"), (parsing.COMMA_NUMBER, "[. '’]")):
            is_match = pc.match_substring_regex(text, pattern).fill_null(True).to_numpy()
            if is_match.all():
                normalized = pc.replace_substring(pc.replace_substring_regex(text, grouping, ""), ",", ".")
                candidates.append(normalized.cast(pa.float64()).to_numpy())
            else:
                invalid_indices.append(int(np.argmin(is_match)))
        if not candidates:
            row = max(invalid_indices)
            raise self.build_row_error(
                row,
                f"Invalid number {text[row].as_py()[:40]!r} in column {column}; "
                "expected one number format throughout, such as 1234.5.",
            )
        is_ambiguous = np.nan_to_num(candidates[0]) != np.nan_to_num(candidates[-1])
        if is_ambiguous.any() and self.delimiter != ",":
            row = int(np.argmax(is_ambiguous))
            choices = f"{candidates[0][row]:g} or {candidates[1][row]:g}"
            raise self.build_row_error(
                row,
                f"Ambiguous number {text[row].as_py()!r} in column {column}: could be {choices}. "
                "Save the file with a comma delimiter and a decimal point.",
            )
        return candidates[0]

    def _parse_times(
        self, column: str, optional: bool, is_weekly: bool
    ) -> tuple[np.ndarray, list[datetime | None]]:
        """Parse the column month-first or day-first. If both fit and `is_weekly`, the weekdays decide."""
        codes, texts = self.factorize_column(column)
        candidates = [
            [parsing.parse_time(text, first_field) for text in texts] for first_field in ("month", "day")
        ]
        invalid_indices = [
            [
                code
                for code, time in enumerate(candidate)
                if not parsing.is_in_year_range(time) and (texts[code] or not optional)
            ]
            for candidate in candidates
        ]
        if all(invalid_indices):
            code = max(invalid[0] for invalid in invalid_indices)
            cause = (
                f"Invalid date {texts[code][:40]!r} in column {column}; "
                "expected one date format throughout, such as YYYY-MM-DD."
            )
            raise self.build_row_error(np.argmax(codes == code), cause)
        candidates = [
            candidate for candidate, invalid in zip(candidates, invalid_indices, strict=True) if not invalid
        ]
        if is_weekly and candidates[0] != candidates[-1]:
            best_rank = max(map(self._rank_weekdays, candidates))
            candidates = [times for times in candidates if self._rank_weekdays(times) == best_rank]
        for code, (month_first, day_first) in enumerate(zip(candidates[0], candidates[-1], strict=True)):
            if month_first != day_first:
                cause = (
                    f"Ambiguous date {texts[code]!r} in column {column}: "
                    f"could be {month_first:%Y-%m-%d} or {day_first:%Y-%m-%d}; expected YYYY-MM-DD."
                )
                raise self.build_row_error(np.argmax(codes == code), cause)
        return codes, candidates[0]

    def _rank_weekdays(self, times: Sequence[datetime | None]) -> tuple[bool, bool]:
        """Whether `times` are the domain's week ends, and whether they are several dates on one weekday."""
        days = {time.date() for time in times if time}
        weekdays = {day.weekday() for day in days}
        return weekdays == {self.domain.get_week_end(0).weekday()}, len(weekdays) == 1 < len(days)

    def _get_scalar_column(self, column: str) -> pa.ChunkedArray:
        cells = self.cells[column]
        if pa.types.is_dictionary(cells.type):
            cells = cells.cast(cells.type.value_type)
        if pa.types.is_nested(cells.type):
            raise TapestryError(
                f"{self.name}: column {column} has nested type {cells.type}; expected scalars."
            )
        return cells.cast(pa.string()) if pa.types.is_null(cells.type) else cells


def build_categorical(
    codes: np.ndarray, names: Sequence[str | None], categories: Sequence[str] = ()
) -> pd.Categorical:
    """Return `names[codes]`, with NaN for None. `categories` defaults to the sorted names."""
    dtype = _get_category_dtype(tuple(categories or sorted({name for name in names if name is not None})))
    index_by_name: dict[str | None, int] = {name: index for index, name in enumerate(dtype.categories)}
    category_codes = np.array([index_by_name.get(name, -1) for name in names], np.int32)
    return pd.Categorical.from_codes(category_codes[codes], dtype=dtype, validate=False)


def _format_cell(cell: object) -> str:
    if isinstance(cell, float):  # A column of numeric codes becomes float if it has a missing value.
        return "" if np.isnan(cell) else str(cell).removesuffix(".0")
    return cell.decode(errors="replace") if isinstance(cell, bytes) else "" if cell is None else str(cell)


@lru_cache(maxsize=64)
def _get_category_dtype(names: tuple[str, ...]) -> pd.CategoricalDtype:
    return pd.CategoricalDtype(pd.Index(names, dtype=object))
