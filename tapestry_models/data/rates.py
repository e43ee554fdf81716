"""Targets as rates: admissions per 100,000 people, and percent of ED visits."""

import numpy as np

from tapestry_models.places import POPULATIONS
from tapestry_models.signals import ADMISSIONS

POPULATION_100K = np.array(POPULATIONS, np.float32) / 1e5
ED_VISITS_PER_PERCENT = POPULATION_100K * 7  # There are about 700 ED visits a week per 100,000 people.


def get_native_units(target: str) -> np.ndarray:
    """Return the counts or share `[location]` per unit of rate."""
    return POPULATION_100K if target in ADMISSIONS else np.full(len(POPULATION_100K), 0.01, np.float32)
