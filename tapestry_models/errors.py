"""User-facing errors, which are shown as a message without a traceback."""

from collections.abc import Iterable
from difflib import get_close_matches


class TapestryError(Exception):
    """An error that the user can fix. The message states the cause and the remedy."""


class LeakError(TapestryError):
    """A fit received a week or a release that its fold does not permit."""


def build_unknown_name_error(kind: str, name: str, valid: Iterable[str]) -> TapestryError:
    """Build the error for an unknown `name`, suggesting the closest match in `valid`."""
    names = list(valid)
    nearest = get_close_matches(name.lower(), names, n=1, cutoff=0.5)
    hint = f" Did you mean {nearest[0]!r}?" if nearest else ""
    choices = f" Choose from: {', '.join(names)}." if 0 < len(names) <= 25 else ""
    return TapestryError(f"Unknown {kind} {name!r}.{hint}{choices}")


def resolve_name(kind: str, name: str, valid: Iterable[str]) -> str:
    """Return the entry of `valid` that matches `name`, ignoring case and surrounding whitespace."""
    by_lowercase = {candidate.lower(): candidate for candidate in valid}
    if name.strip().lower() not in by_lowercase:
        raise build_unknown_name_error(kind, name, by_lowercase.values())
    return by_lowercase[name.strip().lower()]
