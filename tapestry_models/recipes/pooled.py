"""Settings of the pooled forecaster."""

from typing import Literal, get_args

from pydantic import Field, field_validator

from tapestry_models.recipes.config import FrozenConfig

MemberName = Literal["network", "sizeless", "trees", "calendarless"]


class Pooled(FrozenConfig):
    """`steps` sets the model size; 100 fits in one or two seconds, for tests and demonstrations."""

    kind: Literal["pooled"] = "pooled"
    members: tuple[MemberName, ...] = get_args(MemberName)
    covariates: tuple[str, ...] = Field((), description="The recipe's `covariates`: signals of the domain.")
    steps: int = Field(2000, ge=20, le=10_000, description="Training steps; examples and trees grow with it.")
    copies: int = Field(2, ge=1, le=16, description="Networks averaged in each network member.")
    simulated_seasons: float = Field(4.0, ge=0.01, description="Weight of simulations, in real seasons.")
    shift_sd: float = Field(1.5, ge=0, le=8, description="SD of training seasons' time shift, in weeks.")
    reporting_errors: bool = Field(True, description="Train on histories with reporting errors.")
    nowcast: bool = Field(True, description="Correct the newest reports before forecasting.")
    calibrate: bool = Field(True, description="Learn weights, bias, widths and dependence from hindcasts.")

    @field_validator("members")
    @classmethod
    def _validate_members(cls, members: tuple[MemberName, ...]) -> tuple[MemberName, ...]:
        if not set(members) - {"trees"}:
            raise ValueError("the pool needs a member other than 'trees', because trees give no spread")
        return tuple(name for name in get_args(MemberName) if name in members)
