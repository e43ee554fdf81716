from dataclasses import replace

import numpy as np
import pytest

from tapestry_assets.engine.adapters.inputs import ModelScope, get_reported_panel
from tapestry_assets.engine.adapters.outputs import parse_prediction
from tapestry_models.data.cdc import CDC
from tapestry_models.data.masking import MaskReason
from tapestry_models.data.views import build_view
from tapestry_models.errors import TapestryError
from tests.model_helpers import FIRST_ROUND, build_archive
from tests.small_domains import LAKES

DOMAIN = replace(CDC, levels=(0.25, 0.5, 0.75))
HEADER = "signal,location,horizon,output_type,output_type_id,value"
CALIFORNIA, US = DOMAIN.location_indices["06"], DOMAIN.location_indices["US"]


def parse_rows(*rows, header=HEADER):
    scope = ModelScope(DOMAIN, 42, ("flu_admissions",), None)
    return parse_prediction("output.csv", "\n".join([header, *rows]).encode(), scope, 4)


def format_quantiles(values=(1, 2, 3), task="flu_admissions,06,0"):
    return [f"{task},quantile,{level},{value}" for level, value in zip(DOMAIN.levels, values, strict=False)]


def test_a_file_in_the_hubs_format_as_r_writes_it_is_accepted():
    rows = [
        *format_quantiles((1.25, 2, "3e+00"), '"wk inc flu hosp",6,1'),
        '"wk inc flu hosp",6,1,quantile,0.3,1.5',
        '"wk inc flu hosp",6,-1,quantile,0.5,9',
        '"wk flu hosp rate change",6,1,pmf,stable,1',
        '"peak inc flu hosp",6,NA,quantile,0.5,9',
        *format_quantiles(task="rsv_admissions,06,0"),
        *format_quantiles(["NA"] * 3, "flu_admissions,US,0"),
    ]
    quantiles = parse_rows(
        *(f"x,{row}" for row in rows), header="note," + HEADER.replace("signal", "target")
    ).quantiles
    assert quantiles[0, 1, CALIFORNIA].tolist() == [1.25, 2, 3]
    assert np.isfinite(quantiles).sum() == 3


def test_samples_keep_their_trajectories_and_give_the_quantiles():
    rows = [
        f"flu_admissions,{location},{horizon},sample,{name},{value + horizon}"
        for location, samples in (("06", {"b": 30, "a": 10, "c": 20}), ("US", {"a": 100, "c": 200, "b": 300}))
        for name, value in samples.items()
        for horizon in (0, 1)
    ]
    quantiles, draws, _ = parse_rows(*rows, *format_quantiles())
    assert draws[:, 0, 1, CALIFORNIA].tolist() == [31, 31, 11, 21]
    assert draws[:, 0, 0, US].tolist() == [300, 300, 100, 200]
    assert quantiles[0, :2, CALIFORNIA].tolist() == [[1, 2, 3], [16, 21, 26]]
    assert np.isnan(quantiles[0, 2:]).all() and np.isnan(draws[:, 0, 2:]).all()


def test_more_samples_than_requested_are_thinned_evenly():
    _, draws, _ = parse_rows(*(f"flu_admissions,06,0,sample,{value},{value}" for value in range(100)))
    assert draws[:, 0, 0, CALIFORNIA].tolist() == [0, 25, 50, 75]


def test_a_file_with_only_a_header_forecasts_nothing():
    assert np.isnan(parse_rows().quantiles).all()


@pytest.mark.parametrize(
    ("rows", "message"),
    [
        (format_quantiles((1, 3, 2)), "line 2: this task's quantiles decrease"),
        (format_quantiles((1, 2)), "no value for the level 0.75"),
        (format_quantiles((1, "NA", 3)), "no value for the level 0.5"),
        (format_quantiles((1, 2, "Inf")), "line 4: the value is infinite"),
        (format_quantiles((1, 2, "many")), "line 4: Invalid number 'many'"),
        (format_quantiles() * 2, "line 5: an earlier row has the same task"),
        (format_quantiles(task="flu_admission,06,0"), "Did you mean 'flu_admissions'"),
        (format_quantiles(task="flu_admissions,Atlantis,0"), "line 2: .*Atlantis"),
        (format_quantiles(task="flu_admissions,06,"), "the horizon is missing"),
        (["flu_admissions,06,0,quantile,50,1"], "must be from 0 to 1"),
        (["flu_admissions,06,0,quantiles,0.5,1"], "Did you mean 'quantile'"),
        (["flu_admissions,06,0,sample,1,1"], "two or more samples"),
        ([f"flu_admissions,06,{index // 2},sample,{index},1" for index in range(4)], "at every horizon"),
    ],
)
def test_an_invalid_file_names_the_line_and_the_cause(rows, message):
    with pytest.raises(TapestryError, match=message):
        parse_rows(*rows)


def test_a_report_that_is_masked_as_invalid_is_given_as_published():
    archive = build_archive(LAKES)
    rows = archive.changes["flu_visits"]
    rows.value[(rows.week == FIRST_ROUND - 5) & (rows.location == 3)] = 4000
    view = build_view(archive, FIRST_ROUND, "realtime")
    assert view.masks["flu_visits"][-5, 3] == MaskReason.OUTLIER
    assert get_reported_panel(view)["flu_visits"][-5, 3] == 4000
