from datetime import date

import numpy as np
import pandas as pd
import pytest

from tapestry_models.data.cdc import CDC
from tapestry_models.data.hubs import HUBS, PEAK_WEEK, RATE_CHANGE
from tapestry_models.hub.extra_targets import CATEGORIES, get_default_peak_weeks
from tapestry_models.hub.round_forecast import RoundForecast
from tapestry_models.hub.rules import TasksConfig, build_default_rules
from tapestry_models.hub.tables import build_submission_rows
from tapestry_models.hub.validation import find_violations
from tapestry_models.signals import LEVELS
from tapestry_models.weeks import week_date

LEVEL_IDS = list(map(str, LEVELS))
ROUND = date(2026, 1, 10)
FLU, ED = HUBS["flusight"].targets.values()
OTHER_TASK = {"horizon": "0", "target_end_date": "2026-01-10", "location": "09"}


def build_rows(target=FLU, values=range(23), ids=LEVEL_IDS, **changes):
    task = {"reference_date": "2026-01-10", "horizon": "1", "target_end_date": "2026-01-17", "location": "06"}
    cells = {
        "target": target,
        "output_type": "quantile",
        "output_type_id": ids,
        "value": [str(value) for value in values],
    }
    return pd.DataFrame(task | cells | changes)


def build_samples(count=100, value=3, **changes):
    return build_rows(
        FLU, [value] * count, [f"s{index}" for index in range(count)], output_type="sample", **changes
    )


def list_violations(*tables, hub="flusight", rules=None):
    table = pd.concat(tables, ignore_index=True)
    violations = find_violations(
        table, str(ROUND), rules or build_default_rules(HUBS[hub], ROUND), {"06": 600_000}
    )
    return [str(violation) for violation in violations]


def format_quantiles(quantiles):
    broadcast = np.broadcast_to(quantiles, (6, 1, 53, 23))
    forecast = RoundForecast(CDC, ROUND, np.ones((6, 53), bool), broadcast)
    table = build_submission_rows(HUBS["flusight"], forecast, build_default_rules(HUBS["flusight"], ROUND))
    return table[table["target"] == FLU]


def test_field_case_01_lost_leading_zero_in_a_submission():
    assert {"06", "09"} <= set(format_quantiles(np.zeros(23))["location"])
    assert list_violations(build_rows(location="6")) == [
        f"{FLU}, location 6, horizon 1: location '6' is not one that the hub lists"
    ]


@pytest.mark.parametrize("hub", HUBS)
def test_field_case_04_a_submitted_percent_is_rejected(hub):
    target = HUBS[hub].targets[HUBS[hub].ed_share]
    assert list_violations(build_rows(target, [0.6] * 22 + [2.4]), hub=hub) == [
        f"{target}, location 06, horizon 1: quantile 0.99 is 2.4, above the maximum of 1"
    ]


def test_field_case_12_inexact_levels_are_written_short_and_flagged_when_long():
    assert {"0.15", "0.6"} <= set(format_quantiles(np.zeros(23))["output_type_id"])
    unlisted, missing = list_violations(
        build_rows().replace({"output_type_id": {"0.15": "0.15000000000000002"}})
    )
    assert "'0.15000000000000002' is not one" in unlisted and "0.15 is missing" in missing


def test_field_case_13_crossing_quantiles():
    crossing = [8] * 11 + [12] + [11] + [12] * 10
    assert list_violations(build_rows(values=crossing)) == [
        f"{FLU}, location 06, horizon 1: quantiles cross: 0.55 is 11, below 12 at 0.5"
    ]
    assert format_quantiles(np.array(crossing, float))["value"].tolist()[10:13] == ["8", "11", "12"]
    assert (
        list_violations(build_rows(values=[0] * 22 + [1]))
        == list_violations(build_rows().sample(frac=1, random_state=0))
        == []
    )


def test_field_case_14_incomplete_optional_output():
    shares = build_rows(ED, [0.01] * 23)
    assert list_violations(build_rows(), shares.drop(21)) == [
        f"{ED}, location 06, horizon 1: quantile 0.975 is missing"
    ]
    assert list_violations(build_rows(), shares) == list_violations(build_rows()) == []


def test_field_case_15_more_admissions_than_the_population():
    assert list_violations(build_rows(values=[1] * 22 + [750_000])) == [
        f"{FLU}, location 06, horizon 1: quantile 0.99 is 750000, for a population of 600000"
    ]
    values = [1] * 22 + [600_000]
    assert len(list_violations(build_rows(values=values))) == 1
    assert list_violations(build_rows("wk inc rsv hosp", values), hub="rsv") == []


def test_field_case_16_peak_week_outside_the_season():
    days = ["2025-10-04", *(str(week_date(week)) for week in get_default_peak_weeks("2025-26"))]
    assert (days[1], days[-1]) == ("2025-11-22", "2026-05-23")
    table = build_rows(PEAK_WEEK, [0, 1] + [0] * 26, days, output_type="pmf", horizon="", target_end_date="")
    assert list_violations(table) == [
        f"{PEAK_WEEK}, location 06: pmf '2025-10-04' is not one that the hub lists"
    ]


@pytest.mark.parametrize(
    ("probabilities", "causes"),
    [
        ([0.5, 0.4, 0.3, 0, -0.2], ["pmf large_increase is -0.2, below the minimum of 0"]),
        ([0.333, 0.333, 0.333, 0, 0], ["probabilities sum to 0.999, not 1"]),
        ([0.5, 0.5 + 1e-12, 0, 0, 0], []),
    ],
)
def test_field_case_17_probabilities(probabilities, causes):
    violations = list_violations(build_rows(RATE_CHANGE, probabilities, CATEGORIES, output_type="pmf"))
    assert [violation.split(": ")[1] for violation in violations] == causes


@pytest.mark.parametrize(
    ("tables", "cause"),
    [
        ([build_rows().drop(columns="horizon")], "the columns must be"),
        ([build_rows().assign(model="x")], "the columns must be"),
        ([build_rows()[:0]], "there are no rows"),
        ([build_rows(), build_rows()[:1]], "quantile 0.01 appears more than once"),
        ([build_rows(values=[*range(22), ""])], "quantile 0.99 is '', not a number"),
        ([build_rows(target_end_date="2026-01-24")], "is not the reference date plus 1 week(s)"),
        ([build_rows(reference_date="2026-01-17", horizon="0")], "'2026-01-17' is not the file's round"),
        ([build_rows("wk {inc} flu")], "accepts no 'quantile' rows of the target 'wk {inc} flu'"),
        ([build_rows(horizon="1.0")], "horizon '1.0' is not one"),
        ([build_rows(), build_samples(99)], "there are 99 samples, not 100"),
        ([build_rows(), build_samples().replace("s1", "s" * 16)], "over 15 characters"),
        (
            [build_rows(), build_samples(), build_rows(**OTHER_TASK), build_samples(**OTHER_TASK)],
            "does not link all",
        ),
    ],
)
def test_each_violation_is_reported_without_false_positives(tables, cause):
    violations = list_violations(*tables)
    assert violations and all(cause in violation for violation in violations)


def test_all_violations_are_listed_together():
    assert (
        len(
            list_violations(
                build_rows(location="6"), build_rows(values=[-1] * 2 + [0] * 21), build_rows(ED, [0] * 23)[1:]
            )
        )
        == 4
    )


def test_the_hubs_own_requirements_apply():
    rules = build_default_rules(HUBS["flusight"], ROUND)
    task = rules.model_tasks[0]
    assert list_violations(build_rows(), build_samples(), rules=rules) == []
    assert list_violations(build_samples(), rules=rules) == [
        f"{FLU}, location 06, horizon 1: the hub requires quantile rows for this task"
    ]
    assert (
        "is 2.5, not a whole number"
        in list_violations(build_rows(), build_samples(value=2.5), rules=rules)[0]
    )
    task.task_ids["location"].required = ["US"]
    (violation,) = list_violations(build_rows(), rules=rules)
    assert "location US: the hub requires this task" in violation


def test_a_target_that_starts_in_a_later_round_is_rejected():
    rules = build_default_rules(HUBS["flusight"], ROUND)
    rules.model_tasks[1].task_ids["reference_date"].optional = ["2026-01-17"]
    (violation,) = list_violations(
        build_rows(), build_rows(ED, [0] * 23), rules=TasksConfig(rounds=[rules]).get_round_rules(str(ROUND))
    )
    assert f"accepts no 'quantile' rows of the target '{ED}'" in violation
