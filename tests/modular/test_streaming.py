"""`stream` takes a frame as `infer` takes an episode."""

import numpy as np
import pandas as pd
import pytest

import compsmc
from tests.modular.chains import random_chain, simulate

pytestmark = [pytest.mark.slow, pytest.mark.filterwarnings("ignore::RuntimeWarning")]


def follow(model, rows):
    stream = compsmc.stream(model)
    return np.array([(stream := stream.update(row)).probabilities for row in rows])


def test_a_named_row_is_taken_by_its_names():
    table = pd.DataFrame(simulate(random_chain(), 300)[0], columns=["left", "right"])
    model = compsmc.fit(table, num_modules=3, segment_length=10, progress=False)
    wanted, turned = compsmc.infer(model, table)[0].filtered[:6], table[["right", "left"]][:6]
    series, frames = [x for _, x in turned.iterrows()], [turned[x : x + 1] for x in range(6)]
    for rows in (series, frames, turned.to_dict("records"), turned.itertuples(index=False)):
        np.testing.assert_allclose(follow(model, rows), wanted, atol=1e-4)
    with pytest.raises(ValueError, match="left"):
        follow(model, [{"right": 0.0, "up": 1.0}])


def test_an_integer_is_the_symbol_that_it_spells():
    rng = np.random.default_rng(0)
    table = pd.DataFrame({"call": 1 + np.arange(300) // 20 % 2 + rng.integers(2, size=300)})
    options = {"num_modules": 2, "emission": "categorical", "feedback": 0, "progress": False}
    model = compsmc.fit(table.astype(str), **options)
    wanted, calls = compsmc.infer(model, table)[0].filtered[:30], table.call[:30].tolist()
    for rows in ([[x] for x in calls], map(str, calls), [{"call": float(x)} for x in calls]):
        np.testing.assert_allclose(follow(model, rows), wanted, atol=1e-4)
