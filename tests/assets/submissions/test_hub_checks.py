"""`validations.yml`, hubValidations' checks of files, and the metadata that each hub gets."""

import json
from datetime import date, timedelta

import pandas as pd
import pytest

from tapestry_assets.settings.team import read_team
from tapestry_assets.sources.ingest import ingest
from tapestry_assets.sources.overrides import IngestOverrides
from tapestry_assets.submissions.hub_config import load_season_rules, read_clone_config, read_ingested_config
from tapestry_assets.submissions.validate import find_file_violations
from tapestry_models.data.hubs import FLUSIGHT, HUBS, PEAK_WEEK
from tapestry_models.errors import TapestryError
from tapestry_models.hub.rules import build_default_rules
from tapestry_models.hub.season_rules import get_season_rules
from tapestry_models.hub.tables import clip_to_bounds
from tapestry_models.notes import collect_notes
from tapestry_models.places import LOCATIONS
from tapestry_models.weeks import get_week_end
from tests.ingest_helpers import Clone
from tests.models.hub.test_validation import ED, FLU, ROUND, build_rows, build_samples

NAME = f"{ROUND}-Team-model"
VALIDATIONS = """
default:
  validate_model_data:
    shares:
      fn: cstm_check_tbl_value_max
      args:
        targets: !expr list(target = 'wk inc flu prop ed visits')
        max_value: 0.25
    counts:
      fn: cstm_check_tbl_value_max_popn_frac
      args:
        targets: !expr list(list(target = c("wk inc flu hosp", "2L")))
        output_types: !expr c('quantile')
        popn_frac: 0.005
"""
SCHEMA = {
    "properties": {
        "model_version": {"type": "string"},
        "website_url": {"format": "uri"},
        "email": {"format": "email"},
    }
}


def write_file(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)
    return path


def format_tasks(rules, start=-6, end=-3):
    round_ = rules.model_dump(by_alias=True, exclude_defaults=True)
    return json.dumps({"rounds": [round_ | {"submissions_due": {"start": start, "end": end}}]})


def save_csv(directory, *tables, name=NAME):
    return write_file(directory / f"{name}.csv", pd.concat(tables).to_csv(index=False))


def save_parquet(directory, **types):
    table = build_rows().astype({"horizon": "int64", "value": float})
    dates = {name: table[name].map(date.fromisoformat) for name in ("reference_date", "target_end_date")}
    table.assign(**dates).astype(types).to_parquet(directory / f"{NAME}.parquet")
    return directory / f"{NAME}.parquet"


def find_causes(path, hub, **options):
    return [violation.cause for violation in find_file_violations(path, read_clone_config(hub), **options)]


@pytest.fixture
def hub(tmp_path):
    write_file(tmp_path / "hub/hub-config/tasks.json", format_tasks(build_default_rules(FLUSIGHT, ROUND)))
    write_file(tmp_path / "hub/hub-config/validations.yml", VALIDATIONS)
    write_file(tmp_path / "hub/hub-config/model-metadata-schema.json", json.dumps(SCHEMA))
    write_file(tmp_path / "hub/auxiliary-data/locations.csv", "location,population\n06,600000\n09,600100")
    return tmp_path / "hub"


def test_bounds_are_inclusive_and_apply_to_quantiles_only(hub, tmp_path):
    path = save_csv(
        tmp_path, build_rows(FLU, [3000] * 23), build_rows(ED, [0.25] * 23), build_samples(value=3001)
    )
    assert find_causes(path, hub) == []
    path = save_csv(tmp_path, build_rows(FLU, [0] * 22 + [3001]), build_rows(ED, [0] * 22 + [0.2501]))
    assert find_causes(path, hub) == [
        "quantile 0.99 is 0.2501, above the hub's plausibility bound of 0.25",
        "quantile 0.99 is 3001, above the hub's plausibility bound of 3000 (0.5% of the population)",
    ]


def test_a_rounds_section_overrides_the_default(hub, tmp_path):
    override = "%s: {validate_model_data: {shares: {args: {max_value: 0.5}}}}"
    path = save_csv(tmp_path, build_rows(ED, [0] * 22 + [0.4]))
    for reference, violation_count in ((ROUND, 0), ("2026-01-17", 1)):
        write_file(hub / "hub-config/validations.yml", VALIDATIONS + override % reference)
        assert len(find_causes(path, hub)) == violation_count


def test_clipping_keeps_counts_integral_and_other_values_unchanged(hub):
    config = read_clone_config(hub)
    table = pd.concat(
        [build_rows(FLU, [7] * 22 + [5000], location="09"), build_rows(ED, ["1e-05"] * 22 + [0.9])],
        ignore_index=True,
    )
    with collect_notes() as notes:
        clipped = clip_to_bounds(table, config.validations.parse_checks(), config.populations)
    assert clipped["value"].tolist() == ["7"] * 22 + ["3000"] + ["1e-05"] * 22 + ["0.25"]
    assert len(notes) == 2


@pytest.mark.parametrize(
    ("entry", "reason"),
    [
        ("{fn: cstm_other}", "does not implement"),
        (
            "{fn: cstm_check_tbl_value_max, args: {max_value: !expr 1 / 4}}",
            "unsupported R expression '1 / 4'",
        ),
        (
            "{fn: cstm_check_tbl_value_max, args: {max_value: 1, horizons: 0}}",
            "unsupported argument horizons",
        ),
        ("{fn: opt_check_tbl_counts_lt_popn, args: {popn_file_path: b.csv}}", "argument popn_file_path"),
    ],
)
def test_an_unsupported_check_is_named_and_the_others_run(hub, tmp_path, entry, reason):
    write_file(hub / "hub-config/validations.yml", f"{VALIDATIONS}    extra: {entry}")
    with collect_notes() as notes:
        assert len(find_causes(save_csv(tmp_path, build_rows(ED, [0] * 22 + [0.3])), hub)) == 1
    assert any(text.startswith("Check extra (") and reason in text for text in notes)


def test_a_configured_date_difference_is_checked(hub, tmp_path):
    entry = "    gap: {fn: opt_check_tbl_col_timediff, args: {timediff: !expr 'lubridate::weeks(2L)'}}"
    write_file(hub / "hub-config/validations.yml", VALIDATIONS + entry)
    assert find_causes(
        save_csv(tmp_path, build_rows(), build_rows(horizon="2", target_end_date="2026-01-24")), hub
    ) == ["target_end_date 2026-01-17 is not the reference date plus 2 week(s)"]


@pytest.mark.parametrize(
    "types",
    [
        {"horizon": float},
        {"reference_date": str},
        {"value": int},
        {"output_type_id": float},
        {"target": "category"},
    ],
)
def test_field_case_30_parquet_column_types(hub, tmp_path, types):
    assert find_causes(save_parquet(tmp_path), hub) == []
    (cause,) = find_causes(save_parquet(tmp_path, **types), hub)
    assert cause.startswith(f"column {next(iter(types))} has type")


def test_field_case_30_sample_ids_in_two_model_tasks(hub, tmp_path):
    shares = build_samples(value=0.1).assign(target=ED)
    (cause,) = find_causes(save_csv(tmp_path, build_rows(), build_samples(), shares), hub)
    assert "also occur in another model task" in cause
    shares["output_type_id"] += "-ed"
    assert find_causes(save_csv(tmp_path, build_rows(), build_samples(), shares), hub) == []


def test_samples_may_span_locations_only_if_all_do(hub, tmp_path):
    tables = [build_rows(), build_samples(), build_rows(location="09"), build_samples(location="09")]
    assert find_causes(save_csv(tmp_path, *tables), hub) == []
    tables[-1] = tables[-1].replace("s0", "other")
    causes = find_causes(save_csv(tmp_path, *tables), hub)
    assert (
        causes == ["its sample ids do not all span the same values of reference_date, target, location"] * 2
    )


def test_field_case_30_two_files_for_one_round(hub, tmp_path):
    path, other = save_csv(tmp_path, build_rows()), save_parquet(tmp_path)
    assert "one file per model and round" in find_causes(path, hub)[0]
    other.move(write_file(hub / "model-output/Team-model" / other.name, ""))
    assert "one file per model and round" in find_causes(path, hub)[0]


def test_the_format_must_be_one_that_the_hub_accepts(hub, tmp_path):
    write_file(hub / "hub-config/admin.json", '{"file_format": ["parquet"], "timezone": "US/Eastern"}')
    assert find_causes(save_csv(tmp_path, build_rows()), hub) == [
        "the hub accepts only these formats: parquet"
    ]


@pytest.mark.parametrize("root", ["hub", "out"])
def test_metadata_must_exist_in_the_hub_or_beside_the_submission(hub, tmp_path, root):
    path = save_csv(tmp_path / "out/model-output/Team-model", build_rows())
    write_file(hub / "model-metadata/Other-model.yml", "")
    assert "Team-model.yml is neither" in find_causes(path, hub)[0]
    write_file(tmp_path / root / "model-metadata/Team-model.yaml", "")
    assert find_causes(path, hub) == []


def test_the_submission_window_is_a_violation_only_when_enforced(hub, tmp_path):
    path = save_csv(tmp_path, build_rows())
    with collect_notes() as notes:
        assert find_causes(path, hub) == []
    assert any("--enforce-window" in text for text in notes)
    assert "window, 2026-01-04 to 2026-01-07" in find_causes(path, hub, enforce_window=True)[0]
    start, end = (str(date.today() + timedelta(days=days)) for days in (-2, 2))
    write_file(hub / "hub-config/tasks.json", format_tasks(build_default_rules(FLUSIGHT, ROUND), start, end))
    assert find_causes(path, hub, enforce_window=True) == []


@pytest.mark.parametrize(
    ("line", "violation_count"),
    [
        *(("website_url: www.example.org", 1), ("website_url: https://example.org/a?b", 0)),
        *(("email: team@example", 1), ("email: a b@example.org", 1), ("email: a.b+c@my-site.example.org", 0)),
        *(("model_version: 2026-01-05", 0), ("model_version: 1.10", 1), ("model_version: '1.10'", 0)),
    ],
)
def test_field_cases_30_and_31_metadata_values(hub, tmp_path, line, violation_count):
    path = write_file(tmp_path / "Team-model.yml", f"team_abbr: Team\nmodel_abbr: model\n{line}")
    assert len(find_causes(path, hub)) == violation_count


def test_metadata_location_and_model_limit(hub):
    limit = "  validate_model_metadata: {limit: {fn: opt_check_metadata_team_max_model_n, args: {n_max: 1}}}"
    write_file(hub / "hub-config/validations.yml", VALIDATIONS + limit)
    write_file(hub / "model-metadata/Team-old.yml", "")
    path = write_file(hub / "model-output/Team-new/Team-new.yml", "team_abbr: Team\nmodel_abbr: new")
    assert find_causes(path, hub) == [
        "the file must be directly in model-metadata",
        "the team has 2 models, above the hub's maximum of 1",
    ]


def test_an_unreadable_validations_file_fails_validate_but_not_the_other_config(home, hub, tmp_path):
    files = {
        "hub-config/tasks.json": format_tasks(build_default_rules(FLUSIGHT, ROUND)),
        "hub-config/validations.yml": "a: [",
    }
    clone = Clone(tmp_path / "clone").commit("2026-01-01T00:00Z", files)
    with pytest.raises(TapestryError, match=r"validations\.yml, line"):
        read_clone_config(clone.directory)
    ingest(home, [str(clone)])
    with collect_notes() as notes:
        config = read_ingested_config(home, "flusight")
    assert config.tasks and config.validations is None and "validations.yml" in notes[0]


def test_later_seasons_take_populations_and_peak_weeks_from_their_own_config(home, tmp_path):
    clone = Clone(tmp_path / "clone")
    for year in (2027, 2028):
        reference = get_week_end(date(year, 12, 1))
        rules = build_default_rules(FLUSIGHT, reference)
        rules.get_output_rules(PEAK_WEEK, "pmf").ids.required = [str(reference)]
        locations = f"location,population\n06,{year}"
        files = {"hub-config/tasks.json": format_tasks(rules), "auxiliary-data/locations.csv": locations}
        clone.commit(f"{year}-10-01T00:00Z", files)
        ingest(home, [clone], overrides=IngestOverrides(allow_future=True))
    for year, season in ((2027, "2027-28"), (2028, "2028-29")):
        rules = load_season_rules(home, season)
        assert (rules.populations[LOCATIONS.index("06")], rules.peak_offsets) == (year, (17,))
    assert load_season_rules(home, "2024-25") == get_season_rules("2024-25")


def test_each_omitted_team_key_is_noted(home):
    lines = [
        "baseline_model: no",
        "designated_github_users: example",
        "designated_targets: peak inc flu hosp",
    ]
    write_file(home.root / "team.yaml", "\n".join(lines))
    team = read_team(home)
    with collect_notes() as notes:
        flu, covid = (team.build_metadata(HUBS[name], "pooled") for name in ("flusight", "covid"))
        old_flu = team.build_metadata(
            FLUSIGHT, "pooled", {"properties": {"team_abbr": {}}, "additionalProperties": False}
        )
    assert {key: flu[key] for key in flu.keys() - covid.keys()} == {
        "baseline_model": False,
        "designated_targets": ["peak inc flu hosp"],
    }
    assert {key: covid[key] for key in covid.keys() - flu.keys()} == {"designated_github_users": ["example"]}
    assert list(old_flu) == ["team_abbr"]
    keys = [
        "designated_github_users",
        "designated_targets",
        "baseline_model",
        "baseline_model, designated_targets",
    ]
    assert all(key in text for key, text in zip(keys, notes, strict=True))


def test_a_misspelled_designated_target_is_rejected(home):
    write_file(home.root / "team.yaml", "designated_targets: [wk inc flu hosps]")
    with pytest.raises(TapestryError, match="Did you mean 'wk inc flu hosp'"):
        read_team(home)
