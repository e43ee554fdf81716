"""Distances between locations."""

from functools import cache

import numpy as np

from tapestry_models.places import PLACES

EARTH_RADIUS_KM = 6371.0


@cache
def compute_distances_km() -> np.ndarray:
    """Return great-circle distances `[location, location]`; NaN in the US row and column."""
    latitude, longitude = np.radians([(location.latitude, location.longitude) for location in PLACES]).T
    cosine_product = np.outer(np.cos(latitude), np.cos(latitude))
    haversine = np.sin((latitude[:, None] - latitude) / 2) ** 2
    haversine += cosine_product * np.sin((longitude[:, None] - longitude) / 2) ** 2
    return 2 * EARTH_RADIUS_KM * np.arcsin(np.sqrt(haversine))


def compute_positions_km(coordinates: np.ndarray) -> np.ndarray:
    """Return Cartesian positions `[location, 3]` from latitudes and longitudes `[location, 2]` in degrees."""
    latitude, longitude = np.radians(coordinates).T
    return EARTH_RADIUS_KM * np.column_stack(
        [np.cos(latitude) * np.cos(longitude), np.cos(latitude) * np.sin(longitude), np.sin(latitude)]
    )
