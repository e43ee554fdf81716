"""Settings of the B2 network and its training."""

from typing import Literal

from pydantic import Field, field_validator

from tapestry_models.recipes.config import FrozenConfig
from tapestry_models.recipes.reporting import Treatment
from tapestry_models.signals import COVARIATE_GROUPS

Spatial = Literal["none", "neighbors", "distance", "gravity", "pooled", "broadcast", "gated", "attention"]
CovariateGroup = Literal["inpatient", "outpatient", "wastewater", "kinsa", "ilinet", "lab", "flusurv"]


class Architecture(FrozenConfig):
    """The defaults are C1."""

    grouping: Literal["pathogen", "target"] = "pathogen"
    encoder: Literal["mlp", "convolution"] = "mlp"
    spatial: Spatial = "distance"
    covariates: tuple[CovariateGroup, ...] = ()
    covariate_encoder: Literal["summary", "raw", "smooth", "shared"] = "summary"
    signal_features: Literal["none", "multiscale", "smooth_multiscale"] = "none"
    coordinates: bool = False

    @field_validator("covariates")
    @classmethod
    def _sort_covariates(cls, groups: tuple[str, ...]) -> tuple[str, ...]:
        return tuple(group for group in COVARIATE_GROUPS if group in groups)

    @property
    def covariate_signals(self) -> tuple[str, ...]:
        return tuple(signal for group in self.covariates for signal in COVARIATE_GROUPS[group])


class Sampling(FrozenConfig):
    """How an episode's loss is sampled. All settings give the same expected loss."""

    members: int = Field(ge=2, le=256)
    cells: int | None = Field(
        ge=1,
        le=1024,
        description="Cells drawn per episode, each with its own noise. None: all cells, sharing their noise.",
    )


class Fitting(FrozenConfig):
    training: Sampling = Sampling(members=2, cells=32)
    validation: Sampling = Sampling(members=4, cells=64)
    averaging: float = Field(
        0.99, ge=0, lt=1, description="The decay per step of a running mean of the weights."
    )
    epochs: int = Field(300, ge=1)
    patience: int = Field(30, ge=1)
    masking: float = Field(0.0, ge=0, le=1)


# The setting used in the study.
PLAIN = Fitting(
    training=Sampling(members=128, cells=None), validation=Sampling(members=256, cells=None), averaging=0
)


class Network(FrozenConfig):
    kind: Literal["network"] = "network"
    architecture: Architecture = Architecture()
    fitting: Fitting = Fitting()
    treatment: Treatment = Treatment()
    reconstruction: float = Field(0.0, ge=0, description="Loss weight of the four newest weeks.")
