import numpy as np
import pandas as pd
import pytest
from lightgbm import LGBMRegressor
from safetensors.numpy import load, save
from sklearn.ensemble import HistGradientBoostingRegressor, RandomForestRegressor
from sklearn.linear_model import Ridge
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer, StandardScaler

from tapestry_assets.engine.adapters.states import decode_state, encode_state
from tapestry_models.errors import TapestryError

FEATURES = np.random.default_rng(0).random((60, 3))
OUTCOMES = FEATURES @ [1, 2, 3]
FITS = {
    "pipeline": lambda: make_pipeline(StandardScaler(), Ridge()).fit(FEATURES, OUTCOMES),
    "forest": lambda: RandomForestRegressor(2, random_state=0).fit(FEATURES, OUTCOMES),
    "boosting": lambda: HistGradientBoostingRegressor(max_iter=2, random_state=0).fit(FEATURES, OUTCOMES),
    "lightgbm": lambda: LGBMRegressor(n_estimators=2, verbose=-1, n_jobs=1).fit(FEATURES, OUTCOMES),
    "booster": lambda: FITS["lightgbm"]().booster_,
}


@pytest.mark.parametrize("name", FITS)
def test_an_estimator_is_restored_and_equal_fits_have_equal_bytes(name):
    first, second = FITS[name](), FITS[name]()
    content = save(encode_state({"model": first}, "mine"))
    assert content == save(encode_state({"model": second}, "mine")), "The audit compares fits bit for bit."
    np.testing.assert_array_equal(
        decode_state(load(content))["model"].predict(FEATURES), first.predict(FEATURES)
    )


def test_frames_and_plain_values_are_restored():
    frame = pd.DataFrame({"location": ["06"], "scale": [1.5]})
    state = decode_state(encode_state({"frame": frame, "names": {"a": ["b"]}, "array": [1, 2]}, "mine"))
    pd.testing.assert_frame_equal(state["frame"], frame)
    assert (state["names"], state["array"].tolist()) == ({"a": ["b"]}, [1, 2])


@pytest.mark.parametrize(
    ("state", "message"),
    [(None, "must return a dict"), ({"model": FunctionTransformer(print)}, "'model' .* type builtins.print")],
)
def test_a_state_that_could_run_code_or_is_no_dict_is_refused(state, message):
    with pytest.raises(TapestryError, match=message):
        encode_state(state, "mine")


@pytest.mark.parametrize("name", [None, "value"])
def test_a_series_keeps_its_index(name):
    series = pd.Series([1.5, 2.5], pd.Index(["06", "US"], name="location"), name=name)
    pd.testing.assert_series_equal(decode_state(encode_state({"scale": series}, "mine"))["scale"], series)
