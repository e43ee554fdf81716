from dataclasses import replace

import numpy as np
import pytest

from tapestry_models.data.domain import Location, Target
from tapestry_models.data.panel import Panel
from tapestry_models.forecasting.coherence import aggregate_children
from tests.small_domains import LAKES

LOCATIONS = (
    Location("state"),
    Location("region", parent="state", population=400),
    Location("a", parent="region", population=100),
    Location("b", parent="region", population=300),
    Location("c", parent="state", population=100),
)
NAN = np.nan


@pytest.mark.parametrize(
    ("unit", "reported", "expected"),
    [
        ("count", [6, 3, 1, 2, 3], [70, 30, 10, 20, 40]),
        ("count", [12, 3, 1, 2, 3], [140, 30, 10, 20, 40]),
        ("count", [4, 1, 1, NAN, 3], [50, 10, 10, 20, 40]),
        ("rate", [1, 1, 1, 1, 1], [22, 17.5, 10, 20, 40]),
    ],
    ids=["sums", "a parent with cases of its own", "a child with no data", "weighted means"],
)
def test_parents_aggregate_their_children_at_every_depth(unit, reported, expected):
    domain = replace(LAKES, locations=LOCATIONS, targets=(Target("visits", unit),))
    draws = np.tile(np.float32([-1, -1, 10, 20, 40]), (2, 1, 4, 1))
    aggregate_children(draws, Panel({"visits": np.float32([reported])}, 1, domain))
    np.testing.assert_allclose(draws, np.broadcast_to(expected, draws.shape), rtol=1e-6)
