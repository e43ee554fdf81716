"""The shortcuts that keep a round of many series fast."""

import pandas as pd
import pytest

from tapestry_models.data.archive import Archive
from tapestry_models.forecasting import rounds
from tapestry_models.recipes.recipe import Baseline, Recipe
from tests.small_domains import LAKES

ROUND = 850


def build_archive(location_count):
    rows = pd.DataFrame(
        {"signal": "flu_visits", "location": LAKES.location_keys[:location_count], "value": 5.0}
    )
    week_end, reference = map(pd.Timestamp, (LAKES.get_week_end(ROUND - 1), LAKES.get_reference_date(ROUND)))
    return Archive.from_vintages(rows.assign(week_end=week_end, round=reference, released=week_end), LAKES)


@pytest.mark.parametrize(("location_count", "expected"), [(2, 600), (4, 300), (6, 256)])
def test_sample_count_falls_with_the_series_that_have_data(monkeypatch, location_count, expected):
    monkeypatch.setattr(rounds, "MANY_SERIES", 2)
    fitted = rounds.FittedRecipe(Recipe(forecaster=Baseline(), samples=600), 0, {})
    assert (
        len(fitted.predict_round(fitted.build_view(build_archive(location_count), ROUND)).draws) == expected
    )
