"""Guess which columns of a user's table hold its week, release time, location, groups and values."""

import re
from dataclasses import dataclass, field

import numpy as np
import pandas as pd

from tapestry_assets.sources.parsing import parse_time
from tapestry_assets.sources.strata import is_stratum_header, split_header
from tapestry_assets.sources.table_files import normalize_header
from tapestry_assets.sources.tables import Table
from tapestry_models.errors import TapestryError

# Texts that stand for a suppressed or absent number.
_SUPPRESSED = re.compile(r"[<≤]=? ?\d+|\*+|-+|–|\.|suppressed|censored|missing|unknown", re.IGNORECASE)
_NUMBER = re.compile(r"[+-]?[\d.,' ’\u00a0\u202f]*\d(e[+-]?\d+)?", re.IGNORECASE)

# These patterns match one word of a header.
_LOCATION_WORD = re.compile(
    r"location|county|parish|borough|district|municipality|city|town|zip(code)?|zcta|fips|geoid|geography|geo"
    r"|jurisdiction|region|province|state|country|area|site|facility|hospital|clinic|hsa"
)
_SIGNAL_WORD = re.compile(
    r"signal|target|disease|pathogen|virus|syndrome|condition|indicator|measure|metric|outcome"
)
_CODE_WORD = re.compile(r"id|code|number|no")
_NON_VALUE_WORD = re.compile(
    r"\d+|id|record|index|row|number|no|unnamed|mmwr|epi|iso|(mmwr|epi)?(year|week)|month|season|pop(ulation)?"
    r"|lat(itude)?|lon(g|gitude)?"
)
_START_WORD = re.compile(r"start(ing)?|begin(ning)?|commencing|of")
_END_WORD = re.compile(r"end(ing|ed)?|weekending(date)?")
_RELEASE_WORD = re.compile(
    r"released?|published|publication|issued?|as|asof|vintage|version|extract(ed)?|updated"
)


@dataclass
class ColumnRoles:
    headers: dict[str, str] = field(default_factory=dict)  # The table's header of each standard column.
    groups: list[str] = field(default_factory=list)
    values: dict[str, np.ndarray] = field(default_factory=dict)  # By header.
    missing_values: list[str] = field(default_factory=list)
    unused: list[str] = field(default_factory=list)


def guess_column_roles(table: Table) -> ColumnRoles:
    """`table` has every column of its file, under its own header."""
    texts = {header: table.factorize_column(header)[1] for header in table.cells.column_names}
    dates = {
        header: days for header in texts if (days := _read_dates(table, header, texts[header])) is not None
    }
    roles = ColumnRoles(_choose_date_columns(table, dates))
    others = [header for header in texts if header not in dates and header not in roles.headers.values()]
    numeric = [header for header in others if _is_numeric(texts[header])]
    # A header such as `hospital admissions` names a measurement, and `hospital id` a location.
    candidates = [header for header in others if header not in numeric or _is_key_header(header)]
    if locations := [header for header in candidates if _has_word(header, _LOCATION_WORD)]:
        roles.headers["location"] = max(
            locations, key=lambda header: (normalize_header(header) == "location", len(texts[header]))
        )
    values = [
        header
        for header in numeric
        if header not in candidates and not all(map(_NON_VALUE_WORD.fullmatch, split_header(header)))
    ]
    values = [header for header in values if normalize_header(header) == "value"] or values
    if not values:
        raise TapestryError(
            f"{table.name} has no column of numbers to forecast. Found: {', '.join(texts)[:400]}."
        )
    suppressed = (text for header in values for text in texts[header] if _SUPPRESSED.fullmatch(text))
    roles.missing_values = sorted(set(suppressed))
    roles.values = {
        header: table.read_numbers(header, map(str.lower, roles.missing_values)) for header in values
    }
    signals = [header for header in candidates if _has_word(header, _SIGNAL_WORD)]
    if signals and len(values) == 1:
        roles.headers |= {"signal": signals[0], "value": values[0]}
    roles.groups = _choose_key_columns(table, roles.headers, candidates)
    if roles.groups and "location" not in roles.headers and not is_stratum_header(roles.groups[0]):
        roles.headers["location"] = roles.groups.pop(0)
    used = {*roles.headers.values(), *roles.groups, *roles.values}
    roles.unused = [header for header in texts if header not in used]
    return roles


def _has_word(header: str, pattern: re.Pattern[str]) -> bool:
    return any(map(pattern.fullmatch, split_header(header)))


def _is_numeric(texts: list[str]) -> bool:
    """A majority suffices, so that a mistyped number is reported and its column is not overlooked."""
    cells = [text for text in texts if text and not _SUPPRESSED.fullmatch(text)]
    return 2 * sum(bool(_NUMBER.fullmatch(text)) for text in cells) > len(cells)


def _is_key_header(header: str) -> bool:
    words = [word for word in split_header(header) if not _CODE_WORD.fullmatch(word)]
    return words not in ([], ["population"]) and all(
        _LOCATION_WORD.fullmatch(word) or is_stratum_header(word) for word in words
    )


def _read_dates(table: Table, header: str, texts: list[str]) -> pd.DatetimeIndex | None:
    """Return None unless the column holds dates. Raises if they are invalid in a column that must be used."""
    first = next(filter(None, texts), "")
    if (
        parse_time(first)
        or parse_time(first, "day")
        or normalize_header(header).removesuffix("date") in ("weekend", "weekending")
    ):
        try:
            return pd.DatetimeIndex(table.read_dates(header, optional=True))
        except TapestryError:
            if "week" in header.lower() or _has_word(header, _RELEASE_WORD):
                raise
    return None


def _choose_date_columns(table: Table, dates: dict[str, pd.DatetimeIndex]) -> dict[str, str]:
    """Return the headers of the week, and of the release time if there is one."""
    weekly = [
        header
        for header, days in dates.items()
        if not _has_word(header, _RELEASE_WORD) and days.weekday.value_counts(normalize=True).max() > 0.9
    ]
    headers = {}
    if weekly:
        week = min(
            weekly,
            key=lambda header: (
                not _has_word(header, _END_WORD),
                "week" not in header.lower(),
                dates[header].min(),
            ),
        )
        is_start = _has_word(week, _START_WORD) and not _has_word(week, _END_WORD)
        headers["week_start" if is_start else "week_end"] = week
    else:
        names = {normalize_header(header): header for header in table.cells.column_names}
        for unit in ("year", "week"):
            if header := next(filter(None, map(names.get, (f"mmwr{unit}", f"epi{unit}", unit))), None):
                headers[f"mmwr_{unit}"] = header
        if len(headers) < 2:
            raise TapestryError(
                f"{table.name} has no column of dates that fall on one weekday, and no MMWR year and week. "
                "Tapestry forecasts weekly series: sum daily rows by week, and add a column week_end."
            )
    named = [header for header in dates if _has_word(header, _RELEASE_WORD)]
    later = [
        header
        for header in dates
        if weekly
        and header != week
        and "week" not in header.lower()
        and not (dates[header] < dates[week]).any()
    ]
    if releases := named or later:
        headers["released"] = releases[0]
    return headers


def _choose_key_columns(table: Table, headers: dict[str, str], candidates: list[str]) -> list[str]:
    """Return the strata that vary within a location, then the `candidates` that tell rows apart."""
    groups: list[str] = []

    def count_combinations(*columns: str) -> int:
        return len(table.factorize_names([*columns, *groups])[1])

    keys = [header for column, header in headers.items() if column != "value"]
    locations = [headers["location"]] if "location" in headers else []
    for header in sorted(candidates, key=lambda header: not is_stratum_header(header)):
        known = locations if is_stratum_header(header) else keys
        if header not in keys and count_combinations(*known, header) > count_combinations(*known):
            groups.append(header)
    return groups
