"""Parse locations, dates and numbers in the formats that people and spreadsheets write."""

import re
from contextlib import suppress
from datetime import UTC, datetime, time, timedelta, timezone, tzinfo
from functools import lru_cache

from dateutil import parser

from tapestry_assets.store.manifest import LAST_YEAR
from tapestry_models.errors import TapestryError, build_unknown_name_error
from tapestry_models.places import PLACES
from tapestry_models.weeks import EASTERN

FIRST_YEAR = 1970
MISSING = ("", "na", "n/a", "#n/a", "nan", "null", "none")

LOCATION_CODES = {
    alias.lower(): place.code
    for place in PLACES
    for alias in (place.code, place.code.lstrip("0"), place.abbreviation, place.name)
} | {"usa": "US", "national": "US", "washington dc": "11", "washington, dc": "11"}

# Locations that CDC reports and the hubs do not forecast.
_IGNORED_LOCATIONS = re.compile(
    r"(hhs ?)?region ?\d+|as|gu|mp|vi|60|66|69|78|american samoa|guam|new york city"
    r"|(u\.?s\.? )?virgin islands|(commonwealth of the )?northern mariana islands"
)

# Numbers with an optional thousands separator, and a decimal point or a decimal comma.
POINT_NUMBER = r"^[+-]?((\d+|[1-9]\d{0,2}([, '’]\d{3})+)(\.\d*)?|\.\d+)(e[+-]?\d+)?$"
COMMA_NUMBER = r"^[+-]?((\d+|[1-9]\d{0,2}([. '’]\d{3})+)(,\d*)?|,\d+)(e[+-]?\d+)?$"

_ISO_DATE = re.compile(r"\d{4}-\d\d-\d\d($|[ T]\d\d:\d\d)")
_COMPACT_DATE = re.compile(r"^(\d{4})(\d\d)(\d\d)(?!\d)")
_TIME_OF_DAY = re.compile(r"\d(:\d\d| ?[ap]\.?m\b)", re.IGNORECASE)
_POSIX_ZONE = re.compile(r"(UTC|GMT|Z)[+-]")  # dateutil reads UTC-5 as five hours ahead of UTC.


def normalize_text(text: object) -> str:
    """Convert to lower case and collapse whitespace."""
    return " ".join(str(text).lower().split())


@lru_cache(maxsize=1 << 10)
def parse_location(text: str) -> str | None:
    """Return the location code, such as `06` for `6`, `6.0`, `CA` or `California`; None if unknown."""
    return LOCATION_CODES.get(normalize_text(text).removesuffix(".0"))


def build_unknown_location_error(text: str) -> TapestryError:
    return build_unknown_name_error("location", text[:40], [place.name for place in PLACES])


def is_ignored_location(text: str) -> bool:
    return bool(_IGNORED_LOCATIONS.fullmatch(normalize_text(text).removesuffix(".0")))


@lru_cache(maxsize=1 << 14)
def parse_time(text: str, first_field: str = "month") -> datetime | None:
    """Parse a date with optional time and zone. `first_field` ("month" or "day") resolves `01/02/2026`."""
    text = _COMPACT_DATE.sub(r"\1-\2-\3", normalize_text(text).upper())
    try:
        if _ISO_DATE.match(text):
            with suppress(ValueError):
                return datetime.fromisoformat(text)  # Fast path; dateutil is much slower.
        day_first = first_field == "day" and not text[:4].isdecimal()
        parsed = parser.parse(text, default=datetime.min, dayfirst=day_first, tzinfos=_resolve_zone)
    except ValueError, ArithmeticError:
        return None
    return parsed if _matches_text(parsed, text, day_first) else None


def parse_time_argument(text: str, allow_time: bool = True) -> datetime:
    """Parse a command-line date, rejecting one whose month and day order is ambiguous."""
    candidates = {
        timestamp
        for first_field in ("month", "day")
        if (timestamp := parse_time(text, first_field)) and is_in_year_range(timestamp)
    }
    if len(candidates) != 1 or (not allow_time and _TIME_OF_DAY.search(text)):
        raise TapestryError(
            f"Invalid or ambiguous date {text!r}; expected YYYY-MM-DD, from {FIRST_YEAR} to {LAST_YEAR}."
        )
    return candidates.pop()


def is_in_year_range(timestamp: datetime | None) -> bool:
    return timestamp is not None and FIRST_YEAR <= timestamp.year <= LAST_YEAR


def to_release_time(timestamp: datetime, zone: tzinfo = EASTERN) -> datetime:
    """Convert to UTC. A date without a time means noon, and a time without a zone is in `zone`."""
    if timestamp.tzinfo is not None:
        return timestamp.astimezone(UTC)
    if timestamp.time() == time():
        timestamp = timestamp.replace(hour=12)
    # A time within a daylight saving transition is ambiguous; use the later instant.
    return max(timestamp.replace(tzinfo=zone, fold=fold).astimezone(UTC) for fold in (0, 1))


def _resolve_zone(name: str | None, offset_s: int | None) -> timezone | None:
    """dateutil's `tzinfos`. Without it, a name such as `CST` is ignored or depends on the machine's zone."""
    if offset_s is None and name is not None:
        raise ValueError(f"Unknown time zone {name!r}.")
    return None if offset_s is None else timezone(timedelta(seconds=offset_s))


def _matches_text(parsed: datetime, text: str, day_first: bool) -> bool:
    """Whether `text` states every field of `parsed` in the expected order. dateutil guesses otherwise."""
    numbers = tuple(map(int, re.findall(r"\d+", text)))
    month = () if f"{parsed:%b}".upper() in text else (parsed.month,)
    month_and_day = (parsed.day, *month) if day_first else (*month, parsed.day)
    orders = [
        (parsed.year, *month, parsed.day),
        *((*month_and_day, year) for year in (parsed.year, parsed.year % 100)),
    ]
    field_count = len(orders[0])
    has_valid_time = len(numbers) == field_count or _TIME_OF_DAY.search(text) is not None
    return numbers[:field_count] in orders and has_valid_time and not _POSIX_ZONE.search(text)
