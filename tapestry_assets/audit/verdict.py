"""An audit's result, and its text format."""

from itertools import groupby
from typing import Any, Literal

import pandas as pd
from pydantic import BaseModel, computed_field

from tapestry_assets.engine.artifacts import InputProvenance
from tapestry_models.data.folds import HISTORY_PREFIX


class AuditTrial(BaseModel):
    """One rebuild with altered releases, compared with the unaltered forecasts."""

    name: str
    must_differ: bool
    tasks: int
    changed: int


class RoundVerdict(BaseModel):
    round: str
    cause: str | None = None  # Why the round leaks.

    @computed_field  # type: ignore[prop-decorator]
    @property
    def verdict(self) -> Literal["leak", "clean"]:
        return "leak" if self.cause else "clean"


class Verdict(BaseModel):
    recipe: str
    season: str
    seed: int
    protocol: str
    cutoff: str | None = None
    grid: dict[str, dict[str, str]] = {}
    readings: dict[str, InputProvenance] = {}
    round: str | None = None
    deadline: str | None = None
    trials: list[AuditTrial] = []
    rounds: list[RoundVerdict] = []
    leaks: list[str] = []
    declared: list[str] = []
    notes: list[str] = []

    @property
    def outcome(self) -> Literal["leak", "declared", "inconclusive", "clean"]:
        if self.leaks:
            return "leak"
        if self.declared:
            return "declared"
        return (
            "clean" if any(trial.must_differ and trial.changed for trial in self.trials) else "inconclusive"
        )

    @property
    def passed(self) -> bool:
        return self.outcome in ("clean", "declared")

    def to_dict(self) -> dict[str, Any]:
        return {"verdict": self.outcome, **self.model_dump()}


HEADLINES = {
    "clean": "CLEAN. Nothing released after a round's deadline changed what it would submit.",
    "leak": "LEAK.",
    "declared": "NOT REAL TIME. It keeps to its fold's seasons, but by design it uses the future:",
    "inconclusive": "INCONCLUSIVE. The control changed no forecast, so the trials prove nothing.",
}


def format_verdict(verdict: Verdict) -> str:
    grid = pd.DataFrame.from_dict(verdict.grid, orient="index").replace("", "-")
    parts = [
        f"Audit of {verdict.recipe} on {verdict.season}, seed {verdict.seed}, protocol {verdict.protocol}",
        "1. What could feed it? The partition mappings, by season\n"
        + grid.rename(
            columns=lambda season: "earlier" if season.startswith(HISTORY_PREFIX) else season
        ).to_string(),
        _format_provenance(verdict),
        _format_trials(verdict),
        "".join(f"Note: {text}\n" for text in verdict.notes)
        + "\n  - ".join([f"Verdict: {HEADLINES[verdict.outcome]}", *(verdict.leaks or verdict.declared)]),
    ]
    return "\n\n".join(parts)


def _format_provenance(verdict: Verdict) -> str:
    limit = f"; training may use releases up to {format_timestamp(verdict.cutoff)}" if verdict.cutoff else ""
    rows = {
        asset: [
            f"{provenance.rows:,}",
            provenance.last_week or "-",
            format_timestamp(provenance.last_release),
            f"{provenance.undated_rows:,}",
        ]
        for asset, provenance in verdict.readings.items()
    }
    columns = ["rows", "last week", "last release", "no release time"]
    table = (
        pd.DataFrame.from_dict(rows, orient="index", columns=columns).to_string()
        if rows
        else "Nothing was built."
    )
    return f"2. What did? As each asset recorded{limit}\n{table}"


def _format_trials(verdict: Verdict) -> str:
    if not verdict.trials:
        reason = (
            "a leak is already shown"
            if verdict.leaks
            else "only a model run under `realtime` on a forward fold makes the promise"
        )
        return f"3. Does it matter? Not tried, as {reason}."
    lines = [
        f"3. Does it matter? All {len(verdict.rounds)} rounds. The deadline of {verdict.round}, "
        f"{format_timestamp(verdict.deadline)}, is tested to the minute"
    ]
    for trial in verdict.trials:
        expected = "some must" if trial.must_differ else "none may"
        lines.append(f"{trial.name:<58}{trial.changed:>7,} of {trial.tasks:,} forecasts changed ({expected})")
    for month, rounds in groupby(verdict.rounds, lambda item: item.round[:7]):
        cells = (
            f"{item.round[8:]} {item.verdict.upper() if item.cause else item.verdict:<7}" for item in rounds
        )
        lines.append(f"  {month}  {''.join(cells)}".rstrip())
    return "\n".join(lines)


def format_timestamp(timestamp: str | None) -> str:
    return f"{pd.Timestamp(timestamp):%Y-%m-%d %H:%M} UTC" if timestamp else "-"
