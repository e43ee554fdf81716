"""Match a table's names with a domain's, despite the changes that typing and spreadsheets make."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Mapping, Sequence
from functools import lru_cache

from tapestry_assets.sources import parsing
from tapestry_models.data.domain import Domain, Location, format_location_key
from tapestry_models.errors import TapestryError, build_unknown_name_error

MAX_NAME_LENGTH = 200


def check_name(column: str, text: str) -> None:
    """Raise unless `text` can name a location or a group."""
    if not 0 < len(text) <= MAX_NAME_LENGTH or re.search(r"[\x00-\x1f\x7f]", text):
        raise TapestryError(
            f"Invalid {column} {text[:40]!r}; expected 1 to {MAX_NAME_LENGTH} characters on one line."
        )


def normalize_name(text: str) -> str:
    """Remove differences of letter case, whitespace and Unicode form."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())


def _strip_number_format(text: str) -> str:
    """`normalize_name`, without the leading zeros and the `.0` that a numeric cell loses or gains."""
    return re.sub(r"^0*(\d+)(\.0)?$", r"\1", normalize_name(text))


class NameIndex:
    """Finds the name that a text denotes. Closer spellings take precedence, and an ambiguous one fails."""

    def __init__(self, names: Iterable[str], aliases: Mapping[str, str] | None = None) -> None:
        """`aliases` maps a name to a second text that denotes it."""
        self.names = list(dict.fromkeys(names))
        self._matches: dict[tuple[int, str], list[str]] = defaultdict(list)
        for name in self.names:
            for spelling in self._list_spellings(name, (aliases or {}).get(name) or name):
                self._matches[spelling].append(name)

    def find_name(self, text: str) -> str | None:
        matches = next(filter(None, map(self._matches.get, self._list_spellings(text, text))), [])
        return matches[0] if len(matches) == 1 else None

    def resolve_name(self, kind: str, text: str, remedy: str = "") -> str:
        if (name := self.find_name(text)) is None:
            raise TapestryError(f"{build_unknown_name_error(kind, text[:40], self.names)}{remedy}")
        return name

    @staticmethod
    def _list_spellings(name: str, alias: str) -> Iterable[tuple[int, str]]:
        return enumerate((name, normalize_name(name), _strip_number_format(name), normalize_name(alias)))


def index_location_codes(locations: Iterable[Location]) -> NameIndex:
    names = {location.code: location.name for location in locations}
    return NameIndex(names, names)


@lru_cache(maxsize=8)
def _index_domain(domain: Domain) -> list[NameIndex]:
    """Return an index of the location codes, then one per group column."""
    groups = zip(*(location.groups for location in domain.locations), strict=True)
    return [index_location_codes(domain.locations), *map(NameIndex, groups)]


def resolve_location_code(domain: Domain, text: str) -> str:
    if not domain.is_cdc:
        return _index_domain(domain)[0].resolve_name("location", text)
    if (code := parsing.parse_location(text)) is None:
        raise parsing.build_unknown_location_error(text)
    return code


def find_location_key(domain: Domain, texts: Sequence[str]) -> str | None:
    """Return the key of the location whose code and groups are `texts`; None if the domain has none."""
    names = [index.find_name(text) for index, text in zip(_index_domain(domain), texts, strict=True)]
    code, *groups = (name or "" for name in names)
    key = format_location_key(code, tuple(groups))
    return key if key in domain.location_indices else None


def resolve_location_key(domain: Domain, texts: Sequence[str]) -> str:
    """`find_location_key`, with an error that names the unknown code or group."""
    if key := find_location_key(domain, texts):
        return key
    columns = ("location", *domain.group_columns)
    code, *groups = map(NameIndex.resolve_name, _index_domain(domain), columns, texts, strict=True)
    raise TapestryError(f"Location {code!r} has no group {', '.join(groups)!r} in domain {domain.name}.")


def resolve_signal(signals: Sequence[str], text: str) -> str:
    """Return the signal that `text` denotes. The error for an undeclared one says how to declare it."""
    remedy = (
        f" To declare a covariate, add `{text[:40]}: {{unit: index}}` to $TAPESTRY_HOME/signals.yaml for the "
        "domain cdc, or under `covariates` in the YAML file of any other domain."
    )
    return NameIndex(signals).resolve_name("signal", text, remedy if text else "")
