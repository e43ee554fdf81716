"""Runs a recipe on an in-memory archive of any domain, with no store."""

import json
import sys
from types import SimpleNamespace

import numpy as np
import pandas as pd

from tapestry_assets.engine.adapters.states import encode_state
from tapestry_assets.engine.fitted_recipes import ModelEnvironment, create_fitted_recipe, create_forecaster
from tapestry_assets.settings.recipes import load_recipes
from tapestry_models.data.archive import Archive
from tapestry_models.data.training import Training
from tapestry_models.synthetic.replays import build_vintage_rows
from tapestry_models.weeks import get_season_weeks

FIRST_ROUND = get_season_weeks("2024-25").start

# Forecasts `factor * (0.5 + level)` times each requested series' last value. `HOOK` is a test's own code.
SCRIPT = """
import csv, json, os, sys, time
*options, inputs, output = sys.argv[1:]
request, factor = json.load(open(inputs + "/request.json")), 1
rows = list(csv.DictReader(open(inputs + "/data.csv")))
HOOK
keys = ["signal", "location", *request.get("groups", ())]
last = {tuple(row[key] for key in keys): float(row["value"]) for row in rows}
with open(output, "w") as file:
    csv.writer(file).writerows(
        [[*keys, "horizon", "output_type", "output_type_id", "value"]]
        + [
            [*key, horizon, "quantile", level, factor * (0.5 + level) * value]
            for key, value in last.items() if key[0] in request["targets"]
            for horizon in request["horizons"] for level in request["levels"]
        ]
    )
"""


def write_script(home, hook="", name="model.py"):
    """Write `SCRIPT` to the home's plug-ins, and return the YAML list that runs it."""
    home.plugins.mkdir(parents=True, exist_ok=True)
    (home.plugins / name).write_text(SCRIPT.replace("HOOK", hook))
    return json.dumps([sys.executable, "-IS", f"plugins/{name}"])


def build_archive(domain, signals=None, week_count=60):
    """Location `i` has values near `10 * (i + 1)`, until four weeks after `FIRST_ROUND`."""
    weeks, values = np.arange(week_count)[:, None], np.full((FIRST_ROUND + 4, len(domain.locations)), np.nan)
    sizes = 10 * np.arange(1, values.shape[1] + 1)
    values[-week_count:] = np.round(sizes * (1 + 0.3 * np.sin(weeks / 6) + 0.05 * np.sin(weeks * sizes)))
    rows = [build_vintage_rows(signal, values, 0, domain) for signal in signals or domain.target_names]
    return Archive.from_vintages(pd.concat(rows), domain)


def fit_recipe(home, archive, text, seed=42, **options):
    """Fit the recipe whose YAML settings are `text` on the weeks before `FIRST_ROUND`."""
    home.root.mkdir(exist_ok=True)
    home.recipes.write_text(f"mine: {{samples: 64, {text}}}")
    recipe, environment = load_recipes(home)["mine"], ModelEnvironment(home, archive.domain, **options)
    known = archive.until(FIRST_ROUND)
    training = Training(known.panel(FIRST_ROUND), known.reports(FIRST_ROUND), ("2023-24",))
    state = encode_state(
        create_forecaster(environment, recipe, seed, FIRST_ROUND).fit(training, seed), "mine"
    )
    return create_fitted_recipe(
        environment, recipe, seed, {"forecaster": SimpleNamespace(read_state=state.copy)}
    )


def predict_round(fitted, archive, round_=FIRST_ROUND):
    return fitted.predict_round(fitted.build_view(archive, round_))
