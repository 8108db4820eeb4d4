"""A gate that ends a skill on a state."""

import dataclasses

import jax
import jax.numpy as jnp
from jax import Array

from compsmc.modular.model.gates.base import Gate
from compsmc.modular.model.records import Params, PyTree

_GAIN = 4.0  # a goal is small beside the inputs' spread
_NEAREST = 1e-3  # squared, where the edge of a goal is at 1


@dataclasses.dataclass(frozen=True)
class Ending(Gate):
    """A module runs until the input enters its goal. Then any other may follow, by its own odds.

    A goal is the unit ball in a few learned measures of the input. Unlike a plain classifier, that
    stays shut in states far from any that were seen.

    Attributes:
        measures: how many there are for each module.
        features: the units that bend them.
    """

    measures: int = 6
    features: int = 16

    def init(self, key: Array, num_modules: int, input_size: int) -> Params:
        shapes = {
            "straight": (input_size, self.measures),
            "first": (input_size, self.features),
            "second": (self.features, self.measures),
        }
        goals = {
            name: 0.03 * jax.random.normal(key, (num_modules, *shape))
            for key, (name, shape) in zip(jax.random.split(key, 3), shapes.items(), strict=True)
        }
        sizes = {"bias": (self.features,), "centre": (self.measures,), "log_sharpness": ()}
        sizes["origin"] = (input_size,)
        goals |= {name: jnp.zeros((num_modules, *shape)) for name, shape in sizes.items()}
        return {"goals": goals, "next": jnp.zeros(num_modules)}

    def log_odds(self, goal: Params, x: Array) -> Array:
        """Returns [] the log-odds that the module with this `goal` is over at the input `x` [U]."""
        x = x - goal["origin"]
        bent = jnp.tanh(x @ goal["first"] + goal["bias"]) @ goal["second"]
        away = _GAIN * (x @ goal["straight"] + bent) - goal["centre"]
        return -4 * jnp.exp(goal["log_sharpness"]) * jnp.log(away @ away + _NEAREST)

    def step(self, params: Params, state: PyTree, x: Array, choice: Array) -> tuple[PyTree, Array]:
        over = choice @ jax.vmap(self.log_odds, (0, None))(params["goals"], x)
        others = jax.nn.log_softmax(params["next"] - 1e4 * choice)
        return state, (1 - choice) * (over + others)
