"""Trains the recurrent model through the filter, from the AR-HMM that it starts as.

Adam takes steps of one size, while a module's noise may be a thousandth of the data's spread. So
what it trains is a change from the start, measured in units of that noise. Weight decay then
shrinks towards the start.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from compsmc.data.episodes import Episodes, padded, with_spare_rows
from compsmc.modular.model.cells import Elman
from compsmc.modular.model.config import Config, outputs_of
from compsmc.modular.model.cues import make_cues, prepared
from compsmc.modular.model.likelihood import increments
from compsmc.modular.model.records import Params, PyTree
from compsmc.training.compiling import compiled

_FRAMES_A_BATCH = 512
_FEWEST_ROWS, _FEWEST_PLACES = 8192, 128
_HELD_OUT_ONE_IN = 5
_RATES = {"gate": 5e-3, "shared": 3e-3, "own": 5e-4}
_WEIGHT_DECAY = {"gate": 0.3, "shared": 0.1, "own": 3.0}


class Origin(NamedTuple):
    """Parameters, and the scales of a change to them.

    Attributes:
        params: as from `embed`.
        features: [P, P] whitens (x, the past outputs, 1).
        free: [N] 1 for a module that may change.
    """

    params: Params
    features: Any
    free: Any


class Windows(NamedTuple):
    """What the loss sees.

    Attributes:
        origin: where training begins.
        episodes: all pieces.
        order: [B] the pieces to train on come first.
        count: [] how many those are.
        tempering: []
        known: [rows] each frame's module if that is given, else -1.
    """

    origin: Origin
    episodes: Episodes
    order: Any
    count: Any
    tempering: Any
    known: Any

    @property
    def identity(self) -> PyTree:
        """The same arrays, laid out as the digest of a checkpoint of version 1 takes them."""
        inputs = np.column_stack([self.episodes.inputs, self.known]).astype(self.episodes.ys.dtype)
        return self._replace(episodes=self.episodes._replace(inputs=inputs), known=None)

    @property
    def roomy(self) -> "Windows":
        """The same with spare rows and places, so that all small sets share compiled code."""

        def room(x: np.ndarray, least: int) -> np.ndarray:
            return np.pad(x, [(0, max(least - len(x), 0))] + [(0, 0)] * (x.ndim - 1))

        sizes = _FEWEST_ROWS, _FEWEST_ROWS, _FEWEST_PLACES, _FEWEST_PLACES
        return self._replace(
            episodes=Episodes(*map(room, self.episodes, sizes)),
            order=room(self.order, _FEWEST_PLACES),
            known=room(self.known, _FEWEST_ROWS),
        )


def windows(
    origin: Origin,
    pieces: Episodes,
    known: np.ndarray,
    order: np.ndarray,
    count: int,
    tempering: Any,
) -> Windows:
    """Returns `Windows`, with spare rows so that data of like size share compiled code."""
    pieces = with_spare_rows(pieces)
    known = np.pad(known, (0, len(pieces.ys) - len(known)))
    return Windows(origin, pieces, order, np.int32(count), tempering, known)


def rehearsed(count: int) -> int:
    """Returns how many of `count` windows the rehearsal does not hold out."""
    return count - max(count // _HELD_OUT_ONE_IN, 1)


def no_change(params: Params) -> Params:
    """Returns a change of zero. Each module's is the sum of a shared part and its own."""
    modules = params["modules"]
    own = {name: modules[name] for name in ("cell", "readout", "direct")}
    own["noise"] = {name: x for name, x in params["noise"].items() if name != "before"}
    change = {"gate": params["gate"], "own": own, "shared": jax.tree.map(lambda x: x[0], own)}
    return jax.tree.map(np.zeros_like, change)


@compiled("config", brief=True)
@jax.default_matmul_precision("highest")
def changed(config: Config, origin: Origin, change: Params) -> Params:
    """Returns the parameters that lie at `change` from `origin`."""
    params, outputs = origin.params, outputs_of(config)
    whitening, units = outputs.units(params)
    total = jax.tree.map(
        lambda own, shared: (
            (own + shared) * origin.free[: len(own)].reshape(-1, *[1] * shared.ndim)
        ),
        change["own"],
        change["shared"],
    )
    if isinstance(config.module_cell, Elman) and config.feedback:
        drive = total["cell"]["input"]
        total["cell"]["input"] = drive.at[:, -outputs.size :].set(
            whitening @ drive[:, -outputs.size :]
        )
    total["readout"] = {
        "kernel": total["readout"]["kernel"] @ units,
        "bias": 0 * total["readout"]["bias"],
    }
    direct = jnp.concatenate([total["direct"]["kernel"], total["direct"]["bias"][:, None]], axis=1)
    direct = origin.features @ direct @ units
    total["direct"] = {"kernel": direct[:, :-1], "bias": direct[:, -1]}
    noise = outputs.moved(params["noise"], total.pop("noise"))
    total["start"] = jax.tree.map(jnp.zeros_like, params["modules"]["start"])
    moved = {"gate": change["gate"], "modules": total}
    return jax.tree.map(jnp.add, {name: params[name] for name in moved}, moved) | {"noise": noise}


@dataclasses.dataclass(frozen=True)
class Refinement:
    """A training objective: a window's negative tempered log-likelihood, a frame.

    Attributes:
        config: the architecture.
        length: the frames of the longest window.
        complete: whether no cell is missing.
        num_steps: the budget.
        method: the filter's.
        pace: the factor on Adam's rates.
    """

    config: Config
    length: int
    complete: bool
    num_steps: int
    method: str = "merge"
    pace: int = 1

    @property
    def batch_size(self) -> int:
        return int(np.clip(_FRAMES_A_BATCH // self.length, 2, 32))

    def optimizer(self) -> optax.GradientTransformation:
        def adam(part: str) -> optax.GradientTransformation:
            rate = optax.cosine_decay_schedule(self.pace * _RATES[part], self.num_steps, 0.05)
            steps = optax.adamw(rate, weight_decay=_WEIGHT_DECAY[part])
            return optax.chain(optax.clip_by_global_norm(10.0), steps)

        return optax.partition({name: adam(name) for name in _RATES}, {x: x for x in _RATES})

    def window_loss(self, change: Params, key: Array, index: Array, data: Windows) -> Array:
        """Returns [] the loss of the piece `index`."""
        config, params = self.config, changed(self.config, data.origin, change)
        cues = make_cues(config, *padded(data.episodes, index, self.length))
        known = data.known.at[data.episodes.starts[index] + cues.step].get(mode="clip")
        cues = cues._replace(known=jnp.where(cues.live, known, -1))
        setup, cues, _ = prepared(config, params, cues, self.complete)
        setup = setup._replace(tempering=data.tempering)
        nats = increments(key, config, setup, cues, config.num_modules, self.method).sum()
        return -nats / (data.tempering * self.length)

    def loss(self, params: Params, key: Array, step: Array, data: Windows) -> Array:
        pick_key, filter_key = jax.random.split(key)
        index = data.order[jax.random.randint(pick_key, (), 0, data.count)]
        return self.window_loss(params, filter_key, index, data)


def objective(
    config: Config, pieces: Episodes, num_steps: int, found: dict[str, Any], method: str = "expand"
) -> Refinement:
    """Of `fit`'s budget, the rehearsal and the real run each get up to a sixth, over the pace.

    An older checkpoint has `found` no pace and no length.
    """
    length, pace = int(found.get("length", pieces.lengths.max())), int(found.get("pace", 1))
    complete = not np.isnan(pieces.ys).any()
    method = {"expand": "merge"}.get(method, method)  # its form for long episodes
    return Refinement(config, length, complete, max(num_steps // (6 * pace), 1), method, pace)


@compiled("objective")
def losses(objective: Refinement, indices: Array, data: Windows, change: Params) -> Array:
    """Returns [B] the losses of the pieces `indices` [B]."""
    one = functools.partial(objective.window_loss, change, jax.random.key(0), data=data)
    return jax.vmap(one)(indices)
