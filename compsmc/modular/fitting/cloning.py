"""Trains modules that have no memory, and the gate that ends them, on labelled steps.

Each module is then a problem of its own, and needs no filter. A prior switches off the inputs that
it can do without. Otherwise it leans on what merely goes with its goal in the demonstrations, such
as the speed, and a push leads it astray.
"""

import dataclasses
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from compsmc.data.episodes import Episodes
from compsmc.modular.fitted import FittedModel
from compsmc.modular.fitting.parts import Options
from compsmc.modular.fitting.starts.effects import FromEffects
from compsmc.modular.model.cells import FeedForward, read_out
from compsmc.modular.model.config import Config
from compsmc.modular.model.emissions.gaussian import Gaussian
from compsmc.modular.model.gates.ending import Ending
from compsmc.modular.model.records import FLOOR, Params
from compsmc.modular.posterior.calibration import with_reference
from compsmc.modular.posterior.decoders.merging import Merging

if TYPE_CHECKING:
    from compsmc.modular.fitting.stages import Run

_NEVER = -1e3
_SHARES = (0.2, 0.2, 0.6)  # of the steps, with fresh labels for each round
_ROWS = 16  # of each module, in each of a batch's 8 parts
_FEWEST_ENDS = 5
H = dict(rate=1e-2, sp=10., wd=1., gsp=2., gwd=1., eps=.02, grate=3e-2, nu=4., geps=.1)


def with_parts(options: Options, blank: Config) -> Options:
    """Returns `options`, with the parts for demonstrations wherever they name none."""
    if not blank.input_size:
        raise ValueError("`demonstrations=True` needs the states, as `inputs`.")
    if not isinstance(blank.emission, Gaussian):
        raise ValueError("`demonstrations=True` needs one Gaussian or Student-t emission for all actions.")
    parts = {"start": FromEffects(), "module_cell": FeedForward(), "noise": "module_diagonal"}
    parts |= {"tempering": 1.0} | ({} if options.transitions else {"gate": Ending()})
    return options._replace(**{x: part for x, part in parts.items() if getattr(options, x) is None})


def suits(config: Config) -> bool:
    """Whether a model of this architecture can be trained so."""
    parts = isinstance(config.module_cell, FeedForward) and isinstance(config.gate, Ending)
    return parts and config.noise == "module_diagonal" and config.own_readouts and not config.feedback


class Lessons(NamedTuple):
    """The steps of M modules.

    Attributes:
        ys, inputs: [S, D] and [S, U]
        rows: [2 S] first those at which each module acts, then those at which each has just ended.
        firsts, counts: [2, M] where each of those parts of `rows` begins, and its size.
    """

    ys: Any
    inputs: Any
    rows: Any
    firsts: Any
    counts: Any


def lessons(episodes: Episodes, path: np.ndarray, modules: np.ndarray) -> Lessons:
    """Returns the lessons of `modules` [M], for the labels `path` [S], in which -1 is none."""
    before, lasts = np.roll(path, 1), episodes.starts + episodes.lengths - 1
    before[episodes.starts] = -1
    acts = [np.flatnonzero(path == module) for module in modules]
    ends = [np.flatnonzero((before == module) & (path != module) & (path >= 0)) for module in modules]
    # A skill that only ever closes an episode is taken to end at its last recorded state.
    ends = [
        rows if len(rows) >= _FEWEST_ENDS else np.append(rows, lasts[path[lasts] == module])
        for rows, module in zip(ends, modules, strict=True)
    ]
    counts, rows = np.int32(list(map(len, acts + ends))), np.concatenate(acts + ends)
    rows = np.int32(np.pad(rows, (0, 2 * len(path) - len(rows))))
    firsts = np.int32(counts.cumsum() - counts)
    return Lessons(episodes.ys, episodes.inputs, rows, firsts.reshape(2, -1), counts.reshape(2, -1))


def _action(config: Config, own: Params, x: Array) -> Array:
    features = config.module_cell.apply({"params": own["cell"]}, (), x)[1]
    return read_out(own["readout"], features) + read_out(own["direct"], x)


def _sparsity(small: float, *kernels: Array) -> Array:
    """Returns [] about how many inputs the `kernels` [U, ...] use, on a smooth scale."""
    return jnp.log1p(sum(jnp.sum(x**2, axis=1) for x in kernels) / small**2).sum() / 2


@dataclasses.dataclass(frozen=True)
class Cloning:
    """A training objective: each module's negative log-posterior a step, summed."""

    config: Config
    num_steps: int
    tag: str = ""
    batch_size: int = 8

    def optimizer(self) -> optax.GradientTransformation:
        def adam(rate: float) -> optax.GradientTransformation:
            return optax.adam(optax.warmup_cosine_decay_schedule(0, rate, self.num_steps // 20, self.num_steps), b2=0.99)

        def parts(params: Params) -> dict[str, str]:
            return {name: "quick" if name in ("goal", "log_scale") else "slow" for name in params}

        return optax.partition({"quick": adam(H["grate"]), "slow": adam(H["rate"])}, parts)

    @jax.default_matmul_precision("highest")
    def loss(self, params: Params, key: Array, step: Array, data: Lessons) -> Array:
        def one(own: Params, acts: Array, ends: Array, counts: Array) -> Array:
            x, y, goal = data.inputs[acts], data.ys[acts], own["goal"]
            seen, variance = ~jnp.isnan(y), jnp.exp(2 * own["log_scale"]) + FLOOR**2
            squares = (_action(self.config, own, x) - jnp.nan_to_num(y)) ** 2 / variance
            # Student's t, since some labels are wrong.
            misfit = seen * ((H["nu"] + 1) * jnp.log1p(squares / H["nu"]) + jnp.log(variance)) / 2
            odds = jax.vmap(self.config.gate.log_odds, (None, 0))  # type: ignore[union-attr]
            early, late = (jax.nn.softplus(v).mean() for v in (odds(goal, x), -odds(goal, data.inputs[ends])))
            first, second = (own["cell"][name]["kernel"] for name in ("first", "second"))
            prior = H["sp"] * _sparsity(H["eps"], first, own["direct"]["kernel"])
            prior += H["wd"] * sum(jnp.sum(w**2) for w in (first, second, own["readout"]["kernel"]))
            prior += H["gsp"] * _sparsity(H["geps"], goal["first"], goal["straight"])
            prior += H["gwd"] * (jnp.sum(goal["first"] ** 2) + jnp.sum(goal["second"] ** 2) + goal["log_sharpness"] ** 2)
            total = counts[0] * (misfit.sum(axis=1).mean() + early) + counts[1] * late
            return (total + prior) / jnp.maximum(counts[0], 1)

        places = jax.random.uniform(key, (*data.counts.shape, _ROWS)) * data.counts[..., None]
        acts, ends = data.rows[data.firsts[..., None] + places.astype(jnp.int32)]
        return jax.vmap(one)(params, acts, ends[:, : _ROWS // 4], data.counts.T).sum()


def _stacked(params: Params) -> Params:
    """Returns the leaves of `params` that are [N, ...], with a row for each module."""
    own = {name: params["modules"][name] for name in ("cell", "readout", "direct")}
    return own | {"goal": params["gate"]["goals"], "log_scale": params["noise"]["log_scale"]}


def learn(model: FittedModel, path: np.ndarray, run: "Run", stage: Callable[..., Any]) -> FittedModel:
    """Trains on the labels `path` [rows], and twice more on those that the model then finds.

    `stage` trains, given a name, a key, an objective, first parameters, data, and the map from
    those parameters to the model's.
    """
    config, begun, episodes = model.config, jax.device_get(model.params), run.episodes
    modules, training = np.arange(run.frozen, path.max() + 1), run.pieces.training
    taught = np.zeros(len(path) + 1, int)
    np.add.at(taught, np.stack([training.starts, training.starts + training.lengths]), [[1], [-1]])

    def whole(some: Params) -> Params:
        params = jax.tree.map(np.array, begun)
        for leaf, rows in zip(*map(jax.tree.leaves, (_stacked(params), some)), strict=True):
            leaf[modules] = rows
        # All are as likely to follow, since the tasks to come are not those of training.
        params["gate"]["next"][modules[-1] + 1 :] = _NEVER
        return params

    for number, share in enumerate(_SHARES, start=1):
        if number > 1:
            found = Merging().path(config, model.params, episodes, 1.0)
            path = np.where(run.known < 0, found, run.known)
        key = jax.random.fold_in(jax.random.key(run.seed), number)
        objective = Cloning(config, max(round(share * run.num_steps), 2), str(H))
        first = jax.tree.map(lambda x: np.asarray(x)[modules], _stacked(model.params))
        data = lessons(episodes, np.where(taught.cumsum()[:-1], path, -1), modules)
        model, _ = stage(f"skills{number}", key, objective, first, data, whole)
    return with_reference(model, run.pieces.held_out, run.seed)
