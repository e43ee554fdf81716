"""Read the visible sheets of an Excel or OpenDocument workbook as rows of text."""

from io import BytesIO

from python_calamine import (
    CalamineError,
    CalamineSheet,
    CalamineWorkbook,
    CellError,
    SheetTypeEnum,
    SheetVisibleEnum,
)

WORKBOOK_SUFFIXES = (".xlsx", ".xlsm", ".xlsb", ".xls", ".ods")


def read_sheets(content: bytes, suffix: str) -> dict[str, list[list[str]]]:
    """Return each sheet's rows from row 1, without its footnotes. Raises `ValueError` for a corrupt file."""
    has_merges = suffix != ".ods"  # The library cannot read merged cells in that format.
    try:
        with CalamineWorkbook.from_filelike(BytesIO(content)) as workbook:
            return {
                sheet.name: _drop_footnotes(
                    _read_rows(
                        workbook.get_sheet_by_name(sheet.name, load_merged_cells=has_merges), has_merges
                    )
                )
                for sheet in workbook.sheets_metadata
                if (sheet.typ, sheet.visible) == (SheetTypeEnum.WorkSheet, SheetVisibleEnum.Visible)
            }
    except CalamineError as error:
        raise ValueError(error) from error


def _read_rows(sheet: CalamineSheet, has_merges: bool) -> list[list[str]]:
    """A cell that is merged downwards, such as a county beside its weeks, is repeated in each row."""
    cells = sheet.to_python(skip_empty_area=False, preserve_errors=True)
    rows = [[_format_cell(cell) for cell in row] for row in cells]
    if has_merges:
        for (top, column), (bottom, _) in sheet.merged_cell_ranges:
            for row in rows[top + 1 : bottom + 1]:
                row[column : column + 1] = rows[top][column : column + 1]
    return rows


def _format_cell(cell: object) -> str:
    if isinstance(cell, CellError):
        return cell.value
    return str(cell).removesuffix(".0") if isinstance(cell, float) else str(cell)


def _drop_footnotes(rows: list[list[str]]) -> list[list[str]]:
    """Drop the last rows if they follow a blank row and have at most one cell each."""
    end = len(rows)
    for index in reversed(range(len(rows))):
        cell_count = sum(bool(cell.strip()) for cell in rows[index])
        if cell_count > 1:
            return rows[:end]
        if cell_count == 0:
            end = index
    return rows
