"""Trains the recurrent model through the filter, from the AR-HMM that it starts as.

Adam takes steps of one size, while a module's noise may be a thousandth of the data's spread. So
what it trains is a change from the start, measured in units of that noise. Weight decay then
shrinks towards the start.
"""

import dataclasses
import functools
import math
from pathlib import Path
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from compsmc.data.episodes import Episodes, padded
from compsmc.modular.likelihood import estimate, make_cues
from compsmc.modular.network import Config, Params, dynamics, prepared
from compsmc.training.checkpoints import Log
from compsmc.training.loop import TrainingDiverged, train

_FRAMES_A_BATCH = 512
_FRAMES_CHECKED = 4096
_RATES = {"gate": 5e-3, "shared": 3e-3, "own": 5e-4}
_WEIGHT_DECAY = {"gate": 0.3, "shared": 0.1, "own": 3.0}
_PATIENCE = 8  # log entries, of 50


class Start(NamedTuple):
    """Parameters, and the scales of a change to them.

    Attributes:
        params: as from `embed`.
        features: [U + D + 1, U + D + 1] whitens (x, the last y, 1).
        free: [N] 1 for a module that may change.
    """

    params: Params
    features: Any
    free: Any


class Windows(NamedTuple):
    """What the loss sees.

    Attributes:
        start: where training begins.
        episodes: all pieces, with the anchors as one more column of `inputs`.
        order: [B] the pieces to train on come first.
        count: [] how many those are.
        tempering: []
    """

    start: Start
    episodes: Episodes
    order: Any
    count: Any
    tempering: Any


def no_change(params: Params) -> Params:
    """Returns a change of zero. Each module's is the sum of a shared part and its own."""
    modules = params["modules"]
    own = {name: modules[name] for name in ("cell", "readout", "direct")}
    own["noise"] = {name: x for name, x in params["noise"].items() if name != "before"}
    change = {"gate": params["gate"], "own": own, "shared": jax.tree.map(lambda x: x[0], own)}
    return jax.tree.map(np.zeros_like, change)


@functools.partial(jax.jit, static_argnames="config")
@jax.default_matmul_precision("highest")
def changed(config: Config, start: Start, change: Params) -> Params:
    """Returns the parameters that lie at `change` from `start`."""
    params, size = start.params, config.output_size
    noise = dynamics(config, params).noise
    noise = noise if noise.ndim == 3 else noise[..., None] * jnp.eye(size, dtype=noise.dtype)
    # The same whitened axes for all modules, and each module's own spread along them.
    axes = jnp.linalg.cholesky(noise.mean(axis=0)).T
    whitening = jnp.linalg.inv(axes)
    units = jnp.linalg.cholesky(whitening.T @ noise @ whitening).mT @ axes
    total = jax.tree.map(
        lambda own, shared: (own + shared) * start.free.reshape(-1, *[1] * shared.ndim),
        change["own"],
        change["shared"],
    )
    drive = total["cell"]["input"]
    total["cell"]["input"] = drive.at[:, -size:].set(whitening @ drive[:, -size:])
    total["readout"] = {
        "kernel": total["readout"]["kernel"] @ units,
        "bias": 0 * total["readout"]["bias"],
    }
    direct = jnp.concatenate([total["direct"]["kernel"], total["direct"]["bias"][:, None]], axis=1)
    direct = start.features @ direct @ units
    total["direct"] = {"kernel": direct[:, :-1], "bias": direct[:, -1]}
    stretch = total.pop("noise")
    if "lower" in stretch:
        # The factor diag(scale) (I + lower) is multiplied on the right by one of the same form.
        unit, widening = jnp.eye(size, dtype=noise.dtype), jnp.exp(stretch["log_scale"])[..., None]
        old = unit + jnp.tril(params["noise"]["lower"], -1)
        new = old @ (widening * (unit + jnp.tril(stretch["lower"], -1))) / widening
        stretch["lower"] = jnp.tril(new - old, -1)
    stretch["before"] = 0 * params["noise"]["before"]
    total["start"] = 0 * params["modules"]["start"]
    return jax.tree.map(
        jnp.add, params, {"gate": change["gate"], "modules": total, "noise": stretch}
    )


@dataclasses.dataclass(frozen=True)
class Refinement:
    """A training objective: a window's negative tempered log-likelihood, a frame.

    Attributes:
        config: the architecture.
        length: the frames of the longest window.
        complete: whether no cell is missing.
        num_steps: the budget.
    """

    config: Config
    length: int
    complete: bool
    num_steps: int

    @property
    def batch_size(self) -> int:
        return int(np.clip(_FRAMES_A_BATCH // self.length, 2, 32))

    def optimizer(self) -> optax.GradientTransformation:
        def adam(part: str) -> optax.GradientTransformation:
            rate = optax.cosine_decay_schedule(_RATES[part], self.num_steps, 0.05)
            steps = optax.adamw(rate, weight_decay=_WEIGHT_DECAY[part])
            return optax.chain(optax.clip_by_global_norm(10.0), steps)

        return optax.partition({name: adam(name) for name in _RATES}, {x: x for x in _RATES})

    def window_loss(self, change: Params, key: Array, index: Array, data: Windows) -> Array:
        """Returns [] the loss of the piece `index`."""
        config, (ys, extended) = self.config, padded(data.episodes, index, self.length)
        params = changed(config, data.start, change) | {"tempering": data.tempering}
        cues = make_cues(config, ys, extended[:, :-1])
        cues = cues._replace(known=jnp.where(cues.live, extended[:, -1], -1))
        params, cues = prepared(config, params, cues, self.complete)
        out = estimate(key, config, params, ys, cues, config.num_modules, "merge", None)
        return -out.log_likelihood / (data.tempering * self.length)

    def loss(self, params: Params, key: Array, step: Array, data: Windows) -> Array:
        pick_key, filter_key = jax.random.split(key)
        index = data.order[jax.random.randint(pick_key, (), 0, data.count)]
        return self.window_loss(params, filter_key, index, data)


@functools.partial(jax.jit, static_argnames="objective")
def _mean_loss(objective: Refinement, change: Params, indices: Array, data: Windows) -> Array:
    one = functools.partial(objective.window_loss, change, jax.random.key(0), data=data)
    return lax.map(one, indices, batch_size=len(indices)).mean()


def _best_entry(log: Log) -> int:
    return int(np.nanargmin([entry["held_out"] for entry in log] + [math.inf]))


def refine(
    key: Array,
    objective: Refinement,
    data: Windows,
    rehearsal: tuple[Windows, np.ndarray] | None,
    checkpoint_dir: Path | None,
    label: str | None,
) -> tuple[Params, int]:
    """Returns the trained parameters, and the number of steps taken.

    A `rehearsal` trains on some of the pieces, from a start that has not seen the others,
    whose places it lists. The real run then stops at the step at which those were explained best.
    """
    change, steps = no_change(data.start.params), objective.num_steps

    def run(name: str, windows: Windows, **options: Any) -> tuple[Params, Log]:
        folder = None if checkpoint_dir is None else checkpoint_dir / name
        options |= {"checkpoint_dir": folder, "label": label and f"{label} ({name})"}
        try:
            return train(key, objective, change, windows, **options)
        except TrainingDiverged as error:
            error.last_good = changed(objective.config, windows.start, error.last_good)
            raise

    if rehearsal is not None:
        shown, held_out = rehearsal[0], rehearsal[1][: _FRAMES_CHECKED // objective.length]
        _, log = run(
            "rehearsal",
            shown,
            monitor=lambda now: {"held_out": float(_mean_loss(objective, now, held_out, shown))},
            stop=lambda log: len(log) - 1 - _best_entry(log) >= _PATIENCE,
        )
        steps = int(log[min(_best_entry(log), len(log) - 1)]["step"])
    change, _ = run("filter", data, stop=lambda log: log[-1]["step"] >= steps)
    return jax.device_get(changed(objective.config, data.start, change)), steps
