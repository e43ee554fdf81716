"""Network dimensions. Fits with equal `Shape` can train in one batch."""

from collections.abc import Sequence
from typing import NamedTuple

from tapestry_models.places import LOCATIONS, SCORED
from tapestry_models.recipes.network import Architecture
from tapestry_models.signals import PATHOGENS, TARGETS, get_pathogen

WIDTH = 64
NOISE_DIMENSIONS = 16
LOCATION_COUNT = len(LOCATIONS[SCORED])
FUTURE = (1, 2, 3, 4)  # Weeks after the origin: the hubs' horizons 0 to 3.
RECENT = (-3, -2, -1, 0)


class Shape(NamedTuple):
    """An architecture with its covariate names replaced by the number of covariate series."""

    architecture: Architecture
    covariate_count: int

    @classmethod
    def from_architecture(cls, architecture: Architecture, covariates: Sequence[str]) -> Shape:
        overrides = {} if covariates else {"covariate_encoder": "summary"}
        return cls(architecture.model_copy(update={"covariates": (), **overrides}), len(covariates))

    @property
    def components(self) -> list[list[int]]:
        """The target indices of each independently fitted network."""
        if self.architecture.grouping == "target":
            return [[index] for index in range(len(TARGETS))]
        return [
            [index for index, target in enumerate(TARGETS) if get_pathogen(target) == pathogen]
            for pathogen in PATHOGENS
        ]

    @property
    def history_count(self) -> int:
        """The number of series whose weekly values the context encoder reads."""
        appended = self.architecture.covariate_encoder in ("raw", "smooth")
        return len(TARGETS) + self.covariate_count * appended
