"""Display names of signals, units and folds."""

from typing import Any

from tapestry_models.data.domain import Domain, Target
from tapestry_models.data.folds import Fold
from tapestry_models.data.hubs import PEAK_SIZE, PEAK_WEEK, RATE_CHANGE

PATHOGEN_NAMES = {"flu": "Flu", "covid": "COVID-19", "rsv": "RSV"}
EXTRA_TARGET_NAMES = {RATE_CHANGE: "Flu rate change", PEAK_WEEK: "Flu peak week", PEAK_SIZE: "Flu peak size"}
UNIT_LABELS = {"count": "per week", "rate": "per 100,000", "percent": "percent", "proportion": "percent"}


def format_signal_name(signal: str, domain: Domain) -> str:
    """Outside `cdc`, a signal keeps the name that its hub or user gave it."""
    if not (domain.is_cdc and signal in domain.target_names):
        return signal
    target = domain.get_target(signal)
    return f"{PATHOGEN_NAMES[target.pathogen or '']} {'admissions' if target.is_count else 'ED visits'}"


def describe_unit(target: Target) -> dict[str, Any]:
    """Return the `unit` that `page.js` takes, for values already multiplied by `target.display_scale`."""
    return {"label": UNIT_LABELS[target.unit], "suffix": target.display_suffix}


def format_fold_title(fold: Fold) -> str:
    return f"{fold.season} (retrospective)" if fold.is_retrospective else fold.season
