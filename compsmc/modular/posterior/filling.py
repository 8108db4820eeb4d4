"""Predicts along a path, and fills gaps, with error bars that allow for doubt about the path."""

import dataclasses
import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from compsmc.data.episodes import Episodes, joined
from compsmc.modular.model.config import Config, outputs_of
from compsmc.modular.model.cues import begin_elapsed, make_cues, prepare_cues
from compsmc.modular.model.gates.markov import Markov
from compsmc.modular.model.network import begin_hidden
from compsmc.modular.model.outputs import smoothing
from compsmc.modular.model.paths import follow
from compsmc.modular.model.records import FARTHEST, Params, PyTree
from compsmc.modular.posterior.chunks import Batch, Chunk, make_batches, run_both_ways
from compsmc.modular.posterior.decoders.base import Decoded
from compsmc.training.compiling import compiled
from compsmc.training.devices import spread

_SURPRISE = 12.0  # nats below an episode's usual frame, and one more for each column


@compiled("config", "complete", "ahead", "count", brief=True)
def _begin(config: Config, complete: bool, ahead: bool, count: int, params: Params) -> PyTree:
    first = begin_hidden(config, params), begin_elapsed(config, params, complete, ahead), None
    return jax.tree.map(lambda x: jnp.broadcast_to(x, (count, *x.shape)), first)


@compiled("config", "complete", "filling")
def _forward(
    config: Config, complete: bool, filling: bool, params: Params, *rows: PyTree
) -> PyTree:
    linear = outputs_of(config).dynamics(params) if filling else None

    def one(memory: PyTree, chunk: Chunk, path: Array) -> PyTree:
        hidden, elapsed, before = memory
        cues = make_cues(config, *chunk, elapsed)
        setup, cues, elapsed = prepare_cues(config, params, cues, complete, elapsed)
        hidden, along = follow(config, setup, path, cues, hidden)
        if linear is None:
            second = along.variances if filling else along.log_emissions
            return (hidden, elapsed, None), (along.means, second)
        carry = linear.carry[path, : along.past.shape[1], : config.output_size]
        offsets = along.means - jnp.einsum("ti,tij->tj", along.past, carry, precision="highest")
        stretch = smoothing.Stretch(path, offsets, cues.y, (cues.gap < 0) | ~cues.live)
        before, filtered = smoothing.forward(linear, stretch, before)
        return (hidden, elapsed, before), (stretch, filtered)

    return spread(jax.vmap(one))(*rows)


@compiled("config")
def _backward(config: Config, params: Params, later: PyTree, found: PyTree) -> PyTree:
    if (linear := outputs_of(config).dynamics(params)) is None:
        return None, found
    return spread(jax.vmap(lambda a, b: smoothing.backward(linear, *b, a)))(later, found)


def predict_along(
    config: Config, params: Params, batch: Batch, paths: Any, filling: bool
) -> dict[int, Any]:
    """Follows each episode's path [T] in `paths`.

    If `filling`, it returns the missing cells' means and variances [T, D]. Otherwise it returns the
    means one step ahead, and the log-densities [T].
    """
    # Given the path, the gate has no effect, so the cheapest one stands in.
    config, number = dataclasses.replace(config, gate=Markov()), config.num_modules
    uniform = np.ones((number + 1, number), np.float32) / number
    params = params | {"gate": Markov().from_chain(0, uniform, 0)}
    rows = np.zeros((len(batch.members), batch.count * batch.length), np.int32)
    for row, index in zip(rows, batch.members.tolist(), strict=True):
        row[: len(paths[index])] = paths[index]
    parts, kind = np.split(rows, batch.count, axis=1), (config, batch.complete, filling, params)
    with batch.place(params, 1):
        first = _begin(config, batch.complete, batch.ahead, len(rows), params)
        found = run_both_ways(
            batch,
            lambda memory, n: _forward(*kind, memory or first, batch.chunk(n), parts[n]),
            functools.partial(_backward, config, params) if filling else lambda *both: both,
        )
    return batch.by_episode(found)


def _flag_glitches(y: np.ndarray, found: Decoded) -> np.ndarray:
    """Returns [T, 1] whether a frame of `y` [T, D] may be a glitch."""
    usual = np.median(found.log_emissions[~np.isnan(y).all(axis=1)].tolist() or 0)
    return ~(found.log_emissions > usual - _SURPRISE - y.shape[1])[:, None]


def fill_gaps(
    config: Config, params: Params, episodes: Episodes, found: list[Decoded], decode: Callable
) -> dict[int, tuple[np.ndarray, np.ndarray]]:
    """Returns the cells' means and variances [T, D], for each episode that has a missing cell.

    A surprising cell that lies farther out than any filled value can is hidden, and `decode` finds
    its episode's paths anew. Other surprising frames are hidden from every other draw of the path.
    """
    ys, inputs = (np.split(x, episodes.starts[1:]) for x in episodes[:2])
    gappy = {index: found[index] for index, y in enumerate(ys) if np.isnan(y).any()}
    real = config.real
    wild = {i: _flag_glitches(ys[i], x) & (abs(ys[i]) > FARTHEST) & real for i, x in gappy.items()}
    if again := [index for index in wild if wild[index].any()]:
        for index in again:
            ys[index] = np.where(wild[index], np.nan, ys[index])
        cleaned = joined([ys[index] for index in again], [inputs[index] for index in again])
        gappy |= zip(again, decode(cleaned), strict=True)
    variants = {}
    for index, one in gappy.items():
        both = ys[index], np.where(_flag_glitches(ys[index], one), np.nan, ys[index])
        draws = [(both[k % 2], path) for k, path in enumerate(one.alternatives.T)]
        variants[index] = [(both[0], one.path), *draws]
    results: dict[int, tuple[np.ndarray, np.ndarray]] = {}
    for turn in range(max(map(len, variants.values()), default=0)):
        wanted = [index for index, each in variants.items() if turn < len(each)]
        outputs, paths = zip(*(variants[index][turn] for index in wanted), strict=True)
        for batch in make_batches(config, joined(outputs, [inputs[index] for index in wanted])):
            filled = predict_along(config, params, batch, paths, True)
            for place, (mean, variance) in filled.items():
                index = wanted[place]
                first, total = results.get(index, (mean, 0))
                total += (variance + (mean - first) ** 2) / len(variants[index])
                results[index] = first, total
    return results
