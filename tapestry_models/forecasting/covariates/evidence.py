"""What covariates add to one target's own history."""

from collections.abc import Sequence

import numpy as np

from tapestry_models.data.views import View
from tapestry_models.forecasting.covariates.regression import Evidence, validate_features
from tapestry_models.forecasting.covariates.scales import compute_mean, estimate_log_scale, map_covariate
from tapestry_models.forecasting.covariates.windows import (
    ORIGIN_COUNT,
    UNAVAILABLE,
    average_relatives,
    build_windows,
    find_delays,
    select_lags,
    take_weeks,
)
from tapestry_models.weeks import count_days_after_christmas

HALF_LIFE_WEEKS = 78
HALF_WEIGHT_EVENTS = 20  # A week with fewer events is mostly counting noise.
YEAR_WEEKS = 52
HOLIDAY_DAYS, HOLIDAY_SD_DAYS = np.arange(-35, 22, 7), 5  # Days after 25 December, from Thanksgiving on.


class TargetHistory:
    """One target's logs, as inputs and outcomes of regressions that are pooled over locations.

    The reference model reads what a forecaster knows without covariates: the target here and at related
    locations, another target of its pathogen, the date and the same weeks a year earlier. Otherwise a
    covariate would get credit for holidays, which the forecast has already counted.
    """

    def __init__(self, view: View, name: str) -> None:
        self.domain, self.scale = view.domain, estimate_log_scale(view, name)
        steps = np.arange(len(self.domain.horizons) + 1)
        self.windows = self.scale.to_logs(build_windows(view, name))
        self.outcomes = self.scale.to_logs(take_weeks(view, name, steps[1:]))
        last_year = self.scale.to_logs(take_weeks(view, name, steps - YEAR_WEEKS))
        self.calendar_features = np.concatenate(
            [_build_date_features(view).repeat(last_year.shape[-1], axis=-1), np.diff(last_year, axis=1)],
            axis=1,
        )
        controls = [average_relatives(self.windows, self.domain)]
        pathogen = self.domain.get_target(name).pathogen
        companions = [
            target.name
            for target in self.domain.targets
            if target.pathogen == pathogen and target.name != name
        ]
        for companion in companions[:1] if pathogen else ():
            controls.append(estimate_log_scale(view, companion).to_logs(build_windows(view, companion)))
        # They may be newer than the target's own values.
        self.control_lags = [select_lags(windows, _find_usual_delay(windows)) for windows in controls]
        self._references: dict[int, np.ndarray] = {}

    def build_inputs(self, covariate_windows: np.ndarray) -> list[np.ndarray]:
        """Return a covariate's windows on the target's scale, at each location and at its relatives."""
        local = map_covariate(covariate_windows, self.windows[:, 0], self.scale)
        return [local, average_relatives(local, self.domain)]

    def estimate_evidence(self, inputs: Sequence[np.ndarray]) -> Evidence | None:
        """Fit one regression for each pattern of delays among the locations. None if none can be fitted."""
        delays = np.array([find_delays(windows) for windows in (self.windows, *inputs)]).T
        evidence, is_fitted = np.zeros((len(Evidence._fields), *self.outcomes.shape[1:])), False
        for pattern in np.unique(delays, axis=0):
            target_delay, *input_delays = pattern.tolist()
            lags = [
                select_lags(windows, delay)
                for windows, delay in zip(inputs, input_delays, strict=True)
                if delay != UNAVAILABLE
            ]
            if target_delay != UNAVAILABLE and lags and (fitted := self._fit_pattern(target_delay, lags)):
                np.copyto(evidence, np.array(fitted), where=(delays == pattern).all(axis=1))
                is_fitted = True
        return Evidence(*evidence) if is_fitted else None

    def _fit_pattern(self, delay: int, lags: Sequence[np.ndarray]) -> Evidence | None:
        anchor = self.windows[:, [delay]]
        if delay not in self._references:
            level = np.broadcast_to(compute_mean(self.windows[:, 0]), anchor.shape)
            known_lags = (select_lags(self.windows, delay), *self.control_lags)
            columns = [
                self.calendar_features,
                level,
                anchor,
                *(_build_features(window, anchor) for window in known_lags),
            ]
            self._references[delay] = np.nan_to_num(np.concatenate(columns, axis=1))
        added = np.concatenate([_build_features(window, anchor) for window in lags], axis=1)
        level = np.exp(anchor[:, 0])
        events = level * self.scale.unit * self.scale.exposure
        recency = 0.5 ** (np.arange(ORIGIN_COUNT, dtype=np.float32)[::-1, None] / HALF_LIFE_WEEKS)
        weights = recency * np.sqrt(np.minimum(level, 1)) * events / (events + HALF_WEIGHT_EVENTS)
        evidence = validate_features(self._references[delay], added, self.outcomes - anchor, weights)
        return evidence and evidence._replace(estimate=evidence.estimate + anchor[-1])


def _build_date_features(view: View) -> np.ndarray:
    """Return `[origin, feature, 1]`: a constant, harmonics of the year, and the weeks around the holidays."""
    days = np.array(
        [count_days_after_christmas(week) for week in range(view.round - ORIGIN_COUNT, view.round)]
    )
    angles = 2 * np.pi * days[:, None] / 365 * [1, 2]
    holidays = np.exp(-0.5 * ((days[:, None] - HOLIDAY_DAYS) / HOLIDAY_SD_DAYS) ** 2)
    columns = [np.ones(ORIGIN_COUNT), np.sin(angles), np.cos(angles), holidays]
    return np.column_stack(columns).astype(np.float32)[..., None]


def _find_usual_delay(windows: np.ndarray) -> int:
    delays = find_delays(windows)
    return int(np.bincount(delays[delays != UNAVAILABLE], minlength=1).argmax())


def _build_features(lags: np.ndarray, anchor: np.ndarray) -> np.ndarray:
    """Return the newest value less the target's `anchor`, and the weekly changes before it."""
    return np.diff(lags, axis=1, prepend=anchor)
