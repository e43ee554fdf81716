import pytest
import yaml
from hypothesis import example, given
from hypothesis import strategies as st

from tapestry_assets.settings.recipes import get_recipe
from tapestry_assets.settings.team import read_team
from tapestry_assets.settings.yaml_files import HubResolver, SettingsResolver, format_yaml, parse_yaml
from tapestry_models.errors import TapestryError


@pytest.mark.parametrize("version", ["1.10", "2026-01-05", "1e3", "010", "no", "true", "1:30"])
def test_field_case_41_team_strings_are_kept_as_typed(home, version):
    home.root.mkdir()
    (home.root / "team.yaml").write_text(f"model_version: {version}\ndesignated_model: yes\ncitation:")
    team = read_team(home)
    assert (team.model_version, team.designated_model, team.citation) == (version, True, None)


def test_field_case_41_plugin_options_have_the_intended_types(home):
    home.root.mkdir()
    options = (
        "{lr: 1e-3, since: 2024-01-06, log: no, fit: On, n: y, fips: [06, 09], at: 12:30, q: 'no', k: 0}"
    )
    home.recipes.write_text(f"own: {{forecaster: {{path: 'own:Model', options: {options}}}}}")
    assert get_recipe(home, "own")[1].forecaster.options == {
        **{"lr": 0.001, "since": "2024-01-06", "log": False, "fit": True, "n": "y"},
        **{"fips": ["06", "09"], "at": "12:30", "q": "no", "k": 0},
    }


def test_hub_files_are_read_as_yaml_1_1_without_dates():
    content = parse_yaml(b"a: 2026-01-05\nb: 1.10\nc: yes\nd: N", "file", HubResolver)
    assert content == {"a": "2026-01-05", "b": 1.1, "c": True, "d": False}


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16"])
def test_byte_order_marks_and_merge_keys_are_read(encoding):
    source = "a: &a {k: é, j: 1}\r\nb: {<<: *a, j: 2}\r\n".encode(encoding)
    assert parse_yaml(source, "file", SettingsResolver)["b"] == {"k": "é", "j": 2}


@pytest.mark.parametrize(
    ("source", "message"),
    [
        (b"a: {k: 1,\n  K: 2}", "line 2: 'K' appears twice"),
        (b"a: [1", "line 1: expected"),
        (b"a: \xff", "not readable YAML"),
        (b"a: !!bool maybe", "not readable YAML"),
        (b"a: !custom 1", "could not determine a constructor"),
        (b"a: " + b"[" * 30 + b"]" * 30, "20 levels"),
        (b"a: &a [*a]", "20 levels"),
        (b"#" * 1_000_001, "larger than the limit"),
    ],
    ids=range(8),
)
def test_invalid_yaml_is_reported(source, message):
    with pytest.raises(TapestryError, match=message):
        parse_yaml(source, "file", SettingsResolver)


@given(st.text())
@example("1.10")
@example("N")
@example("a: b # c\n d\x85\u2028")
def test_written_strings_survive_a_yaml_1_1_parser(text):
    content = {"text": text, "items": [{"name": text}], "flag": True}
    source = format_yaml(content)
    assert yaml.safe_load(source) == parse_yaml(source.encode(), "file", HubResolver) == content
