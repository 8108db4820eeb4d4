"""Forward-backward and Viterbi, for a model that is a hidden Markov model given the past."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from compsmc.data.episodes import Episodes, episode_rows
from compsmc.modular.model import markov
from compsmc.modular.model.config import Config, outputs_of
from compsmc.modular.model.cues import make_cues, prepare_cues, run_ahead
from compsmc.modular.model.gates.markov import Markov
from compsmc.modular.model.records import Cue, Hidden, Params
from compsmc.modular.posterior.chunks import RUNS_AHEAD
from compsmc.modular.posterior.decoders.base import Decoded, Decoder
from compsmc.modular.posterior.decoders.merging import Merging
from compsmc.training.compiling import compiled
from compsmc.training.devices import in_threads

_ROWS = 2048


@compiled("config")
def _score(config: Config, params: Params, ys: Array, inputs: Array, ages: Array) -> tuple:
    """Returns each module's log-densities [T, N] and means [T, N, D].

    `ys` [L + T, D] begin with the L rows before the first, and `ages` [T] count from each start.
    """
    outputs, lags = outputs_of(config), int(config.feedback)
    setup, cues, _ = prepare_cues(config, params, make_cues(config, ys[lags:], inputs), True)
    past = jnp.nan_to_num(jax.vmap(outputs.fed_back)(ys[:lags][::-1])).ravel()
    drives, seen = run_ahead(config, setup, cues._replace(step=ages), past)[1]

    def predict(choice: Array, drive: Array, cue: Cue) -> Array:
        return outputs.moments(params, Hidden(choice, (), (), drive, seen), cue)[0]

    each = functools.partial(jax.vmap(predict, (0, 0, None)), jnp.eye(config.num_modules))
    return seen.log_density, jax.vmap(each)(drives, cues)


def are_markov(config: Config, episodes: Episodes) -> np.ndarray:
    """Returns [B] whether an episode has no gaps, and the model linear modules and a Markov gate.

    Under a `feedback` of 2 or more it must be long, since `run_ahead` alters the first frames.
    """
    plain = config.gate == Markov() and config.can_run_ahead
    return plain & episodes.complete & ((config.feedback < 2) | (episodes.lengths > RUNS_AHEAD))


@dataclasses.dataclass(frozen=True)
class Exact(Decoder):
    """Decodes the episodes that `are_markov`, unless a context votes. `Merging` gets the rest."""

    def decode(
        self,
        key: Array,
        config: Config,
        params: Params,
        episodes: Episodes,
        tempering: float,
        label: str | None,
    ) -> list[Decoded]:
        exact = are_markov(config, episodes) & (not config.context)
        found: dict[int, Decoded] = {}
        others = functools.partial(Merging().decode, key, label=label)
        for chosen, decode in ((exact, _decode), (~exact, others)):
            if chosen.any():
                results = decode(config, params, episodes.select(chosen), tempering)
                found |= zip(np.flatnonzero(chosen), results, strict=True)
        return [found[index] for index in range(len(found))]


def _map_blocks(
    config: Config, params: Params, episodes: Episodes, keep: Callable, tick: Callable = int
) -> np.ndarray:
    """Joins `keep(steps, log_densities, means)` over blocks of the episodes, laid end to end."""
    rows, lags, params = episode_rows(episodes), int(config.feedback), jax.device_put(params)
    ages = (rows - episodes.starts.repeat(episodes.lengths)).astype(np.int32)

    def score(first: int) -> np.ndarray:
        places = np.arange(first - lags, first + _ROWS).clip(0, len(rows) - 1)
        given = episodes.ys[rows[places]], episodes.inputs[rows[places[lags:]]], ages[places[lags:]]
        steps = np.arange(first, min(first + _ROWS, len(rows)))
        tick(len(steps))
        return keep(steps, *(np.asarray(x)[: len(steps)] for x in _score(config, params, *given)))

    return np.vstack(in_threads([functools.partial(score, x) for x in range(0, len(rows), _ROWS)]))


def score_modules(
    config: Config, params: Params, episodes: Episodes, tick: Callable[[int], Any] = int
) -> np.ndarray:
    """Returns each module's log-densities [S, N], and tells `tick` how many frames are done."""
    return _map_blocks(config, params, episodes, lambda _, densities, __: densities, tick)


def pose_chain(params: Params, episodes: Episodes) -> tuple[np.ndarray, np.ndarray]:
    """Returns the transitions [N + 1, N], and [S] where `episodes` begin if laid end to end."""
    first = episode_rows(episodes) == episodes.starts.repeat(episodes.lengths)
    gate = np.vstack([params["gate"]["later"], params["gate"]["first"]])
    return scipy.special.softmax(gate, axis=1), first


def _decode(config: Config, params: Params, episodes: Episodes, tempering: float) -> list[Decoded]:
    densities, chain = score_modules(config, params, episodes), pose_chain(params, episodes)
    jobs: Any = markov.smooth, markov.viterbi
    both: Any = in_threads([functools.partial(x, *chain, tempering * densities) for x in jobs])
    (increments, filtered, smoothed, _), path = both
    increments = increments if tempering == 1 else markov.smooth(*chain, densities).increments
    # Computed again, since all modules' means would take N times the memory of the data.
    means = _map_blocks(config, params, episodes, lambda t, _, each: each[range(len(t)), path[t]])
    own = densities[np.arange(len(path)), path]
    parts = path, filtered, smoothed, means, own, path[:, None], increments
    return list(map(Decoded, *(np.split(x, episodes.lengths.cumsum()[:-1]) for x in parts)))
