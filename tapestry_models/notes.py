"""Warnings attached to a result, such as a fallback to the baseline for a target without history."""

from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_collected: ContextVar[list[str] | None] = ContextVar("notes", default=None)


def add_note(text: str) -> None:
    """Attach `text` to the result being built. Duplicates are dropped, so `text` should not include dates."""
    notes = _collected.get()
    if notes is not None and text not in notes:
        notes.append(text)


@contextmanager
def collect_notes() -> Iterator[list[str]]:
    """Yield a list that receives every `add_note` call within the context."""
    notes: list[str] = []
    token = _collected.set(notes)
    try:
        yield notes
    finally:
        _collected.reset(token)
