"""Forward-backward and Viterbi, for a model that is a hidden Markov model given the past."""

import dataclasses
import functools
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from compsmc.data.episodes import Episodes, episode_rows
from compsmc.modular.model import markov
from compsmc.modular.model.cells import Linear
from compsmc.modular.model.config import Config, outputs_of
from compsmc.modular.model.gates.markov import Markov
from compsmc.modular.model.network import before_start, children
from compsmc.modular.model.records import Cue, Params, Setup
from compsmc.modular.posterior.decoders.base import Decoded, Decoder
from compsmc.modular.posterior.decoders.merging import Merging
from compsmc.training.compiling import compiled
from compsmc.training.devices import in_threads

_ROWS = 2048
_LONG = 4096


@compiled("config")
def _score(config: Config, params: Params, ys: Array, inputs: Array, ages: Array) -> tuple:
    """Returns each module's log-densities [T, N] and means [T, N, D].

    `ys` [L + T, D] begin with the L rows before the first, and `ages` [T] count from each start.
    """
    outputs, lags, blank = outputs_of(config), int(config.feedback), before_start(config, params)
    spreads = outputs.spreads(params, np.ones((max(lags, 1) + 1, config.output_size), bool))[1]
    values, back = jnp.nan_to_num(jax.vmap(outputs.fed_back)(ys)), 1 + jnp.arange(lags)

    def one(row: Array, x: Array, age: Array) -> tuple[Array, Array]:
        past = (values[row - back] * (back <= age)[:, None]).ravel()
        cue = Cue(x, ys[row], age, jnp.zeros(()), jnp.array(True))
        hidden = blank._replace(seen=blank.seen._replace(past=past))
        options = children(config, Setup(params, spreads=spreads), hidden, cue)[0]
        means = jax.vmap(lambda x: outputs.moments(params, x, cue)[0])(options)
        return options.seen.log_density, means

    return jax.vmap(one)(lags + jnp.arange(len(ages)), inputs, ages)


@dataclasses.dataclass(frozen=True)
class Exact(Decoder):
    """Decodes episodes without gaps, of linear modules and a Markov gate. `Merging` gets the rest.

    Under a `feedback` of 2 or more, the first frames' guess at the past depends on the path. It is
    then taken for zero, and so only in long episodes, where it counts for nothing.
    """

    def decode(
        self,
        key: Array,
        config: Config,
        params: Params,
        episodes: Episodes,
        tempering: float,
        label: str | None,
    ) -> list[Decoded]:
        plain = config.gate == Markov() and config.module_cell == Linear() and config.module_noise
        exact = plain & episodes.complete & ((config.feedback < 2) | (episodes.lengths > _LONG))
        found: dict[int, Decoded] = {}
        others = functools.partial(Merging().decode, key, label=label)
        for chosen, decode in ((exact, _decode), (~exact, others)):
            if chosen.any():
                some = episodes._replace(
                    starts=episodes.starts[chosen], lengths=episodes.lengths[chosen]
                )
                found |= zip(
                    np.flatnonzero(chosen), decode(config, params, some, tempering), strict=True
                )
        return [found[index] for index in range(len(found))]


def _decode(config: Config, params: Params, episodes: Episodes, tempering: float) -> list[Decoded]:
    rows, lags, params = episode_rows(episodes), int(config.feedback), jax.device_put(params)
    ages = (rows - episodes.starts.repeat(episodes.lengths)).astype(np.int32)

    def score(first: int) -> tuple[np.ndarray, np.ndarray]:
        places = np.arange(first - lags, first + _ROWS).clip(0, len(rows) - 1)
        given = episodes.ys[rows[places]], episodes.inputs[rows[places[lags:]]], ages[places[lags:]]
        return tuple(np.asarray(x)[: len(rows) - first] for x in _score(config, params, *given))  # type: ignore[return-value]

    def predict(first: int) -> np.ndarray:
        # Again, since all modules' means would take N times the memory of the data.
        means = score(first)[1]
        return means[np.arange(len(means)), path[first : first + _ROWS]]

    firsts = range(0, len(rows), _ROWS)
    densities = np.vstack(in_threads([lambda x=x: score(x)[0] for x in firsts]))
    gate = np.vstack([params["gate"]["later"], params["gate"]["first"]])
    chain = scipy.special.softmax(gate, axis=1), ages == 0
    jobs: Any = markov.smooth, markov.viterbi
    both: Any = in_threads([functools.partial(x, *chain, tempering * densities) for x in jobs])
    (increments, filtered, smoothed, _), path = both
    increments = increments if tempering == 1 else markov.smooth(*chain, densities).increments
    means = np.vstack(in_threads([functools.partial(predict, x) for x in firsts]))
    own = densities[np.arange(len(path)), path]
    parts = path, filtered, smoothed, means, own, path[:, None], increments
    return list(map(Decoded, *(np.split(x, episodes.lengths.cumsum()[:-1]) for x in parts)))
