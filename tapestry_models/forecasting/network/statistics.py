"""Features of weekly windows `[..., age]`, where age 0 is the newest week.

A missing week is 0 in both `values` and `mask`. Slopes are per week, forward in time.
"""

from functools import cache

import torch
from torch import Tensor
from torch.nn.functional import pad

from tapestry_models.data.panel import LOOKBACK

SCALES = (3, 6, 12)


def get_newest(values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return the newest observed value and its age / `LOOKBACK`, or 0 and 1 if there is none."""
    present, age = mask.max(dim=-1)
    return values.gather(-1, age[..., None])[..., 0], torch.where(present > 0, age / LOOKBACK, 1)


def compute_dynamics(values: Tensor, mask: Tensor) -> Tensor:
    """Return the newest first and second differences, their validity flags and the newest value's age."""
    has_change = mask[..., 0] * mask[..., 1]
    has_second_difference = has_change * mask[..., 2]
    change = values[..., 0] - values[..., 1]
    second_difference = change - (values[..., 1] - values[..., 2])
    age = get_newest(values, mask)[1]
    return torch.stack(
        [
            change * has_change,
            second_difference * has_second_difference,
            has_change,
            has_second_difference,
            age,
        ],
        dim=-1,
    )


def compute_signed_log(values: Tensor) -> Tensor:
    return values.sign() * values.abs().log1p()


def smooth_values(values: Tensor, mask: Tensor) -> tuple[Tensor, Tensor]:
    """Return the trailing three-week mean and its mask, which is 1 if any of the weeks is observed."""
    total, count = (
        tensor + pad(tensor[..., 1:], (0, 1)) + pad(tensor[..., 2:], (0, 2)) for tensor in (values, mask)
    )
    return total / count.clamp(min=1), count.clamp(max=1)


def compute_summary(values: Tensor, mask: Tensor) -> Tensor:
    """Return the newest value, mean of ages 0-2, slope, SD, observed fraction and newest value's age."""
    recent = values[..., :3].sum(-1) / mask[..., :3].sum(-1).clamp(min=1)
    mean, slope, _, count = fit_trend(values, mask, LOOKBACK)
    deviation = (((values - mean[..., None]) * mask).square().sum(-1) / count.clamp(min=1)).sqrt()
    value, age = get_newest(values, mask)
    return torch.stack([value, recent, slope, deviation, count / LOOKBACK, age], dim=-1)


def compute_multiscale(values: Tensor, mask: Tensor) -> Tensor:
    """Return mean, slope, curvature, observed fraction and flags for 2 and 3 observations, per scale."""
    features = []
    for weeks in SCALES:
        mean, slope, curvature, count = fit_trend(values, mask, weeks)
        features += [mean, slope, curvature, count / weeks, (count >= 2).float(), (count >= 3).float()]
    return torch.stack(features, dim=-1)


def fit_trend(values: Tensor, mask: Tensor, weeks: int) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Return the mean, least-squares slope, curvature and observation count of the newest `weeks` weeks."""
    powers = _compute_time_powers(weeks, values.device)
    count, t1, t2, t3, t4 = (powers @ mask.reshape(-1, LOOKBACK).T).view(-1, *mask.shape[:-1])
    y0, y1, y2 = (powers[:3] @ values.reshape(-1, LOOKBACK).T).view(-1, *mask.shape[:-1])
    size = count.clamp(min=1)
    mean = y0 / size
    # Centred sums of products of time t, its square q and the value y.
    tt, tq, qq = t2 - t1 * t1 / size, t3 - t1 * t2 / size, t4 - t2 * t2 / size
    ty, qy = y1 - t1 * mean, y2 - t2 * mean
    slope = torch.where(count >= 2, ty / tt, 0)
    curvature = torch.where(count >= 3, 2 * (qy * tt - ty * tq) / (qq * tt - tq * tq), 0)
    return mean, slope, curvature, count


@cache
def _compute_time_powers(weeks: int, device: torch.device) -> Tensor:
    """Return powers 0-4 `[power, age]` of the time from the window's midpoint; 0 outside the window."""
    time = (weeks - 1) / 2 - torch.arange(weeks)
    return pad(time ** torch.arange(5)[:, None], (0, LOOKBACK - weeks)).to(device)
