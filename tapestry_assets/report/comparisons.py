"""The paired comparisons of a fold's models, from which the page selects one."""

from collections.abc import Mapping, Sequence
from itertools import islice, permutations
from typing import Any

import pandas as pd

from tapestry_models.data.domain import Domain
from tapestry_models.scoring.pairs import PairedScores

MAX_MODELS = 100
MAX_MODEL_LOCATIONS = 50_000  # Bounds the time, which grows with the locations and the pairs of models.


def build_comparisons(
    tasks: pd.DataFrame, scores: Mapping[str, Sequence[pd.DataFrame]], domain: Domain
) -> dict[str, Any]:
    """Compare every ordered pair of the first models of `scores`. `pairs` is keyed by their two indices."""
    model_count = min(MAX_MODELS, max(MAX_MODEL_LOCATIONS // len(domain.locations), 2))
    included = dict(islice(scores.items(), model_count))
    paired = PairedScores(tasks, included, domain)
    return {
        "models": list(included),
        "omittedCount": len(scores) - len(included),
        "pairs": {
            f"{first_index} {second_index}": [
                [
                    row.signal,
                    row.task_count,
                    *(round(value, 7) for value in (row.first, row.second, *row.change[:3])),
                ]
                for row in paired.compare_models(first, second)
            ]
            for (first_index, first), (second_index, second) in permutations(enumerate(included), 2)
        },
    }
