import numpy as np
import pandas as pd
import pytest

import compsmc
from compsmc.plot import poses

NAMES = ["tail", "hip", "neck", "nose"]
BENDS = np.linspace(0, 1, 9)
BODY = np.array([[-2, 0, 3, 3 + np.exp(1j * bend)] for bend in BENDS])


@pytest.mark.parametrize(
    "pose",
    [{}, {"centre": "hip"}, {"heading": ["hip", "neck"]}, {"centre": "mean", "heading": NAMES[:2]}],
)
def test_a_stick_figure_has_the_bodys_bones_and_motion_wherever_it_was(tmp_path, pose):
    rng = np.random.default_rng(0)
    turns, shifts = np.exp(2j * np.pi * rng.random((2, 6, 1, 1)))
    values = (BODY * turns + 50 * shifts).reshape(-1, 4).view(float)
    columns = [f"{name}.{axis}" for name in NAMES for axis in "xy"]
    pd.DataFrame(values, columns=columns).to_csv(tmp_path / "a.csv", index=False)
    data = compsmc.read(tmp_path / "a.csv", **pose)

    body = poses.body_of(data.layout, data.ys[0])
    bones = {frozenset(body.names[point] for point in bone) for bone in body.bones}
    assert bones == {frozenset(NAMES[place : place + 2]) for place in range(3)}
    motion = poses.typical_motion(body, np.split(data.ys[0], 6))
    _, hip, neck, nose = (motion[:, body.names.index(name)] for name in NAMES)
    np.testing.assert_allclose(3 * (nose - neck) / (neck - hip), np.exp(1j * BENDS[::2]), atol=1e-9)
    assert len(poses.stick_figures(body, motion, np.zeros(3)).axes) == 5
