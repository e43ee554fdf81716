"""Infer a target's unit, bound and pathogen from a hub's free-text metadata and its values."""

import re
from collections.abc import Sequence

import numpy as np

from tapestry_assets.settings.descriptions import HubTargetDescription
from tapestry_assets.sources.hub_config import TargetTask
from tapestry_models.data.domain import UNIT_MAXIMA, Target, Unit
from tapestry_models.hub.rules import ValueRules

# The first pattern that matches decides.
_UNIT_PATTERNS: dict[Unit, str] = {
    "percent": r"percent|\bpct\b|%",
    "proportion": r"proportion|\bprop\b|fraction|\bshare\b",
    "rate": r"\bper \d|/ ?100|\brates?\b",
    "count": r"\bcounts?\b|\bnumber\b|cases|admissions|deaths|visits|hospitali[sz]ations",
}
_PATHOGEN_PATTERNS = {
    "covid": r"covid|sars.?cov",
    "rsv": r"\brsv\b|syncytial",
    "flu": r"\bflu\b|influenza(?!.?like)",
}


def build_target(
    task: TargetTask, values: np.ndarray, settings: HubTargetDescription, hub_title: str
) -> Target:
    """`values` are the target's first release, so that no later one changes the result."""
    rules = task.quantile.value if task.quantile else ValueRules()
    texts = [text.replace("_", " ").lower() for text in (task.signal, task.metadata.target_name)]
    # Some hubs state a bound, or call a percentage a proportion, against their own data.
    median = float(np.median(values[values > 0])) if (values > 0).any() else 0.0
    unit = settings.unit or _infer_unit([task.metadata.target_units.lower(), *texts], rules, values, median)
    maximum = rules.maximum if median <= rules.maximum < UNIT_MAXIMA[unit] else None
    return Target(task.signal, unit, settings.pathogen or _infer_pathogen(texts, hub_title.lower()), maximum)


def _infer_unit(texts: Sequence[str], rules: ValueRules, values: np.ndarray, median: float) -> Unit:
    named = (unit for text in texts for unit, pattern in _UNIT_PATTERNS.items() if re.search(pattern, text))
    unit: Unit = next(named, "proportion" if rules.maximum == 1 else "count")
    if unit == "rate" and rules.maximum == 100:
        unit = "percent"
    if unit == "proportion" and median > 1:
        unit = "percent"
    if unit == "percent" and median > 100:
        unit = "rate"
    nonzero = values[values > 0]
    is_fractional = np.count_nonzero(nonzero != np.round(nonzero)) > len(nonzero) / 2
    return "rate" if unit == "count" and is_fractional and rules.type != "integer" else unit


def _infer_pathogen(texts: Sequence[str], hub_title: str) -> str | None:
    """Return the one pathogen that the first informative text names. A syndrome, such as ILI, has none."""
    for text in (*texts, hub_title):
        pathogens = [name for name, pattern in _PATHOGEN_PATTERNS.items() if re.search(pattern, text)]
        if pathogens or re.search(r"\b(ili|s?ari)\b", text):
            return pathogens[0] if len(pathogens) == 1 else None
    return None
