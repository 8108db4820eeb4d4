"""A variational RNN's gradient: its time and memory, beside those of a plain scan."""

import dataclasses
import itertools
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array
from matplotlib.figure import Figure
from tqdm.auto import tqdm

from ..harness import Record, claim, markdown
from . import vrnn_model as vrnn


@dataclasses.dataclass(frozen=True)
class Config:
    """The first seed draws the weights and the data. The two sides take `turns` turns."""

    seeds: tuple[int, ...] = (0,)
    num_steps: int = 100
    num_particles: tuple[int, ...] = (4, 16)
    widths: tuple[int, ...] = (64, 256)
    batches: tuple[int, ...] = (1, 8)
    turns: int = 30


def _compile(bound: Callable[..., Array], number: int, *given: Any) -> Any:
    def total(params: dict, key: Array, ys: Array) -> Array:
        keys = jax.random.split(key, len(ys))
        return jax.vmap(lambda key, own: bound(params, key, own, number))(keys, ys).mean()

    return jax.jit(jax.value_and_grad(total)).lower(*given).compile()


def _measure(config: Config, number: int, width: int, batch: int) -> Record:
    key = jax.random.key(config.seeds[0])
    params = vrnn.init_params(key, width)
    ys = jax.random.normal(key, (batch, config.num_steps, vrnn.OBSERVED))
    sides = [
        _compile(x, number, params, key, ys) for x in (vrnn.bound_by_filter, vrnn.bound_by_hand)
    ]
    seconds, values = np.zeros((2, config.turns, 2))
    for turn, own in enumerate(jax.random.split(key, config.turns)):
        for place, side in enumerate(sides):
            began = time.perf_counter()
            values[turn, place] = jax.block_until_ready(side(params, own, ys))[0]
            seconds[turn, place] = time.perf_counter() - began
    longer = _compile(vrnn.bound_by_filter, number, params, key, np.tile(ys, (1, 2, 1)))
    ours, theirs, doubled = (x.memory_analysis().temp_size_in_bytes / 1e6 for x in (*sides, longer))
    gaps = values[:, 0] - values[:, 1]
    return {
        **{"K": number, "width": width, "batch": batch},
        **dict(zip(("ms", "by_hand_ms"), 1e3 * np.median(seconds, axis=0), strict=True)),
        "ratio": float(np.median(seconds[:, 0] / seconds[:, 1])),
        **{"MB": ours, "by_hand_MB": theirs, "MB_for_the_steps": doubled - ours},
        "history_MB": 4e-6 * batch * config.num_steps * number * (vrnn.MEMORY + vrnn.LATENT),
        "weights_MB": sum(x.nbytes for x in jax.tree.leaves(params)) / 1e6,
        "bounds_apart": float(abs(gaps.mean()) / gaps.std(ddof=1) * np.sqrt(config.turns)),
    }


def run(config: Config, out: Path) -> tuple[Record, Record]:
    """Any gradient needs room for the weights' own, so one copy is taken off its memory."""
    sizes = list(itertools.product(config.num_particles, config.widths, config.batches))
    rows = [_measure(config, *size) for size in tqdm(sizes, desc="timing")]
    memory = max((row["MB"] - row["weights_MB"]) / row["history_MB"] for row in rows)
    claims = [
        claim("time over the plain scan's, at worst", max(x["ratio"] for x in rows), "<=", 1.5),
        claim("memory less the weights, over the history", memory, "<=", 10),
        claim("standard errors between the bounds", max(x["bounds_apart"] for x in rows), "<=", 4),
    ]
    return {"measurements": rows, "claims": claims}, {}


def table(metrics: Record) -> str:
    """One row for each size."""
    return markdown(metrics["measurements"])


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """The table says it all."""
    return {}
