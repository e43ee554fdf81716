"""The small world with a hub ensemble for `FOLD`, recent weeks for the due round, and a cheap recipe."""

from datetime import UTC, datetime, timedelta

import numpy as np
import pandas as pd

from tapestry_assets.store.writing import create_command_id, open_transaction
from tapestry_models.data.deadlines import CDC_DEADLINES
from tapestry_models.data.hubs import HUBS
from tapestry_models.signals import HORIZONS, LEVELS, QUANTILE_COLUMNS, TASK_COLUMNS
from tapestry_models.weeks import get_week_index, week_date
from tests.small_world import FOLD, WEEKS, build_releases, ingest_rows

RECIPES = "quick: {base: baseline, samples: 8}\n"
COLUMNS = ["signal", "location", "week_end", "released", "value"]
SIZES = {"06": 300, "39": 100, "US": 2000}


def get_due_round():
    return CDC_DEADLINES.get_coming_round(datetime.now(UTC))


def create_scored_world(home, last_release=None):
    hub, rounds = HUBS["flusight"], pd.to_datetime([week_date(week) for week in WEEKS[-6:-3]])
    tasks = pd.MultiIndex.from_product([["flu_admissions"], rounds, SIZES, HORIZONS], names=TASK_COLUMNS)
    quantiles = np.outer([SIZES[name] for name in tasks.get_level_values("location")], np.array(LEVELS) * 4)
    ensemble = pd.DataFrame(quantiles, tasks, list(QUANTILE_COLUMNS)).reset_index()
    releases = build_releases().astype({"signal": "category", "location": "category", "value": float})
    releases = releases[releases["released"] <= last_release] if last_release else releases
    with open_transaction(home, hub.name, create_command_id()) as change:
        change.add_releases(releases.assign(week_end=pd.to_datetime(releases["week_end"])), "hub table")
        change.add_forecasts(ensemble, hub.name, hub.ensemble, FOLD)
    home.recipes.write_text(RECIPES)


def ingest_revision(home, value=9000):
    """Revise an input of `FOLD`'s scored rounds, and none of its training data."""
    week = WEEKS[-6]
    released = CDC_DEADLINES.get_deadline(week_date(week + 1)) - timedelta(hours=1)
    ingest_rows(
        home, pd.DataFrame([("flu_admissions", "US", week_date(week), released, value)], columns=COLUMNS)
    )


def ingest_recent_weeks(home, week_count=8, scale=1, minutes=0):
    """Ingest the weeks before the due round, each released `minutes` after it ended."""
    due = get_week_index(get_due_round())
    rows = [
        (
            "flu_admissions",
            location,
            day,
            pd.Timestamp(day, tz=UTC) + timedelta(days=1, minutes=minutes),
            size * scale,
        )
        for day in map(week_date, range(due - week_count, due))
        for location, size in SIZES.items()
    ]
    ingest_rows(home, pd.DataFrame(rows, columns=COLUMNS))
