"""CSV output whose text cells a spreadsheet cannot run as formulas, and the inverse for readers."""

import re
from typing import Any

import pandas as pd

# Text that starts a formula. Leading apostrophes are included, so that escaping is reversible.
_FORMULA = re.compile(r"'*[=+\-@\t\r]")
_NUMBER = re.compile(r"[+-](\d+\.?\d*(e[+-]?\d+)?|inf)")


def escape_cell[Cell](cell: Cell) -> Cell | str:
    """Prefix an apostrophe to text that a spreadsheet would evaluate. Signed numbers are unchanged."""
    is_formula = isinstance(cell, str) and _FORMULA.match(cell) and not _NUMBER.fullmatch(cell)
    return f"'{cell}" if is_formula else cell


def unescape_cell(text: str) -> str:
    """Invert `escape_cell`."""
    return text[1:] if text.startswith("'") and _FORMULA.match(text) else text


def format_csv(frame: pd.DataFrame, **options: Any) -> str:
    """Return `frame.to_csv(**options)` without the index, with its header and text cells escaped."""
    escaped = frame.copy(deep=False)
    for column in frame.select_dtypes(["object", "string", "category"]):
        changes = {cell: escape_cell(cell) for cell in frame[column].dropna().unique()}
        if changes := {cell: text for cell, text in changes.items() if text != cell}:
            escaped[column] = frame[column].astype(object).replace(changes)
    return escaped.rename(columns=escape_cell).to_csv(index=False, lineterminator="\n", **options)
