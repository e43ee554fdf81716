"""Arrays as the pages embed them. `unpackArray` in `page.js` is the decoder."""

import base64
import gzip
from typing import Any

import numpy as np

from tapestry_models.data.domain import Domain

FAN_LEVELS = (0.025, 0.1, 0.25, 0.5, 0.75, 0.9, 0.975)
DROPPED_BITS = 12  # Of a float32's 24. The others hold the three significant digits that pages show.

type PackedArray = dict[str, Any]


def select_fan_levels(domain: Domain) -> list[float]:
    """Return the domain's nearest level to each of `FAN_LEVELS`. A domain with few levels repeats some."""
    return [domain.levels[domain.find_nearest_level(level)] for level in FAN_LEVELS]


def pack_array(values: np.ndarray, round_below: float = 100) -> PackedArray:
    """Encode `values` as base64 of gzipped float32, ordered by byte plane, which compresses better.

    Values below `round_below` lose `DROPPED_BITS`, which leaves integers exact.
    """
    floats = np.ascontiguousarray(values, "<f4").ravel()
    bits = floats.view("<u4")
    rounded = (bits + (1 << DROPPED_BITS - 1)) >> DROPPED_BITS << DROPPED_BITS
    planes = np.where(np.abs(floats) < round_below, rounded, bits).view(np.uint8).reshape(-1, 4).T
    return {
        "shape": values.shape,
        "data": base64.b64encode(gzip.compress(planes.tobytes(), 3, mtime=0)).decode(),
    }
