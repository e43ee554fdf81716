"""Shift and narrow a forecast's quantiles by the evidence of covariates."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np
from scipy.special import ndtri

from tapestry_models.data.domain import Domain
from tapestry_models.data.panel import Panel
from tapestry_models.data.views import View
from tapestry_models.forecasting.covariates.evidence import TargetHistory
from tapestry_models.forecasting.covariates.regression import BLOCK_WEEKS, MIN_BLOCKS, Evidence
from tapestry_models.forecasting.covariates.windows import (
    MAX_DELAY,
    build_reported_windows,
    build_windows,
    is_current,
    mask_repeated_weeks,
)
from tapestry_models.forecasting.rounds import compute_ceiling
from tapestry_models.notes import add_note

SHIFT_SD = 0.25  # The uncertainty of a shift, as a share of it.
MIN_SD = 0.05

NO_DATA = "it had no data by the deadline"
STALE = f"it was over {MAX_DELAY} weeks late, or stuck at earlier values"
NO_TARGET = f"every target was over {MAX_DELAY} weeks late"
UNTESTED = f"it was constant, or shared under about {MIN_BLOCKS * BLOCK_WEEKS} weeks with the targets"
UNINFORMATIVE = "it did not improve the forecasts of past weeks, or its newest values were outliers"


def apply_covariates(quantiles: np.ndarray, view: View, covariates: Sequence[str]) -> np.ndarray:
    """Return `quantiles[target, horizon, location, level]` updated with `covariates`, without rounding.

    A task keeps its quantiles unless a covariate improved such forecasts in past weeks. The targets of `view`
    should be nowcast. A covariate that changes nothing gets a note.
    """
    target_view, locations = _select_reported_locations(view)
    current_targets = [name for name in view.domain.target_names if is_current(build_windows(view, name))]
    current, unused_reasons = {}, {}
    for name in covariates:
        windows = mask_repeated_weeks(build_reported_windows(view, name)[..., locations])
        if is_current(windows):
            current[name], unused_reasons[name] = windows, UNTESTED if current_targets else NO_TARGET
        else:
            unused_reasons[name] = STALE if view.panel.has(name) else NO_DATA
    updated, ceiling = quantiles.copy(), compute_ceiling(view.domain)
    for index, target in enumerate(view.domain.targets):
        if not current or target.name not in current_targets:
            continue
        history, candidates, useful_inputs = TargetHistory(target_view, target.name), [], []
        for name, windows in current.items():
            inputs = history.build_inputs(windows)
            evidence = history.estimate_evidence(inputs)
            if evidence and evidence.share.any():
                unused_reasons.pop(name, None)
                candidates.append(evidence)
                useful_inputs += inputs
            elif evidence and name in unused_reasons:
                unused_reasons[name] = UNINFORMATIVE
        if len(candidates) > 1 and (joint := history.estimate_evidence(useful_inputs)):
            candidates.append(joint)
        if candidates:
            evidence, values = (
                _select_strongest(candidates),
                np.moveaxis(quantiles[index][:, locations], -1, 0),
            )
            logs = _update_logs(history.scale.to_logs(values), evidence, view.domain)
            values = np.where(
                evidence.share > 0,
                history.scale.to_values(logs).clip(0, ceiling[index][:, locations]),
                values,
            )
            updated[index][:, locations] = np.moveaxis(values, 0, -1)
    for name, reason in unused_reasons.items():
        add_note(f"The covariate {name} is unused in at least one round: {reason}.")
    return updated


def _select_reported_locations(view: View) -> tuple[View, np.ndarray]:
    """Return a view whose panel has the targets at the locations that report any, and those indices.

    A location that a later release adds then does not even change the order of a sum.
    """
    names = view.domain.target_names
    locations = np.flatnonzero(np.any([np.isfinite(view.panel[name]).any(axis=0) for name in names], axis=0))
    domain = replace(view.domain, locations=tuple(view.domain.locations[index] for index in locations))
    panel = Panel({name: view.panel[name][:, locations] for name in names}, view.panel.weeks, domain)
    return replace(view, panel=panel), locations


def _select_strongest(candidates: Sequence[Evidence]) -> Evidence:
    best = np.argmax([evidence.share for evidence in candidates], axis=0)
    return Evidence(*np.take_along_axis(np.array(candidates), best[None, None], axis=0)[0])


def _update_logs(logs: np.ndarray, evidence: Evidence, domain: Domain) -> np.ndarray:
    """Update `logs[level, horizon, location]` as a normal prior is updated by a measurement."""
    lower, middle, upper = map(domain.find_nearest_level, (0.1, 0.5, 0.9))
    scores = ndtri(domain.levels)
    sd = np.maximum((logs[upper] - logs[lower]) / max(scores[upper] - scores[lower], 1), MIN_SD)
    shift = evidence.share * (evidence.estimate - logs[middle])
    width = np.sqrt(1 - evidence.share + (SHIFT_SD * shift / sd) ** 2)
    return logs[middle] + shift + width * (logs - logs[middle])
