"""A slider on a rail, and a model of it with weights set by hand."""

import jax
import numpy as np

import compsmc
from compsmc import modular
from compsmc.modular.model.cells import FeedForward
from compsmc.modular.scaling import Scaling

STOPS, REACH, SPEED = np.array([80.0, 100.0, 130.0]), 2.0, 0.5
CONFIG = modular.Config(
    num_modules=3,
    output_size=1,
    input_size=1,
    module_cell=FeedForward(2),
    gate=modular.GATES["ending"](measures=1, features=1),
    noise="module_diagonal",
    own_readouts=True,
)


def model(stops=STOPS, noise=0.2, sharpness=12.0):
    """Module k moves by SPEED times the way to `stops[k]`, and is over within REACH of it."""
    shapes = jax.eval_shape(lambda: modular.init(jax.random.key(0), CONFIG))
    params = jax.tree.map(lambda leaf: np.zeros(leaf.shape, leaf.dtype), shapes)
    direct, goals = params["modules"]["direct"], params["gate"]["goals"]
    # The model sees (place - 100) / 10, and puts out (move - 1) / 5.
    direct["kernel"][:], direct["bias"][:, 0] = -2 * SPEED, (SPEED * (stops - 100) - 1) / 5
    goals["origin"][:, 0], goals["straight"][:] = (stops - 100) / 10, 10 / REACH / 4
    goals["log_sharpness"][:] = np.log(sharpness / 4)
    params["noise"]["log_scale"][:], params["noise"]["before"][:] = np.log(noise / 5), 1
    scalings = Scaling(np.ones(1), np.full(1, 5.0)), Scaling(np.full(1, 100.0), np.full(1, 10.0))
    return compsmc.FittedModel(CONFIG, params, *scalings)


def demonstration(stops, place=110.0):
    """Returns the moves [T, 1] and places [T, 1] of a visit to each of `stops`."""
    moves, places = [], []
    for stop in stops:
        while abs(stop - place) > REACH:
            places.append([place])
            moves.append([SPEED * (stop - place)])
            place += moves[-1][0]
    return np.array(moves), np.array(places)
