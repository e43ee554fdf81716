"""The wastewater index computed from site samples at each release time."""

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tapestry_assets.sources.ingest import ingest
from tapestry_models.data.wastewater import compute_index_releases
from tapestry_models.errors import TapestryError
from tests.ingest_helpers import query_rows, query_values, run_cli, write_csv

SIGNAL = "flu_wastewater"
STEP = np.repeat([0.0, 1.0], 13)  # As logs: P10 is 0, and the SD is sqrt(0.26).
HIGH = np.exp(1 / np.sqrt(0.26))
FIRST_INDEX_DAY = "2024-07-01"  # When the 26th week is published.


def build_site(name, logs, location="AL", method="m", first_day="2024-01-03", delay_days=5):
    """A sample every Wednesday, published the next Monday."""
    days = pd.date_range(first_day, periods=len(logs), freq="7D")
    keys = {"signal": SIGNAL, "location": location, "site": name, "method": method, "day": days}
    return pd.DataFrame(
        {**keys, "released": days + pd.Timedelta(days=delay_days), "concentration": np.exp(logs)}
    )


def build_three_sites(logs=STEP):
    return [build_site(name, logs) for name in "abc"]


def ingest_samples(home, *sites, name="samples.csv"):
    pd.concat(sites).to_csv(path := home.root.parent / name, index=False)
    return ingest(home, [str(path)])[0]


def query_index(home, day="2099-01-01"):
    return list(query_values(home, day, SIGNAL).values())


def test_the_index_is_the_median_of_established_sites(home):
    sites = [
        build_site("a", STEP),
        build_site("b", 5 + 3 * STEP),
        build_site("c", STEP[::-1]),
        build_site("new", 9 * STEP[:25]),
    ]
    ingest_samples(
        home,
        *sites,
        build_site("d", STEP, "AK"),
        build_site("e", STEP, "AK"),
        build_site("f", STEP - np.inf, "AK"),
    )
    assert query_index(home, "2024-06-30") == []
    assert next(iter(query_values(home, FIRST_INDEX_DAY, SIGNAL))) == ("01", "2024-01-06")
    assert query_index(home, FIRST_INDEX_DAY) == pytest.approx([1] * 13 + [HIGH] * 13)


def test_a_week_is_averaged_and_a_site_counts_once(home):
    # Site c's two samples a week are one low and one high: 52 logs, whose SD is sqrt(13 / 51).
    twice_weekly = [build_site("c", STEP), build_site("c", 1 - STEP, first_day="2024-01-04", delay_days=4)]
    methods = [build_site("a", STEP, method=name) for name in "xyz"]
    ingest_samples(
        home, *methods, build_site("b", 1 - STEP), *twice_weekly, twice_weekly[0][:3]
    )  # Repeated rows count once.
    assert query_index(home) == pytest.approx([(1 + np.exp(np.sqrt(51 / 13))) / 2] * 26)


def test_later_samples_move_the_baseline_of_later_releases_only(home):
    ingest_samples(home, *build_three_sites())
    first = query_rows(home, "FROM releases ORDER BY ALL")
    summary = ingest_samples(
        home, *(samples[::-1] for samples in build_three_sites(np.r_[STEP, 0.5]))
    )  # The SD becomes 0.5.
    assert (summary.existing_row_count, summary.added_row_count) == (26, 14)
    assert query_rows(home, "FROM releases WHERE released < '2024-07-08' ORDER BY ALL") == first
    assert query_index(home, "2024-07-07") == pytest.approx([1] * 13 + [HIGH] * 13)
    assert query_index(home, "2024-07-08") == pytest.approx(np.exp([0] * 13 + [2] * 13 + [1]))


def test_a_withdrawn_sample_counts_until_it_is_withdrawn(home):
    ingest_samples(home, *build_three_sites(), build_site("a", [np.nan], delay_days=200))
    assert (len(query_index(home, "2024-07-20")), query_index(home, "2024-07-21")) == (26, [])


def test_incomplete_week_enters_at_the_next_release(home):
    ingest_samples(home, *(build_site(name, np.r_[STEP, 0.5], delay_days=1) for name in "abc"))
    assert (len(query_index(home, "2024-06-27")), len(query_index(home, "2024-07-04"))) == (25, 26)


@settings(max_examples=4)
@given(st.integers(0, 1000))
def test_no_release_depends_on_later_samples(seed):
    rng = np.random.default_rng(seed)
    sites = [build_site(name, rng.normal(size=32), delay_days=7 * rng.integers(3)) for name in "abcda"]
    samples = pd.concat(sites, ignore_index=True).assign(source="", pcr_target="")
    samples["released"] = samples["released"].dt.tz_localize("UTC")
    cutoff = pd.Timestamp("2024-07-20", tz="UTC")
    all_releases, early_releases = (
        compute_index_releases(samples),
        compute_index_releases(samples[samples["released"] <= cutoff]),
    )
    assert 0 < len(early_releases) < len(all_releases)
    pd.testing.assert_frame_equal(
        all_releases[all_releases["released"] <= cutoff], early_releases, check_exact=True
    )


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"site": ""}, "line 80: the sample has no site"),
        ({"concentration": -1}, "line 80: .* negative"),
        ({"released": pd.Timestamp("2024-01-02")}, "line 80: .* release before its day"),
        ({"released": pd.NaT}, "line 80: Invalid date '' in column released"),
        ({"signal": "flu_ed"}, "line 80: .*flu_wastewater"),
    ],
)
def test_invalid_sample_rejects_the_file(home, overrides, message):
    with pytest.raises(TapestryError, match=message):
        ingest_samples(home, *build_three_sites(), build_site("d", [0]).assign(**overrides))


def test_too_few_samples_and_too_many_release_times_are_rejected(home):
    with pytest.raises(TapestryError, match="too few samples for an index"):
        ingest_samples(home, *build_three_sites(STEP[:25]))
    with pytest.raises(TapestryError, match="2,001 release times"):
        ingest_samples(home, build_site("a", np.zeros(2001)))


@pytest.mark.parametrize("order", [1, -1])
def test_computed_index_cannot_be_mixed_with_a_precomputed_one(home, tmp_path, order):
    precomputed = write_csv(tmp_path / "levels.csv", f"{SIGNAL},AL,2024-01-06,2024-01-12,3")
    first, second = [lambda: ingest_samples(home, *build_three_sites()), lambda: ingest(home, [precomputed])][
        ::order
    ]
    first()
    with pytest.raises(TapestryError, match="cannot be mixed"):
        second()


@pytest.mark.parametrize("first_day", ["2024-01-04", "2025-01-01"])
def test_a_locations_samples_come_from_one_file(home, first_day):
    ingest_samples(home, *build_three_sites())
    before = query_index(home)
    with pytest.raises(TapestryError, match="01 already comes from the samples in 'samples"):
        ingest_samples(
            home, *(build_site(name, 1 - STEP, first_day=first_day) for name in "xyz"), name="more.csv"
        )
    assert query_index(home) == before
    alaska = [build_site(name, STEP, "AK", first_day=first_day) for name in "xyz"]
    summary = ingest_samples(home, *alaska, build_site("lone", STEP, "AZ"), name="more.csv")
    assert len(query_index(home)) == 2 * len(before)
    assert f"{SIGNAL} in 04" in str(summary)


def test_corrected_samples_replace_the_index_unless_they_add_a_release(home):
    ingest_samples(home, *build_three_sites())
    before = query_index(home)
    with pytest.raises(TapestryError, match="tapestry undo 1"):
        ingest_samples(home, *build_three_sites(np.r_[1 - STEP, 1]))
    ingest_samples(home, *build_three_sites(1 - STEP))
    corrected = query_index(home)
    run_cli("undo")
    assert query_index(home) == before != corrected
    run_cli("undo")
    ingest_samples(home, *build_three_sites(1 - STEP))
    assert query_index(home) == corrected


def test_samples_of_another_signal_are_refused(home, tmp_path):
    path = tmp_path / "samples.csv"
    path.write_text("signal,location,site,day,released,concentration\nflu_ed,39,a,2026-01-03,2026-01-07,1\n")
    with pytest.raises(TapestryError, match="Unknown signal 'flu_ed'"):
        ingest(home, [path])
