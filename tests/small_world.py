"""A world small enough to rebuild many times: flu admissions in three locations, 2022-23 and 2023-24."""

from datetime import timedelta

import numpy as np
import pandas as pd

from tapestry_assets.sources.ingest import ingest
from tapestry_assets.sources.overrides import IngestOverrides
from tapestry_models.data.deadlines import CDC_DEADLINES
from tapestry_models.weeks import get_season_weeks, week_date

FOLD = "2023-24"
WEEKS = range(get_season_weeks("2022-23").start, get_season_weeks(FOLD).start + 8)


def build_releases():
    """Each week is first reported at 80%, on the Wednesday after it, and in full a week later."""
    rows = [
        (
            "flu_admissions",
            location,
            week_date(week),
            CDC_DEADLINES.get_deadline(week_date(week + lag)) - timedelta(hours=10),
            round(share * size * (2 + np.sin(week / 8) + 0.1 * np.sin(week * size))),
        )
        for location, size in (("06", 300), ("39", 100), ("US", 2000))
        for week in WEEKS
        for lag, share in ((1, 0.8), (2, 1.0))
    ]
    return pd.DataFrame(rows, columns=["signal", "location", "week_end", "released", "value"])


def ingest_rows(home, rows):
    path = home.root.parent / "rows.parquet"
    rows.to_parquet(path)
    # From Thursday to Saturday, the due round's newest input week has not ended.
    ingest(home, [str(path)], overrides=IngestOverrides(allow_future=True))


def add_plugin(home, source, settings=""):
    """Install the class `Model` of `source` as the recipe `mine`."""
    home.plugins.mkdir(parents=True, exist_ok=True)
    (home.plugins / "mine.py").write_text(source)
    home.recipes.write_text(f"mine:\n  forecaster: mine:Model\n  samples: 8\n{settings}")


def build_plugin_source(fit="training.panel", predict="view.panel", scale="1"):
    """Return a last-value forecaster with a fitted spread. Each argument is an expression that may leak."""
    return f"""
import numpy as np
import pandas as pd
from tapestry_assets.settings.home import Home
from tapestry_assets.store.queries import query_vintages
from tapestry_models.data.archive import Archive

def read_final_panel(weeks):
    tables = [query_vintages(Home.default(), season) for season in ("2022-23", "{FOLD}")]
    return Archive.from_vintages(pd.concat(tables, ignore_index=True)).panel(weeks)

class Model:
    def fit(self, training, seed):
        return {{"spread": np.nanstd(({fit})["flu_admissions"][:, :52], keepdims=True)}}

    def predict(self, state, view, samples, rng):
        last = np.nan_to_num(({predict})["flu_admissions"][-1])
        return last + {scale} * state["spread"] * rng.random((samples, 6, 4, 53))
"""
