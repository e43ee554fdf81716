"""The development benchmark of `pooled`, on the long history in $TAPESTRY_HOME."""

import pandas as pd
from tqdm import tqdm

from benchmarks.loading import load_training
from tapestry_assets.settings.home import Home
from tapestry_models.data.folds import FIRST_SEASON, get_fold
from tapestry_models.data.panel import Panel
from tapestry_models.forecasting.pooled.forecaster import PooledForecaster
from tapestry_models.forecasting.rounds import FittedRecipe, compute_quantiles
from tapestry_models.recipes.pooled import Pooled
from tapestry_models.recipes.recipe import Recipe
from tapestry_models.synthetic.reference_models import SAMPLES, forecast_damped_trend, forecast_flat
from tapestry_models.synthetic.replays import SEASONS, SHIFTS, build_replay, build_replay_training
from tapestry_models.synthetic.skill import score_replay, summarize_skill

SEED = 42


def score_season(history: Panel, season: str, spec: Pooled) -> pd.DataFrame:
    """One fit on the seasons before, scored on every shift."""
    state = PooledForecaster(spec).fit(build_replay_training(history, season), SEED)
    tables = []
    for shift in SHIFTS:
        fitted = FittedRecipe(Recipe(forecaster=spec, samples=SAMPLES), SEED, state)
        methods = {"flat": forecast_flat, "trend": forecast_damped_trend}
        methods["pooled"] = lambda view, fitted=fitted: compute_quantiles(fitted.draw_trajectories(view))
        tables.append(score_replay(build_replay(history, season, shift), methods))
    return pd.concat(tables)


def format_report(tasks: pd.DataFrame) -> str:
    by_replay = summarize_skill(tasks, ["signal", "season", "shift"], "pooled")["relative_wis"].unstack()
    tables = [by_replay]
    for keys in (["signal"], ["timing"], ["shape"], ["phase"], ["shift"]):
        rows = tasks if keys == ["signal"] else tasks[tasks["signal"] == "flu_admissions"]
        tables.append(
            pd.concat({name: summarize_skill(rows, keys, name) for name in ("pooled", "trend")}, axis=1)
        )
    return "\n\n".join(table.round(2).to_string() for table in tables)


if __name__ == "__main__":
    # The final values of every season before the first fold.
    panel = load_training(Home.default(), get_fold(FIRST_SEASON), realtime=False).panel
    print(format_report(pd.concat(score_season(panel, season, Pooled()) for season in tqdm(SEASONS))))
