"""A round whose deadline the tests move, and hub configs that move it."""

import json
from datetime import date, datetime, timedelta

from tapestry_models.data.hubs import HUBS
from tapestry_models.weeks import EASTERN

ROUND = date(2024, 1, 13)  # Usually due on Wednesday 2024-01-10.
ROUNDS = [str(ROUND + timedelta(weeks=week)) for week in range(-4, 6)]
MONDAY_NIGHT = datetime(2024, 1, 15, 23, tzinfo=EASTERN)


def build_tasks(end=-3, dedicated_end=None, hub="flusight", rounds=ROUNDS):
    """A tasks.json with one shared block and, given `dedicated_end`, a block for ROUND."""
    blocks = [(rounds, end)]
    if dedicated_end is not None:
        blocks = [([day for day in rounds if day != str(ROUND)], end), ([str(ROUND)], dedicated_end)]
    targets = {"optional": list(HUBS[hub].targets.values())}
    round_blocks = [
        {
            "model_tasks": [
                {"task_ids": {"reference_date": {"optional": days}, "target": targets}, "output_type": {}}
            ],
            "submissions_due": {"relative_to": "reference_date", "start": -6, "end": block_end},
        }
        for days, block_end in blocks
    ]
    return json.dumps({"rounds": round_blocks})


def select_moved(due_dates):
    return {str(round_): str(day) for round_, day in due_dates.items() if (day - round_).days != -3}
