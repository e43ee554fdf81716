"""WIS on a million tasks, against scoringrules' `crps_quantile` on its fastest backend."""

from collections.abc import Callable
from functools import partial
from time import process_time

import numpy as np
import scoringrules
import torch

from tapestry_models.scoring.wis import compute_wis
from tapestry_models.signals import LEVELS


def measure_wis_seconds(task_count: int = 1_000_000, repeats: int = 5) -> tuple[float, float]:
    """Return the minimum CPU seconds of `compute_wis` and of scoringrules, after compilation."""
    rng = np.random.default_rng(0)
    quantiles, observed = np.sort(rng.gamma(2, 50, (task_count, len(LEVELS)))), rng.gamma(2, 50, task_count)
    arrays = (observed, quantiles, np.array(LEVELS))
    inputs = {"numba": arrays, "numpy": arrays, "torch": [torch.from_numpy(array) for array in arrays]}
    references = [
        partial(scoringrules.crps_quantile, *arguments, backend=name) for name, arguments in inputs.items()
    ]
    tapestry = partial(compute_wis, quantiles, observed)
    for reference in references:
        np.testing.assert_allclose(tapestry(), np.asarray(reference()), rtol=1e-9)
    fastest = min(references, key=_measure_cpu_seconds)
    pairs = [(_measure_cpu_seconds(tapestry), _measure_cpu_seconds(fastest)) for _ in range(repeats)]
    return min(first for first, _ in pairs), min(second for _, second in pairs)


def _measure_cpu_seconds(function: Callable[[], object]) -> float:
    start = process_time()
    function()
    return process_time() - start


if __name__ == "__main__":
    tapestry_ms, reference_ms = (1000 * seconds for seconds in measure_wis_seconds())
    print(
        f"Tapestry {tapestry_ms:.1f} ms, scoringrules {reference_ms:.1f} ms, "
        f"ratio {reference_ms / tapestry_ms:.1f}"
    )
