"""Two small domains that differ from `cdc` in every respect that code might assume."""

from datetime import time
from zoneinfo import ZoneInfo

from tapestry_models.data.deadlines import Deadlines
from tapestry_models.data.domain import Domain, Location, Target
from tapestry_models.data.hubs import Hub
from tapestry_models.signals import LEVELS

# A hub whose rounds are Wednesdays and whose weeks end on Sunday, with no populations or coordinates.
ALPINE = Domain(
    "alpine",
    locations=tuple(map(Location, ("AT", "CH", "LI"))),
    targets=(Target("ILI incidence", "rate"), Target("flu share", "percent", "flu", locations=("CH",))),
    hubs=(
        Hub(
            "alpine",
            {"ILI incidence": "ILI incidence", "flu share": "flu share"},
            "hub-ensemble",
            "hub-baseline",
            round_column="origin_date",
        ),
    ),
    deadlines=Deadlines(0, time(23, 59), ZoneInfo("Europe/Zurich"), reference_weekday=2),
    horizons=(1, 2, 3),
    levels=(0.025, 0.05, 0.1, 0.25, 0.5, 0.75, 0.9, 0.95, 0.975),
    first_season="2024-25",
    horizon_offset_days=-10,
)

# A health department with age groups and a parent region, and no hub.
LAKES = Domain(
    "lakes",
    locations=tuple(
        Location(code, groups=(age,), parent=None if code == "region" else f"region / {age}")
        for code in ("athens", "=o'brien <b>", "region")
        for age in ("0-17", "18+")
    ),
    targets=(Target("flu_visits", "count", "flu"),),
    hubs=(Hub("lakes", {"flu_visits": "flu_visits"}, is_local=True),),
    deadlines=Deadlines(-3, time(17), ZoneInfo("America/Chicago")),
    horizons=(0, 1, 2, 3),
    levels=LEVELS,
    first_season="2023-24",
    group_columns=("age_group",),
    sums_children=True,
)
