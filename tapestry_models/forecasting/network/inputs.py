"""Conversion of input windows in native units to the network's input tensors."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor

from tapestry_models.data.panel import LOOKBACK
from tapestry_models.forecasting.network import statistics
from tapestry_models.forecasting.network.normalizers import (
    COUNTS,
    PER_100K,
    SHARES,
    Normalizers,
    transform_values,
)
from tapestry_models.forecasting.network.shape import LOCATION_COUNT, Shape
from tapestry_models.places import LOCATIONS, SCORED, US
from tapestry_models.signals import COVARIATE_GROUPS, DELAYED, TARGETS
from tapestry_models.weeks import count_days_after_christmas, week_date

VERMONT = LOCATIONS.index("50")
WINDOW_COLUMNS = 2 * LOOKBACK  # Columns per series: the values, then the masks.
BASE_FEATURE_COUNT = 5 + 5 * len(TARGETS)
COVARIATE_FEATURES = {"raw": 0, "smooth": 0, "summary": 6, "shared": 2}
SIGNAL_FEATURES = 18


class NetworkInputs(NamedTuple):
    """Tensors with leading axes `[..., episode, location]`."""

    context: Tensor  # [column]: the series' windows, targets first, then the scalar features.
    anchor: Tensor  # [target]: the offset that is added to the decoder's output.
    observed: Tensor  # 1 where any input is available.


def count_windows(shape: Shape) -> int:
    """Return the number of series whose full window is at the start of `NetworkInputs.context`."""
    return len(TARGETS) + shape.covariate_count * (shape.architecture.covariate_encoder != "summary")


def count_features(shape: Shape) -> int:
    """Return the number of scalar features that follow the windows in `NetworkInputs.context`."""
    architecture = shape.architecture
    signal_feature_count = (
        SIGNAL_FEATURES * (len(TARGETS) + shape.covariate_count) * (architecture.signal_features != "none")
    )
    return (
        BASE_FEATURE_COUNT
        + COVARIATE_FEATURES[architecture.covariate_encoder] * shape.covariate_count
        + signal_feature_count
    )


def apply_release_schedule(windows: np.ndarray, signals: Sequence[str]) -> np.ndarray:
    """Copy the scored locations of `windows[episode, signal, age, location]`, masking unreleased cells."""
    windows = windows[..., SCORED].copy()
    for index, signal in enumerate(signals):
        if signal in DELAYED:
            windows[:, index, 0] = np.nan
        if signal in COVARIATE_GROUPS["inpatient"]:
            windows[:, index, :, VERMONT] = np.nan
    return windows


def compute_calendar_features(origin: int) -> tuple[float, float, float]:
    """Return the sine and cosine of the annual phase, and the days since the season's Christmas / 182."""
    day = week_date(origin)
    phase = 2 * np.pi * day.timetuple().tm_yday / 365.25
    return np.sin(phase), np.cos(phase), count_days_after_christmas(origin) / 182


class InputBuilder:
    """Builds `NetworkInputs` on `device` from any draw of the windows of fixed `origins`."""

    def __init__(self, shape: Shape, normalizers: Normalizers, origins: np.ndarray, device: str) -> None:
        self.shape, self.device = shape, device
        self.centre, self.spread = (torch.tensor(array, device=device) for array in normalizers)
        self.per_100k = PER_100K.to(device)
        static_features = torch.zeros(len(origins), LOCATION_COUNT, 5)
        static_features[..., :3] = torch.tensor([compute_calendar_features(origin) for origin in origins])[
            :, None
        ]
        static_features[..., 3] = PER_100K.log()
        static_features[:, US, 4] = 1
        self.static_features = static_features.to(device)

    def __call__(self, windows: np.ndarray) -> NetworkInputs:
        native = torch.from_numpy(windows).to(self.device).transpose(1, 2)
        normalized = (transform_values(native, self.per_100k) - self.centre) / self.spread
        normalized = normalized.permute(0, 3, 2, 1).contiguous()  # [episode, location, series, age]
        values, mask = normalized.nan_to_num(0), (normalized == normalized).float()
        targets = values[:, :, : len(TARGETS)], mask[:, :, : len(TARGETS)]
        covariates = values[:, :, len(TARGETS) :], mask[:, :, len(TARGETS) :]
        covariate_windows, covariate_features = self._encode_covariates(*covariates)
        columns = [
            torch.cat(targets, dim=-1),
            *covariate_windows,
            self.static_features,
            statistics.compute_dynamics(*targets),
        ]
        columns += covariate_features + self._compute_signal_features(values, mask)
        context = torch.cat([column.flatten(2) for column in columns], dim=-1)
        return NetworkInputs(context, self._compute_anchor(*targets), mask.amax(dim=(2, 3)))

    def _encode_covariates(self, values: Tensor, mask: Tensor) -> tuple[list[Tensor], list[Tensor]]:
        """Return the covariates' window columns and their scalar features."""
        encoder = self.shape.architecture.covariate_encoder
        if not self.shape.covariate_count:
            return [], []
        if encoder == "raw":
            return [torch.cat([values, mask], dim=-1)], []
        values = statistics.compute_signed_log(values)
        if encoder == "smooth":
            return [torch.cat(statistics.smooth_values(values, mask), dim=-1)], []
        if encoder == "summary":
            return [], [statistics.compute_summary(values, mask)]
        # `Model._build_context_columns` expects the observed fractions first.
        return [torch.cat([values, mask], dim=-1)], [mask.mean(-1), statistics.get_newest(values, mask)[1]]

    def _compute_signal_features(self, values: Tensor, mask: Tensor) -> list[Tensor]:
        kind = self.shape.architecture.signal_features
        if kind == "none":
            return []
        targets, covariates = values.split([len(TARGETS), self.shape.covariate_count], dim=2)
        values = torch.cat([targets, statistics.compute_signed_log(covariates)], dim=2)
        if kind == "smooth_multiscale":
            values, mask = statistics.smooth_values(values, mask)
        return [statistics.compute_multiscale(values, mask)]

    def _compute_anchor(self, values: Tensor, mask: Tensor) -> Tensor:
        value, age = statistics.get_newest(values, mask)
        value = torch.where(age < 1, value, 0.01)
        rate = value[..., COUNTS].clamp(min=0.001)
        logit = value[..., SHARES] * self.spread[SHARES].T + self.centre[SHARES].T.nan_to_num(0)
        return torch.cat([rate + (-(-rate).expm1()).log(), logit], dim=-1)


def compute_output_gains(normalizers: Normalizers) -> np.ndarray:
    """Return gains `[target, location]`: the admissions at a normalized value of 1, and 1 for ED shares."""
    gains = np.ones((len(TARGETS), LOCATION_COUNT), np.float32)
    gains[COUNTS] = normalizers.spread[COUNTS] ** 4 * PER_100K.numpy()
    return gains
