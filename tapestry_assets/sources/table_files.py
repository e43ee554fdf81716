"""Read the columns of a `TableLayout` from a CSV, Parquet, Arrow, Excel or JSON file, unparsed."""

import csv
import json
import re
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import lru_cache
from io import StringIO
from itertools import islice, product
from pathlib import Path

import pyarrow as pa
import pyarrow.csv as arrow_csv
import pyarrow.parquet as pq

from tapestry_assets.sources.tables import Table
from tapestry_assets.sources.workbooks import WORKBOOK_SUFFIXES, read_sheets
from tapestry_models.errors import TapestryError

MAX_BYTES = 1_000_000_000
MAX_JSON_BYTES = 200_000_000
MAX_WORKBOOK_BYTES = 100_000_000
MAX_ROWS = 15_000_000
MAX_HEADER_LINE = 30  # The header must be among a file's first rows.
HEADER_SEARCH_BYTES = 1 << 16
DELIMITERS = ",;\t|"


@dataclass(frozen=True, eq=False)
class TableLayout:
    """The columns of a table format, each mapped to its header aliases.

    The `name` of a user file's layout is stored in the manifest, so it must not change.
    """

    name: str
    required: Mapping[str, Sequence[str]]
    one_of: Mapping[str, Sequence[str]] = field(default_factory=dict)  # At least one is required.
    optional: Mapping[str, Sequence[str]] = field(default_factory=dict)
    renamed: Mapping[str, str] = field(default_factory=dict)  # Headers that take precedence over aliases.

    def find_columns(self, header: Sequence[str]) -> dict[str, list[int]]:
        """Map each column to its indices in `header`, ignoring case, spaces and punctuation."""
        keys = [normalize_header(name) for name in header]
        aliases = {**self.required, **self.one_of, **self.optional}
        candidates = [(column, name) for column, name in self.renamed.items() if column in aliases]
        candidates += [(column, name) for column in aliases for name in (column, *aliases[column])]
        column_indices: dict[str, list[int]] = {}
        for column, name in candidates:
            if column not in column_indices and (key := normalize_header(name)) in keys and key:
                column_indices[column] = [index for index, header_key in enumerate(keys) if header_key == key]
                keys = ["" if header_key == key else header_key for header_key in keys]
        return column_indices

    def matches_header(self, header: Sequence[str]) -> bool:
        column_indices = (
            self.find_columns(header).keys() if "\0" not in "".join(header) else set()
        )  # NUL means UTF-16.
        return column_indices >= self.required.keys() and (
            not self.one_of or bool(column_indices & self.one_of.keys())
        )

    def describe_columns(self) -> str:
        names = [
            self.renamed.get(column) or " or ".join([column, *aliases])
            for column, aliases in self.required.items()
        ]
        choices = ", ".join(self.renamed.get(column, column) for column in self.one_of)
        return ", ".join(names) + (f" and any of {choices}" if choices else "")


def read_table(path: Path, *layouts: TableLayout) -> Table:
    """Read `path` with the first of `layouts` that matches its header, or with none, every named column."""
    check_size(str(path), path.stat().st_size)
    return parse_table(str(path), path.read_bytes(), *layouts)


def check_size(name: str, size: int, limit: int = MAX_BYTES) -> None:
    if size > limit:
        raise TapestryError(f"{name} is {size / 1e6:,.0f} MB; the limit is {limit / 1e6:,.0f} MB. Split it.")


def parse_table(name: str, content: bytes, *layouts: TableLayout) -> Table:
    """Parse a file's `content` as `read_table` does. The suffix of `name` selects the format."""
    parsers = {
        ".parquet": _parse_parquet,
        ".pq": _parse_parquet,
        ".arrow": _parse_arrow,
        ".json": _parse_json,
    }
    parse = (parsers | dict.fromkeys(WORKBOOK_SUFFIXES, _parse_workbook)).get(
        Path(name).suffix.lower(), _parse_csv
    )
    try:
        return parse(name, content, layouts)
    except (pa.ArrowException, OSError, ValueError, RecursionError, csv.Error) as error:
        raise TapestryError(f"{name} cannot be read: {error}") from error


def build_table_from_records(name: str, records: object, *layouts: TableLayout) -> Table:
    """Build a table from JSON objects, which may omit their empty fields."""
    if not isinstance(records, list) or not all(isinstance(record, dict) for record in records):
        raise TapestryError(f"{name} is not a JSON list of rows.")
    header = list(dict.fromkeys(key for record in records for key in record))
    layout, _, column_indices = _match_layout(name, [header], layouts)

    def read_cells(indices: Mapping[str, int]) -> pa.Table:
        values = {
            column: [record.get(header[index]) for record in records] for column, index in indices.items()
        }
        texts = {
            column: [None if cell is None else str(cell) for cell in cells]
            for column, cells in values.items()
        }
        return pa.table(texts, pa.schema(dict.fromkeys(texts, pa.string())))

    return _build_table(name, layout, header, column_indices, read_cells)


def _parse_json(name: str, content: bytes, layouts: Sequence[TableLayout]) -> Table:
    check_size(name, len(content), MAX_JSON_BYTES)
    return build_table_from_records(name, json.loads(content), *layouts)


def _parse_parquet(name: str, content: bytes, layouts: Sequence[TableLayout]) -> Table:
    file = pq.ParquetFile(pa.BufferReader(content))
    _check_row_count(name, file.metadata.num_rows)
    header = file.schema_arrow.names
    layout, _, column_indices = _match_layout(name, [header], layouts)

    def read_cells(indices: Mapping[str, int]) -> pa.Table:
        cells = file.read([header[index] for index in indices.values()], use_threads=False)
        return pa.table({column: cells[header[index]] for column, index in indices.items()})

    return _build_table(name, layout, header, column_indices, read_cells)


def _parse_arrow(name: str, content: bytes, layouts: Sequence[TableLayout]) -> Table:
    cells = pa.ipc.open_file(content).read_all()
    _check_row_count(name, len(cells))
    layout, _, column_indices = _match_layout(name, [cells.column_names], layouts)

    def read_cells(indices: Mapping[str, int]) -> pa.Table:
        return cells.select(list(indices.values())).rename_columns(list(indices))

    return _build_table(name, layout, cells.column_names, column_indices, read_cells)


def _parse_workbook(name: str, content: bytes, layouts: Sequence[TableLayout]) -> Table:
    """Concatenate the sheets that match a layout. Others, such as a sheet of notes, are ignored."""
    check_size(name, len(content), MAX_WORKBOOK_BYTES)
    sheets = read_sheets(content, Path(name).suffix.lower())
    headers = [row for rows in sheets.values() for row in rows[:MAX_HEADER_LINE]]
    layout, first_index, column_indices = _match_layout(name, headers, layouts)
    header = headers[first_index]
    records: list[list[str]] = []
    origins: list[tuple[str, int]] = []
    for sheet, rows in sheets.items():
        if not any(map(layout.matches_header, rows[:MAX_HEADER_LINE])):
            continue
        _, header_index, _ = _match_layout(name, rows[:MAX_HEADER_LINE], [layout])
        keys, first_keys = _list_column_keys(rows[header_index]), _list_column_keys(header)
        if differing := {key for key, _ in keys.keys() ^ first_keys.keys() if key}:
            raise TapestryError(
                f"{name}: sheet {sheet!r} differs from an earlier sheet in column {min(differing)!r}. "
                "Give every sheet of data the same columns, or hide the sheets that should not be read."
            )
        for index, row in enumerate(rows[header_index + 1 :], header_index + 2):
            records.append([row[keys[key]] if key in keys else "" for key in first_keys])
            origins.append((sheet, index))

    def read_cells(indices: Mapping[str, int]) -> pa.Table:
        return pa.table(
            {
                column: pa.array([row[index] for row in records], pa.string())
                for column, index in indices.items()
            }
        )

    table = _build_table(name, layout, header, column_indices, read_cells)
    return replace(
        table, describe_row=lambda row: "sheet {!r}, row {}".format(*origins[row])
    ).drop_blank_rows()


def _list_column_keys(header: Sequence[str]) -> dict[tuple[str, int], int]:
    """Map each column's normalized name and number of earlier namesakes to its index."""
    names = list(map(normalize_header, header))
    return {(name, names[:index].count(name)): index for index, name in enumerate(names)}


def _parse_csv(name: str, content: bytes, layouts: Sequence[TableLayout]) -> Table:
    """Parse CSV. The header is the first line that matches a layout, and determines the delimiter."""
    if len(content) > MAX_ROWS:
        _check_row_count(name, content.count(b"\n") - MAX_HEADER_LINE)
    lines = content[:HEADER_SEARCH_BYTES].removeprefix(b"\xef\xbb\xbf").splitlines()[:MAX_HEADER_LINE]
    texts = [line.decode(errors="replace") for line in lines]
    headers = []
    for text, delimiter in product(texts, DELIMITERS):
        headers.append(next(csv.reader([text], delimiter=delimiter, skipinitialspace=True)))
        if any(layout.matches_header(headers[-1]) for layout in layouts):
            break
    layout, header_index, column_indices = _match_layout(name, headers, layouts)
    skipped_line_count, delimiter = (
        header_index // len(DELIMITERS) + 1,
        DELIMITERS[header_index % len(DELIMITERS)],
    )
    column_count = len(headers[header_index])

    def describe_line(row: int, ragged: bool = False) -> str:
        text = StringIO(content.decode(errors="replace"), newline="")
        reader = csv.reader(islice(text, skipped_line_count, None), delimiter=delimiter)
        records = (
            cells
            for cells in reader
            if (len(cells) == column_count) != ragged and (not ragged or "".join(cells).strip())
        )
        next(islice(records, row, None), None)
        return f"line {skipped_line_count + reader.line_num}"

    invalid_field_counts = []

    def handle_invalid_row(row: arrow_csv.InvalidRow) -> str:
        if row.text.strip(f'{delimiter} \t"'):
            invalid_field_counts.append(row.actual_columns)
        return "error" if invalid_field_counts else "skip"

    def read_cells(indices: Mapping[str, int]) -> pa.Table:
        # Extra columns are read as bytes, so that a note in another encoding does not fail the file.
        cell_type = pa.string() if indices == column_indices else pa.binary()
        included_columns = [str(index) for index in indices.values()]
        try:
            cells = arrow_csv.read_csv(
                pa.BufferReader(content if len(lines) > skipped_line_count else content + b"\n\n"),
                arrow_csv.ReadOptions(
                    use_threads=False,
                    skip_rows=skipped_line_count,
                    column_names=[str(index) for index in range(column_count)],
                ),
                arrow_csv.ParseOptions(
                    delimiter=delimiter, newlines_in_values=True, invalid_row_handler=handle_invalid_row
                ),
                arrow_csv.ConvertOptions(
                    include_columns=included_columns, column_types=dict.fromkeys(included_columns, cell_type)
                ),
            )
        except pa.ArrowInvalid as error:
            if not invalid_field_counts:
                raise
            cause = f"the row has {invalid_field_counts[0]} fields and the header has {column_count}"
            raise TapestryError(f"{name}, {describe_line(0, ragged=True)}: {cause}.") from error
        return cells.rename_columns(list(indices))

    table = _build_table(name, layout, headers[header_index], column_indices, read_cells)
    return replace(table, describe_row=describe_line, delimiter=delimiter).drop_blank_rows()


def _build_table(
    name: str,
    layout: TableLayout,
    header: Sequence[str],
    column_indices: Mapping[str, int],
    read_cells: Callable[[Mapping[str, int]], pa.Table],
) -> Table:
    """Read the layout's columns now, and the others on demand. An unnamed or repeated one is numbered."""

    def load_extra_cells() -> pa.Table:
        extra_indices: dict[str, int] = {}
        for index, text in enumerate(map(str.strip, header)):
            if index not in column_indices.values():
                is_unique = text and text not in extra_indices
                extra_indices[text if is_unique else f"{text or 'column'} {index + 1}"] = index
        return read_cells(extra_indices) if extra_indices else pa.table({})

    headers = {column: header[index] for column, index in column_indices.items()}
    return Table(
        name, layout.name, read_cells(column_indices), load_extra_cells=load_extra_cells, headers=headers
    )


def _match_layout(
    name: str, headers: Sequence[Sequence[str]], layouts: Sequence[TableLayout]
) -> tuple[TableLayout, int, dict[str, int]]:
    """Return the first matching layout, the index of its header, and the index of each column."""
    layouts = layouts or [_infer_layout(headers)]
    for header_index, header in enumerate(headers):
        for layout in (candidate for candidate in layouts if candidate.matches_header(header)):
            column_indices = layout.find_columns(header)
            if duplicates := [column for column, indices in column_indices.items() if len(indices) > 1]:
                raise TapestryError(f"{name} has more than one column {duplicates[0]!r}.")
            return layout, header_index, {column: indices[0] for column, indices in column_indices.items()}
    if not any(headers):
        raise TapestryError(f"{name} is empty.")
    pairs = [(layout, header) for header in headers for layout in layouts]
    layout, header = max(pairs, key=lambda pair: len(pair[0].find_columns(pair[1])))
    if not "".join(header).isprintable():
        raise TapestryError(
            f"{name} has an unsupported format or encoding; expected UTF-8 CSV, Parquet or Excel."
        )
    header_text = ", ".join(header[:12]) + (", ..." if len(header) > 12 else "")
    raise TapestryError(
        f"{name} lacks the columns of {layout.name}. "
        f"Expected: {layout.describe_columns()}. Found: {header_text[:400]}."
    )


def _infer_layout(headers: Sequence[Sequence[str]]) -> TableLayout:
    """Return the layout of the first row that is as wide as the fullest row, and nearly as full."""
    names = [[cell.strip() for cell in header if normalize_header(cell)] for header in headers]
    fullest = max(range(len(headers)), key=lambda index: len(names[index]), default=0)
    candidates = (
        row_names
        for header, row_names in zip(headers, names, strict=True)
        if len(header) == len(headers[fullest]) and len(row_names) >= max(len(names[fullest]) - 1, 2)
    )
    return TableLayout("a weekly table", dict.fromkeys(next(candidates, ("week_end", "value")), ()))


def _check_row_count(name: str, row_count: int) -> None:
    if row_count > MAX_ROWS:
        raise TapestryError(f"{name} has over {MAX_ROWS:,} rows, the limit. Split it.")


@lru_cache(maxsize=1 << 10)
def normalize_header(header: str) -> str:
    return re.sub(r"[\W_]+", "", header.lower())
