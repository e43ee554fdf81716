"""Small query results kept on disk until the store changes, for the queries that every command needs."""

import json
from collections.abc import Callable
from contextlib import suppress
from datetime import date
from functools import cache
from pathlib import Path
from typing import Any

from tapestry_assets.files import hash_file, hash_parts, write_atomically
from tapestry_assets.settings.home import Home, get_packaged_path
from tapestry_assets.store.queries import hash_store
from tapestry_assets.store.visibility import get_visibility_limit


def run_cached_query(home: Home, query: Callable[[Home], Any]) -> Any:
    """Return `query(home)`, which must be JSON and depend only on the store, its views and today's date."""
    if get_visibility_limit() or not home.store.exists():
        return query(home)
    path = home.assets / "queries" / f"{query.__name__}.json"
    key = hash_parts(hash_store(home), _hash_query_code(), date.today().isoformat())
    with suppress(FileNotFoundError, ValueError, KeyError, TypeError):
        return json.loads(path.read_bytes())[key]
    result = query(home)
    with suppress(OSError):  # A read-only home is queried each time.
        write_atomically(path, json.dumps({key: result}))
    return result


@cache
def _hash_query_code() -> str:
    paths = [*get_packaged_path("sql").glob("*.sql"), *Path(__file__).parent.glob("*.py")]
    return hash_parts(*map(hash_file, sorted(paths)))
