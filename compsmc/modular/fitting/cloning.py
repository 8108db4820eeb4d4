"""Trains modules that have no memory, and the gate that ends them, on labelled steps.

Each module is then a problem of its own, and needs no filter. A prior switches off the inputs that
it can do without. Otherwise it leans on what merely goes with its goal in the demonstrations, such
as the speed, and a push leads it astray.
"""

import dataclasses
import functools
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array

from compsmc.data.episodes import Episodes, episode_rows, with_spare_rows
from compsmc.modular.fitted import FittedModel
from compsmc.modular.fitting.stages import Job, Stage
from compsmc.modular.model.cells import FeedForward, read_out
from compsmc.modular.model.config import Config
from compsmc.modular.model.gates.ending import Ending
from compsmc.modular.model.outputs.columns import Columns
from compsmc.modular.model.records import Params
from compsmc.modular.posterior.decoders.merging import Merging
from compsmc.modular.posterior.unexplained import find_errors
from compsmc.modular.starts.frames import select_frames
from compsmc.training.loop import TrainingDiverged, train

NEVER = -1e3
_ROWS = 16  # of each module, in each of a batch's 8 parts
_FEWEST_ENDS = 5
_AN_INPUT, _A_GOALS_INPUT = 0.012, 0.05  # nats a step, and an end
_ONWARD = 1.5  # steps
_LEAST_TEMPERING = 0.05


def can_clone(config: Config) -> bool:
    """Whether a model of this architecture can be trained so."""
    parts = isinstance(config.module_cell, FeedForward) and isinstance(config.gate, Ending)
    plain = config.noise == "module_diagonal" and config.own_readouts and not config.feedback
    return parts and plain


class Lessons(NamedTuple):
    """The steps of M skills.

    Attributes:
        ys: [S, D]
        inputs, ended, other: [S, W] each state as its step's module sees it, as the one before
            does, and as one on some other object would.
        rows: [2 S] first those at which each skill acts, then those at which each has just ended.
        firsts, counts: [2, M] where each of those parts of `rows` begins, and its size.
    """

    ys: Any
    inputs: Any
    ended: Any
    other: Any
    rows: Any
    firsts: Any
    counts: Any


def collect_lessons(
    episodes: Episodes, path: np.ndarray, skills: np.ndarray, views: np.ndarray
) -> Lessons:
    """Returns the lessons of `skills` [M], for the modules `path` [S], in which -1 is none."""
    before, lasts = np.roll(path, 1), episodes.starts + episodes.lengths - 1
    before[episodes.starts] = -1
    doing, switched = path // len(views), (path != before) & (path >= 0)
    acts = [np.flatnonzero(doing == skill) for skill in skills]
    ends = [np.flatnonzero((before // len(views) == skill) & switched) for skill in skills]
    # A skill that only ever closes an episode is taken to end at its last recorded state.
    ends = [
        rows if len(rows) >= _FEWEST_ENDS else np.append(rows, lasts[doing[lasts] == skill])
        for rows, skill in zip(ends, skills, strict=True)
    ]
    counts, rows = np.array(list(map(len, acts + ends)), np.int32), np.concatenate(acts + ends)
    episodes = with_spare_rows(episodes)
    rows = np.pad(rows, (0, 2 * len(episodes.ys) - len(rows))).astype(np.int32)
    firsts = np.int32(counts.cumsum() - counts)
    seen = np.zeros((3, len(episodes.ys), views.shape[2]), np.float32)
    others = path + 1 + np.arange(len(path)) % max(len(views) - 1, 1)
    others = np.where(switched, path, others)  # or it might be the one whose goal was just reached
    for number, view in enumerate(views):
        which, own = np.nonzero(np.stack([path, before, others]) % len(views) == number)
        seen[which, own] = episodes.inputs[own] @ view
    return Lessons._make([episodes.ys, *seen, rows, firsts.reshape(2, -1), counts.reshape(2, -1)])


def _average_ends(data: Lessons) -> np.ndarray:
    """Returns [M, U] each module's mean state at its ends."""
    parts = zip(data.firsts[1], data.counts[1], strict=True)
    means = [data.ended[data.rows[a : a + n]].sum(axis=0) / max(n, 1) for a, n in parts]
    return np.array(means, np.float32)


def _count_inputs(small: float, *kernels: Array) -> Array:
    """Returns [] a smooth count of the rows of `kernels` [U, ...] that are not `small`."""
    return jnp.log1p(sum(jnp.sum(x**2, axis=1) for x in kernels) / small**2).sum() / 2


def _sum_squares(*kernels: Array) -> Array:
    return sum(jnp.sum(kernel**2) for kernel in kernels)  # type: ignore[return-value]


def _action_loss(
    config: Config, own: Params, x: Array, y: Array, count: Array, ramp: Array
) -> Array:
    """Returns [] one module's loss on the rows `x` [R, U] and `y` [R, D], of `count` in all."""
    features = config.module_cell.apply({"params": own["cell"]}, (), x)[1]
    drives = read_out(own["readout"], features) + read_out(own["direct"], x)
    noise = {"0": own["noise"]} if "log_scale" in own["noise"] else own["noise"]
    cells = jax.vmap(Columns(config.emissions, 0).score_cells, (None, 0, 0))(noise, drives, y)
    first, second = (own["cell"][name]["kernel"] for name in ("first", "second"))
    prior = _sum_squares(first, second, own["readout"]["kernel"]) / jnp.maximum(count, 1)
    prior += _AN_INPUT * ramp * _count_inputs(0.02, first, own["direct"]["kernel"])
    return prior - cells.sum(axis=1).mean()


def _goal_loss(
    gate: Any, key: Array, goal: Params, states: tuple, steps: Array, ramp: Array, reach: float
) -> Array:
    """Returns [] one goal's loss, for segments of that many `steps`.

    `states` [R, U] are any at which the module acts, its last ones, those just after, and the first
    as seen for other objects. They show a goal only from the side on which the expert arrives. So
    that it holds from any side, it is made small, round and plain, and to take in where the body
    was heading, for up to `reach` steps.
    """
    (acts, lasts, ends, others), keys = states, jax.random.split(key, 3)
    goal = goal | {"origin": jax.lax.stop_gradient(goal["origin"])}
    odds = jax.vmap(functools.partial(gate.log_odds, goal))
    onward = jax.random.uniform(keys[0], (len(ends), 1), minval=-1).clip(0) * reach
    spread = jnp.exp(jax.random.uniform(keys[1], (len(ends), 1), minval=-1.8, maxval=0.7))
    around = ends + spread * jax.random.normal(keys[2], ends.shape)
    parts = acts, lasts, ends + onward * (ends - lasts), around, others
    edges = np.cumsum([len(x) for x in parts[:-1]])
    early, near, over, inside, elsewhere = jnp.split(odds(jnp.vstack(parts)), edges)
    misfit = steps * jax.nn.softplus(early).mean()
    misfit += jnp.mean(jax.nn.softplus(near) + jax.nn.softplus(-over))
    gram = goal["straight"].T @ goal["straight"]
    oblong = (jnp.sum(gram**2) / (jnp.trace(gram) ** 2 + 1e-6)).clip(0.5)  # a disc has 0.5
    prior = (jax.nn.sigmoid(inside).mean() + oblong) / 2
    prior += _sum_squares(goal["first"], goal["second"])
    prior += jnp.log1p(jax.nn.softplus(elsewhere)).mean() * (acts != others).any()
    prior += _A_GOALS_INPUT * ramp * _count_inputs(0.05, goal["first"], goal["straight"])
    return misfit + prior + 0.01 * goal["log_sharpness"] ** 2


@dataclasses.dataclass(frozen=True)
class Cloning:
    """A training objective: the sum over modules of their losses at acting and at ending."""

    config: Config
    num_steps: int
    batch_size: int = 8

    def optimizer(self) -> optax.GradientTransformation:
        def adam(rate: float) -> optax.GradientTransformation:
            warming = self.num_steps // 20
            rates = optax.warmup_cosine_decay_schedule(0, rate, warming, self.num_steps)
            return optax.flatten(optax.adam(rates, b2=0.99))  # which compiles sooner

        speeds = dict.fromkeys(("goal", "noise"), "quick")
        speeds |= dict.fromkeys(("cell", "readout", "direct"), "slow")
        return optax.partition({"quick": adam(3e-2), "slow": adam(1e-2)}, speeds)

    @jax.default_matmul_precision("highest")
    def loss(self, params: Params, key: Array, step: Array, data: Lessons) -> Array:
        # An input that is switched off before it could prove useful stays off.
        ramp, (row_key, goal_key) = jnp.minimum(3 * step / self.num_steps, 1), jax.random.split(key)

        def one(own: Params, acts: Array, ends: Array, counts: Array) -> Array:
            # Discrete steps do not carry on, and their goals are exact.
            onward = _ONWARD * bool(self.config.real.any())
            states = data.inputs[acts], data.inputs[ends - 1], data.ended[ends], data.other[acts]
            steps = counts[0] / jnp.maximum(counts[1], 1)
            acting = _action_loss(self.config, own, states[0], data.ys[acts], counts[0], ramp)
            given = goal_key, own["goal"], states, steps, ramp, onward
            ending = _goal_loss(self.config.gate, *given)
            return jnp.stack([acting, ending]) @ (counts > 0)  # with no rows, it drew another's

        places = jax.random.uniform(row_key, (*data.counts.shape, _ROWS)) * data.counts[..., None]
        acts, ends = data.rows[data.firsts[..., None] + places.astype(jnp.int32)]
        return jax.vmap(one)(params, acts, ends[:, : _ROWS // 2], data.counts.T).sum()


def stack_skills(params: Params) -> Params:
    """Returns the leaves of `params` that are [N, ...], with a row for each module."""
    own = {name: params["modules"][name] for name in ("cell", "readout", "direct")}
    noise = {name: x for name, x in params["noise"].items() if name != "before"}
    return own | {"goal": params["gate"]["goals"], "noise": noise}


def _see_through(maps: np.ndarray, skills: Params) -> Params:
    """Returns [M K, ...] modules that act on x as `skills` [M, ...] do on x @ `maps` [K, U, W]."""
    found = jax.tree.map(lambda x: np.repeat(x, len(maps), axis=0), skills)
    maps, goal = np.resize(maps, (len(found["direct"]["bias"]), *maps.shape[1:])), found["goal"]
    for part in (found["cell"]["first"], found["direct"]):
        part["kernel"] = maps @ part["kernel"]
    goal |= {name: maps @ goal[name] for name in ("first", "straight")}
    goal["origin"] = (goal["origin"][:, None] @ np.linalg.pinv(maps))[:, 0]
    return found


def _measure_tempering(model: FittedModel, episodes: Episodes, path: np.ndarray) -> float:
    """Returns what the errors along `path` [S] are worth, beside independent ones."""
    errors, variances = find_errors(model, episodes, path.clip(0))
    real = model.config.real & (path >= 0)[:, None]
    errors = np.tanh(np.nan_to_num(errors / np.sqrt(variances + 1e-9))) * real
    kept = np.sum(errors[1:] * errors[:-1]) / (np.sum(errors**2) or 1)
    return float(np.clip((1 - kept) / (1 + kept), _LEAST_TEMPERING, 1))


@dataclasses.dataclass(frozen=True)
class CloneSkills(Stage):
    """Trains on the labels, and then again on those that the model finds.

    Attributes:
        num_steps: the budget, for all `rounds` together.
        tempers: whether errors that persist count for less. Else parses flicker within a motion.
    """

    num_steps: int = 3000
    rounds: int = 3
    tempers: bool = True

    def run(self, model: FittedModel, job: Job) -> FittedModel:
        config, begun, path = model.config, jax.device_get(model.params), job.labels
        views, rows = model.scene.make_views(config.input_size), episode_rows(job.episodes)
        skills = np.arange(job.frozen // len(views), path.max() // len(views) + 1)
        modules = np.arange(job.frozen, (skills[-1] + 1) * len(views))
        episodes = select_frames(job.episodes, path, rows).episodes
        episodes, path = episodes._replace(ys=job.episodes.ys[rows]), path[rows]
        known = job.known[rows]

        def assemble(some: Params) -> FittedModel:
            params, some = jax.tree.map(np.array, begun), _see_through(views, some)
            for leaf, rows in zip(*map(jax.tree.leaves, (stack_skills(params), some)), strict=True):
                leaf[modules] = rows
            # All are as likely to follow, since the tasks to come are not those of training.
            params["gate"]["next"][modules[-1] + 1 :] = NEVER
            return dataclasses.replace(model, params=params)

        objective = Cloning(config, max(self.num_steps // self.rounds, 2))
        first = jax.tree.map(lambda x: x[skills * len(views)], stack_skills(begun))
        first = _see_through(np.linalg.pinv(views[:1]), first)
        for number in range(self.rounds):
            if number:
                found = Merging().find_path(config, model.params, episodes, model.tempering)
                path = np.where(known < 0, found, known)
            key = jax.random.fold_in(jax.random.key(job.seed), number + 1)
            data = collect_lessons(episodes, path, skills, views)
            if not np.any(first["goal"]["origin"]):
                first["goal"]["origin"] = _average_ends(data)
            folder = job.folder and job.folder / str(number)
            options: dict = {"checkpoint_dir": folder, "label": job.label}
            try:
                first = train(key, objective, first, data, small=True, **options)[0]
            except TrainingDiverged as error:
                error.last_good = assemble(error.last_good)
                raise
            model = assemble(first)
            if self.tempers and not job.frozen:
                tempering = _measure_tempering(model, episodes, path)
                model = dataclasses.replace(model, tempering=tempering)
        return model
