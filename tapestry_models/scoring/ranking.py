"""Rank models by WIS relative to the ensemble, and by pairwise skill relative to the hub's baseline."""

from collections.abc import Sequence

import pandas as pd

from tapestry_models.data.cdc import CDC
from tapestry_models.data.domain import Domain
from tapestry_models.scoring.skill import QUALIFYING_SHARE, compute_pairwise_relative
from tapestry_models.scoring.summary import COMPOSITE, summarize_scores


def rank_models(
    scores: pd.DataFrame,
    baselines: pd.DataFrame,
    tasks: pd.DataFrame,
    by: Sequence[str],
    domain: Domain = CDC,
) -> pd.DataFrame:
    """Return `summarize_scores` by model and `by`, with pairwise skill and each model's share of the tasks.

    `scores` and `baselines` are task scores with a `model` column. The baselines get no rows of their own.
    """
    keys = [*by, "signal"]
    rows = summarize_scores(scores, ["model", *by], domain)
    extra_baselines = baselines[
        ~baselines["model"].isin(scores["model"].unique()) & baselines["signal"].isin(rows["signal"])
    ]
    all_scores = pd.concat([scores, extra_baselines]) if len(extra_baselines) else scores
    names = domain.baseline_names
    for column in ("wis", "log_wis"):
        skill = compute_pairwise_relative(all_scores, column, keys, names).rename(
            columns={"relative": f"pairwise_{column}"}
        )
        rows = rows.merge(skill, on=[*keys, "model"], how="left")
    available = tasks.groupby(keys, observed=True).size().rename("available")
    share = rows["tasks"] / rows.join(available, on=keys)["available"]
    qualifies = (share >= QUALIFYING_SHARE).astype("boolean").mask(rows["signal"] == COMPOSITE)
    return rows.assign(task_share=share, qualifies=qualifies)
