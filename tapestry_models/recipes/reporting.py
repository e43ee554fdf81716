"""Settings for reporting errors, nowcasters and the training treatments built from them."""

from typing import Literal, Self

from pydantic import Field, model_validator

from tapestry_models.recipes.config import FrozenConfig
from tapestry_models.signals import ADMISSIONS, COVARIATE_GROUPS

Signals = Literal["all", "admissions"]
CovariateGroup = Literal["inpatient", "outpatient", "wastewater", "kinsa", "ilinet", "lab", "flusurv"]


def covers_signal(choice: Signals, signal: str) -> bool:
    return choice == "all" or signal in ADMISSIONS


class Errors(FrozenConfig):
    """Settings for generating artificial early reports from settled values."""

    match: Literal["local", "calendar", "phase", "synchronized", "national"] = "local"
    transport: Literal["log", "additive"] = "log"
    strength: float = Field(default=1.0, ge=0, le=2)
    random_strength: bool = Field(
        default=False, description="Each episode's strength is uniform up to `strength`."
    )
    clean_share: float = Field(default=0.0, ge=0, le=1, description="The share of episodes left unchanged.")
    missingness: bool = Field(default=False, description="Copy the donor's missing reports.")
    generator: Literal["copied", "learned", "mean"] = Field(
        default="copied", description="Donor errors, a learned mean plus donor residuals, or that mean alone."
    )
    signals: Signals = "all"
    latest_season: Literal["simulated", "settled", "reported"] = Field(
        default="simulated", description="The inputs of episodes that start in the latest training season."
    )


class Nowcaster(FrozenConfig):
    """A model that estimates settled values from recent reports."""

    kind: Literal["learned", "chain", "ridge", "tree"] = "tree"
    errors: Errors = Field(
        default=Errors(), description="The artificial reports that ridge and tree learn from."
    )
    features: Literal["age", "phase", "location"] = Field(default="phase", description="Ridge's feature set.")
    penalty: float = Field(default=10.0, gt=0, description="Ridge's penalty.")
    covariates: tuple[CovariateGroup, ...] = Field(
        default=(), description="The groups that the tree also reads."
    )
    signals: Signals = Field(default="all", description="The targets that ridge and tree fit a model for.")
    noise: float = Field(
        default=0.0, ge=0, le=2, description="The scale of residuals added to the estimates."
    )

    @property
    def covariate_signals(self) -> tuple[str, ...]:
        groups = dict.fromkeys(self.covariates if self.kind == "tree" else ())
        return tuple(signal for group in groups for signal in COVARIATE_GROUPS[group])


class Correction(FrozenConfig):
    """Settings for applying a nowcaster's estimates to a forecaster's inputs."""

    nowcaster: Nowcaster = Nowcaster()
    strength: float = Field(default=1.0, ge=0, le=2)
    signals: Signals = "all"
    share: float = Field(
        default=1.0, gt=0, le=1, description="The share of samples drawn from corrected histories."
    )
    noisy_histories: int = Field(
        default=32, ge=1, le=2048, description="With noise, the histories drawn per round."
    )

    @model_validator(mode="after")
    def _validate_signals(self) -> Self:
        if self.signals == "all" and self.nowcaster.signals != "all":
            raise ValueError(
                "a nowcaster of admissions cannot correct all signals; give both the same signals"
            )
        return self


class Treatment(FrozenConfig):
    """The transformation of a forecaster's training inputs. Labels always remain settled values.

    `correction` applies to the artificial reports of `errors`, or of its own nowcaster if `errors` is None.
    """

    errors: Errors | None = None
    correction: Correction | None = None

    @model_validator(mode="after")
    def _validate_nowcaster(self) -> Self:
        if self.correction and self.correction.nowcaster.kind == "learned":
            raise ValueError(
                "the learned nowcaster corrects only real reports; use chain, ridge or tree in a treatment"
            )
        return self
