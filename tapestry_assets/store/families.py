"""The tables through which `sql/aggregates.sql` links a domain's locations to their parents."""

from collections import Counter
from functools import lru_cache

import pyarrow as pa

from tapestry_models.data.domain import Domain

_KEYS = dict.fromkeys(("signal", "location", "parent"), pa.string())
FAMILIES = pa.schema({**_KEYS, "height": pa.int64(), "weight": pa.int64(), "is_sum": pa.bool_()})
LINEAGE = pa.schema({**_KEYS, "child": pa.string()})


@lru_cache(maxsize=8)
def build_family_tables(domain: Domain) -> tuple[pa.Table, pa.Table]:
    """Return `families` and `lineage`, which are empty unless the domain aggregates children.

    `families` has a row per target and child, with its parent's height. `lineage` has a row per target,
    location and ancestor (`parent`), with the `child` of that ancestor that contains the location.
    """
    children = [location for location in domain.locations if location.parent and domain.sums_children]
    parents = {child.key: str(child.parent) for child in children}
    heights: Counter[str] = Counter()
    links = []
    for key in parents:
        child_key, height = key, 1
        while parent := parents.get(child_key):
            links.append((key, parent, child_key))
            heights[parent] = max(heights[parent], height)
            child_key, height = parent, height + 1
    families = [
        (
            target.name,
            child.key,
            child.parent,
            heights[parents[child.key]],
            1 if target.is_count else child.population and round(child.population),
            target.is_count,
        )
        for target in domain.targets
        for child in children
    ]
    lineage = [(signal, *link) for signal in domain.target_names for link in links]
    return _build_table(families, FAMILIES), _build_table(lineage, LINEAGE)


def _build_table(rows: list, schema: pa.Schema) -> pa.Table:
    return pa.table(list(zip(*rows, strict=True)), schema=schema) if rows else schema.empty_table()
