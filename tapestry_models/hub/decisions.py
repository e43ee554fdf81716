"""A team's manual decisions: masks of reports, and exclusions and adjustments of a round's forecasts."""

from collections.abc import Sequence
from datetime import date, datetime
from typing import Annotated, Literal, Self

import numpy as np
from pydantic import AwareDatetime, Field, FiniteFloat, model_validator

from tapestry_models.data.domain import Domain
from tapestry_models.data.panel import LOOKBACK
from tapestry_models.recipes.config import FrozenConfig

MAX_FACTOR = 100
MAX_NAMED_LOCATIONS = 3
Factor = Annotated[float, Field(gt=0, le=MAX_FACTOR)]


class _Decision(FrozenConfig):
    id: int = Field(ge=1)
    kind: str
    made_at: AwareDatetime
    reason: str = Field(pattern=r"\S", max_length=1000)
    signals: tuple[str, ...] = ()  # Empty for all.
    locations: tuple[str, ...] = ()  # Keys. Empty for all.
    revoked_at: AwareDatetime | None = None

    def is_revoked(self, deadline: datetime) -> bool:
        """A revocation leaves a decision in the rounds that were due while it was in force."""
        return self.revoked_at is not None and not self.made_at <= deadline < self.revoked_at

    def select_locations(self, domain: Domain) -> np.ndarray:
        """Return a mask `[location]`."""
        keys = set(self.locations or domain.location_keys)
        return np.array([key in keys for key in domain.location_keys])

    def select_series(self, domain: Domain) -> np.ndarray:
        """Return a mask `[target, location]`."""
        is_target = np.isin(domain.target_names, self.signals or domain.target_names)
        return is_target[:, None] & self.select_locations(domain)

    def _describe_series(self, domain: Domain) -> str:
        indices = domain.location_indices
        labels = [domain.locations[indices[key]].label if key in indices else key for key in self.locations]
        places = f"{len(labels):,} locations" if len(labels) > MAX_NAMED_LOCATIONS else "; ".join(labels)
        return f"{', '.join(self.signals) or 'every target'} in {places or 'every location'}"


class MaskedValue(FrozenConfig):
    location: str
    week: date
    value: FiniteFloat


class Mask(_Decision):
    """Treats reports as missing. A cell in `values` is masked only while it has that value."""

    kind: Literal["mask"] = "mask"
    signals: tuple[str]
    first_week: date
    last_week: date
    values: tuple[MaskedValue, ...] = ()

    @model_validator(mode="after")
    def check_week_order(self) -> Self:
        if self.last_week < self.first_week:
            raise ValueError(f"the last week, {self.last_week}, is before the first, {self.first_week}")
        return self

    def applies_to(self, reference: date, deadline: datetime) -> bool:
        return self.made_at <= deadline and not self.is_revoked(deadline)

    def get_weeks(self, domain: Domain) -> range:
        return range(domain.get_week_index(self.first_week), domain.get_week_index(self.last_week) + 1)

    def describe(self, domain: Domain) -> str:
        return (
            f"mask {self._describe_series(domain)}, {_format_span('week', self.first_week, self.last_week)}"
        )


class _RoundDecision(_Decision):
    first_round: date
    last_round: date

    @model_validator(mode="after")
    def check_round_order(self) -> Self:
        if self.last_round < self.first_round:
            raise ValueError(f"the last round, {self.last_round}, is before the first, {self.first_round}")
        return self

    def applies_to(self, reference: date, deadline: datetime) -> bool:
        return self.first_round <= reference <= self.last_round and not self.is_revoked(deadline)

    def _describe_scope(self, domain: Domain) -> str:
        return f"{self._describe_series(domain)}, {_format_span('round', self.first_round, self.last_round)}"


class Exclusion(_RoundDecision):
    """Leaves series out of the files. `signals` may also name FluSight's extra targets."""

    kind: Literal["exclude"] = "exclude"

    def describe(self, domain: Domain) -> str:
        return f"exclude {self._describe_scope(domain)}"


class Adjustment(_RoundDecision):
    """Changes trajectories: takes those of `recipe`, then applies `scale`, then `widen`."""

    kind: Literal["adjust"] = "adjust"
    signals: tuple[str, ...] = Field(min_length=1)
    recipe: str | None = None
    scale: Factor | None = None
    widen: Factor | None = None

    @model_validator(mode="after")
    def check_has_effect(self) -> Self:
        if (self.recipe, self.scale, self.widen) == (None, None, None):
            raise ValueError("an adjustment needs `scale`, `widen` or `recipe`")
        return self

    def describe(self, domain: Domain) -> str:
        steps = [
            self.recipe and f"take recipe {self.recipe}",
            self.scale and f"scale by {self.scale:g}",
            self.widen and f"widen by {self.widen:g}",
        ]
        return f"{' and '.join(step for step in steps if step)}: {self._describe_scope(domain)}"


Decision = Annotated[Mask | Exclusion | Adjustment, Field(discriminator="kind")]


def select_decisions(decisions: Sequence[Decision], domain: Domain, reference: date) -> tuple[Decision, ...]:
    """Return the decisions in force for round `reference`, without their later revocations."""
    deadline = domain.deadlines.get_deadline(reference)
    return tuple(
        decision.model_copy(update={"revoked_at": None})
        for decision in decisions
        if decision.applies_to(reference, deadline)
    )


def is_measured(decision: Decision, domain: Domain, round_: int) -> bool:
    """Return False for a mask of weeks before the input window, whose effect is not worth a prediction."""
    return not isinstance(decision, Mask) or decision.get_weeks(domain).stop > round_ - LOOKBACK


def _format_span(noun: str, first: date, last: date) -> str:
    return f"{noun} {first}" if first == last else f"{noun}s {first} to {last}"
