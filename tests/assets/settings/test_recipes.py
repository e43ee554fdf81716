import pytest

from tapestry_assets.settings.recipes import get_recipe, load_recipes
from tapestry_models.errors import TapestryError
from tapestry_models.recipes.architectures import ARCHITECTURES

RECIPE_YAML = "mine:\n  architecture: c3\n  treatment: local-half\n  protocol: strict\n"


def parse_recipes(home, text, encoding="utf-8"):
    home.root.mkdir(exist_ok=True)
    home.recipes.write_bytes(text.encode(encoding))
    return load_recipes(home)


def test_presets_and_settings_combine(home):
    recipe = parse_recipes(home, RECIPE_YAML + "  forecaster: {fitting: {epochs: 5}}\n")["mine"]
    assert recipe.forecaster.architecture == ARCHITECTURES["c3"]
    assert recipe.forecaster.treatment.errors.strength == 0.5
    assert (recipe.protocol, recipe.forecaster.fitting.epochs, recipe.first_season) == (
        "strict",
        5,
        "2022-23",
    )


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (RECIPE_YAML.upper(), "utf-8"),
        (RECIPE_YAML.replace("\n", "\r\n\r\n"), "utf-8-sig"),
        ("# Ours\n" + RECIPE_YAML, "utf-16"),
    ],
)
def test_letter_case_line_endings_and_encoding_are_ignored(home, text, encoding):
    assert parse_recipes(home, text, encoding) == parse_recipes(home, RECIPE_YAML)


def test_a_plugin_keeps_its_letter_case(home):
    forecaster = parse_recipes(home, "A:\n  Forecaster: {path: 'My.Mod:Cls', options: {Key: Value}}\n")[
        "a"
    ].forecaster
    assert (forecaster.path, forecaster.options) == ("My.Mod:Cls", {"Key": "Value"})


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("a: {base: c1-mixtrue}", "Did you mean 'c1-mixture'"),
        ("a: {base: c1, protocl: strict}", "Did you mean 'protocol'"),
        ("a: {bsae: c1}", "Did you mean 'base'"),
        ("a: {base: c1, protocol: stict}", "Did you mean 'strict'"),
        ("a: {base: pooled, treatment: local-half}", "need a base that is one of the study's networks"),
        ("c1: {base: c2}", "choose a new name"),
        ("../a: {base: c2}", "choose a new name"),
        ("a: {base: c1}\nA: {base: c2}", "line 2: 'A' appears twice"),
        ("a:\n\tbase: c1", "line 2"),
        ("a: &x {base: *x}", "limit"),
        ("a: {forecaster: {command: Rscript m.R}}", "expected a list"),
        ("a: {forecaster: {command: [a], timout: 1}}", "Did you mean 'timeout'"),
        ("a: {base: baseline, covariates: [x]}", "applies only to `pooled`"),
        ("a: {base: pooled, targets: []}", "targets: .* at least 1"),
        ("a: {ensemble: {members: [b]}}\nb: {ensemble: {members: [a]}}", "cycle: a -> b -> a"),
        ("a: {ensemble: {members: [poled]}}", "recipe 'a': .*Did you mean 'pooled'"),
        ("a: {ensemble: {members: [pooled, pooled]}}", "add `seeds"),
        ("a: {ensemble: {members: [pooled], method: meen}}", "Did you mean 'mean'"),
        ("a: {ensemble: {members: [pooled, c1], weights: [1]}}", "1 values for 2 members"),
        ("a: {ensemble: {members: [pooled, c1], weights: [2, -1]}}", "non-negative"),
        ("a: {ensemble: {members: [pooled, c1], weights: learnt}}", "expected `learned`"),
        ("a: {ensemble: {members: [pooled]}, protocol: strict}", "its members' protocol"),
        ("a: {ensemble: {members: [pooled]}, correction: {}}", "do not apply to `ensemble`"),
        ("a: {ensemble: {members: [pooled]}, forecaster: baseline}", "replaces `forecaster`"),
        ("a: !!python/object/apply:print [1]", "could not determine a constructor"),
    ],
)
def test_an_invalid_recipe_error_names_the_cause(home, text, message):
    with pytest.raises(TapestryError, match=message):
        parse_recipes(home, text)


def test_an_ensemble_follows_its_members_and_takes_their_protocol(home):
    recipes = parse_recipes(
        home,
        "a: {ensemble: {members: [B, pooled]}}\n"
        "b: {base: c1-scheduled}\n"
        "c: {base: a, ensemble: {method: mean}}",
    )
    assert list(recipes)[-3:] == ["b", "a", "c"]
    assert (recipes["c"].protocol, recipes["c"].forecaster.method) == ("scheduled", "mean")
    assert recipes["c"].list_forecasters() == (recipes["b"].forecaster, recipes["pooled"].forecaster)


def test_signal_names_are_checked_only_when_a_recipe_is_used(home):
    parse_recipes(
        home,
        "flu: {base: pooled, targets: FLU_ADMISSIONS, covariates: [ILI_percent]}\n"
        "ili: {base: pooled, targets: [ILI incidence]}\n"
        "search: {base: pooled, covariates: [Search]}\n"
        "both: {ensemble: {members: [flu, ili]}}",
    )
    recipe = get_recipe(home, "flu")[1]
    assert (recipe.targets, recipe.forecaster.covariates) == (("flu_admissions",), ("ili_percent",))
    for name, message in (("search", "covariate 'Search'"), ("both", "member ili .* target 'ILI incidence'")):
        with pytest.raises(TapestryError, match=f"{name} cannot run in the domain cdc.* {message}"):
            get_recipe(home, name)


def test_a_mistyped_recipe_suggests_the_nearest_name(home):
    assert get_recipe(home, " Baseline")[0] == "baseline"
    with pytest.raises(TapestryError, match="Did you mean 'pooled'"):
        get_recipe(home, "poled")
