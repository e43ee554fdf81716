"""Refuse a table with a further column that may restrict its rows to a part of a location's population."""

import re
from collections.abc import Iterator, Sequence

import numpy as np
import pandas as pd

from tapestry_assets.sources.overrides import IngestOverrides
from tapestry_assets.sources.parsing import is_in_year_range, normalize_text, parse_location, parse_time
from tapestry_assets.sources.table_files import normalize_header
from tapestry_assets.sources.tables import Table

# Cell values that do not restrict a row. A row's signal already states its pathogen.
_TOTAL_VALUE = re.compile(
    r"|-|all([ _-](ages?|age groups|sexes|races))?|total|overall|both( sexes)?|statewide|0\+|0-130"
    r"|flu|influenza|covid(-19)?|rsv"
)
_NUMBER = re.compile(r"[+-]?[\d.,' ]*\d(e[+-]?\d+)?%?|x")  # FluView writes X for a missing number.
_FRACTION = re.compile(r"\d[.,]\d*[1-9]")

# These patterns match one word of a header.
_FREE_TEXT_WORD = re.compile(r"(foot)?notes?|comments?|remarks?|memo|description|citation|url|link")
_STRATUM_WORD = re.compile(
    r"ages?(group|grp|cat|category|band|range|class)?|sex|gender|race|ethnicity|strat(um|a|ification)"
    r"|(sub)?(group|type|population|region)|grp|cohort|category|demographics?|county|city|zip(code)?|hsa"
    r"|district|facility|hospital|site|setting|ward|payer|strain|variant|lineage|vaccinat(ed|ion)|severity"
)
_METADATA_WORD = re.compile(
    r"(data)?source|file(name)?|units?|(resp)?season|month|(epi|mmwr)?week|status|flag|quality|version"
    r"|provisional|preliminary|revised|checked|author|analyst|by|trends?|threshold|build(number)?|hhs"
)
_QUANTITY_WORD = re.compile(
    r"id|index|row|unnamed|column|year|population|pop|count|total|n|num(ber)?|denominator|rate|percent"
    r"|lower|upper|coverage|reporting"
)


def check_strata(table: Table, overrides: IngestOverrides, is_download: bool) -> None:
    """Raise for the first extra column that may be a stratum, unless `overrides` ignores it."""
    extra = table.read_extra_columns()
    for column in extra.cells.column_names:
        codes, texts = extra.factorize_column(column)
        restricting = _list_restricting_codes(texts)
        if not restricting or not _may_be_stratum(column, [texts[code] for code in restricting], is_download):
            continue
        if not _apply_ignore_option(overrides, column):
            row = np.argmax(np.isin(codes, restricting))
            raise table.build_row_error(
                row,
                f"column {column!r} has the value {texts[codes[row]][:40]!r} and may be a stratum, whose row "
                "would replace the location's total. Keep only the rows of totals, or pass "
                f"--ignore-column {column!r} if every row is one. Nothing from this file was stored.",
            )


def check_domain_strata(
    table: Table, overrides: IngestOverrides, ignored_columns: Sequence[str] = ()
) -> None:
    """`check_strata` outside `cdc`, for the columns that `ignored_columns` does not list."""
    ignored_keys = set(map(normalize_header, ignored_columns))
    for column, row, text in find_domain_strata(table):
        if normalize_header(column) not in ignored_keys and not _apply_ignore_option(overrides, column):
            raise table.build_row_error(
                row,
                f"column {column!r} has the value {text[:40]!r} and may be a stratum, whose row would "
                "replace the location's total. In the domain's YAML file, list it in `group_columns`, name "
                "it under `columns` if it is the location, or list it in `ignore_columns` if every row is "
                "a total.",
            )


def find_domain_strata(table: Table) -> Iterator[tuple[str, int, str]]:
    """Yield each extra column that is named like a stratum, with an example row and its text.

    A column that describes the locations, such as each county's district, is not one.
    """
    extra = table.read_extra_columns()
    for column in extra.cells.column_names:
        if not is_stratum_header(column):
            continue
        codes, texts = extra.factorize_column(column)
        restricting = _list_restricting_codes(texts)
        is_numeric = all(_NUMBER.fullmatch(normalize_text(texts[code])) for code in restricting)
        words = split_header(column)
        if not restricting or (is_numeric and (len(words) > 1 or words == ["population"])):
            continue  # Totals, or a measurement such as `hospital visits`.
        location_codes, locations = table.factorize_names(["location"])
        if len(texts) == 1 or len(pd.unique(location_codes * len(texts) + codes)) > len(locations):
            row = int(np.argmax(np.isin(codes, restricting)))
            yield column, row, texts[codes[row]]


def is_stratum_header(header: str) -> bool:
    words = split_header(header)
    return any(map(_STRATUM_WORD.fullmatch, words)) and not any(map(_FREE_TEXT_WORD.fullmatch, words))


def split_header(header: str) -> list[str]:
    """Return the lower-case words and numbers of `header`, which may be in camel case."""
    return re.findall(r"[^\W\d_]+|\d+", re.sub(r"(?<=[a-z])(?=[A-Z])", " ", header).lower())


def _list_restricting_codes(texts: Sequence[str]) -> list[int]:
    return [code for code, text in enumerate(texts) if not _TOTAL_VALUE.fullmatch(text.lower())]


def _apply_ignore_option(overrides: IngestOverrides, column: str) -> bool:
    names = [name for name in overrides.ignored_columns if normalize_header(name) == normalize_header(column)]
    return bool([name for name in names if overrides.apply_option(f"--ignore-column {name!r}")])


def _may_be_stratum(header: str, texts: Sequence[str], is_download: bool) -> bool:
    """A column is a possible stratum unless its header or its values show that it is something else."""
    words = split_header(header)

    def has_word(pattern: re.Pattern[str]) -> bool:
        return any(map(pattern.fullmatch, words))

    if has_word(_FREE_TEXT_WORD):
        return False
    if all(_NUMBER.fullmatch(normalize_text(text)) for text in texts):
        if is_download:  # CDC's tables have one count column per age group, such as `AGE 65`.
            return has_word(_STRATUM_WORD) and len(words) <= 2 and not any(map(str.isdecimal, words))
        if any(map(_FRACTION.search, texts)) or {"population", "hhs", "reporting"} & set(words):
            return False
        is_location_code = bool({"fips", "state", "location"} & set(words)) and all(
            map(parse_location, texts)
        )
        is_described = is_location_code or has_word(_QUANTITY_WORD) or has_word(_METADATA_WORD)
        return has_word(_STRATUM_WORD) or not is_described
    if all(map(parse_location, texts)):
        return False
    if has_word(_STRATUM_WORD) and "hhs" not in words:
        return True
    return not has_word(_METADATA_WORD) and not all(is_in_year_range(parse_time(text)) for text in texts)
