"""Starts from the exact likelihood of demonstrations, with one skill and then with more.

A skill that all objects share cannot store where each one is, so that it has to act on its own.
That is why random weights suffice here, where modules with weights of their own become a codebook.
"""

import dataclasses
import functools
import operator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from compsmc.data.episodes import episode_rows
from compsmc.modular.model.cells import FeedForward, init_cells, read_out
from compsmc.modular.model.config import MAX_MODULES
from compsmc.modular.model.outputs.columns import Columns
from compsmc.modular.model.records import Params
from compsmc.modular.starts.base import Brief, Found, Start
from compsmc.modular.starts.frames import rank_by_use
from compsmc.training.compiling import compiled
from compsmc.training.loop import train

_STRETCH, _HELD_OUT_ONE_IN, _MOST_HELD_OUT = 32, 8, 16_384
_SELDOM, _RULED_OUT = -3.0, 50.0  # the log-odds of an end, at first; and nats
_SHYNESS = 6


class _Steps(NamedTuple):
    """T actions `ys` [T, D] and states `inputs` [T, U], with flags `first` and `known` [T]."""

    ys: Any
    inputs: Any
    first: Any
    known: Any


@dataclasses.dataclass(frozen=True)
class _Likelihood:
    """A training objective. A skill's network gives its action, and the log-odds of its end."""

    outputs: Columns
    num_steps: int
    least_scale: float
    batch_size: int = 16

    def optimizer(self) -> optax.GradientTransformation:
        rates = optax.warmup_cosine_decay_schedule(0, 1e-2, self.num_steps // 20, self.num_steps)
        return optax.flatten(optax.chain(optax.clip_by_global_norm(1.0), optax.adam(rates)))

    @jax.default_matmul_precision("highest")
    def score(self, params: Params, views: Array, steps: _Steps) -> tuple[Array, Array]:
        """Returns [T, N] the actions' log-densities, and the chances that a module has ended."""

        def one(own: Params, x: Array, y: Array) -> tuple[Array, Array]:
            features = FeedForward().apply({"params": own["cell"]}, (), x)[1]
            drive = read_out(own["readout"], features)
            noise = jax.tree.map(lambda x: jnp.logaddexp(x, np.log(self.least_scale)), own["noise"])
            log_density = self.outputs.score_cells(noise, drive[1:], y).sum()
            return log_density, jax.nn.sigmoid(drive[0] + _SELDOM)

        each = jax.vmap(jax.vmap(jax.vmap(one, (None, 0, None)), (0, None, None)), (None, 0, 0))
        found = each(params, jnp.einsum("tu,kuw->tkw", steps.inputs, views), steps.ys)
        densities, ends = (x.reshape(len(x), -1) for x in found)
        known = steps.known[:, None]
        wrong = (known >= 0) & (known != jnp.arange(ends.shape[1]))
        return densities - _RULED_OUT * wrong, ends.clip(1e-6, 1 - 1e-6)

    def loss(self, params: Params, key: Array, step: Array, data: tuple[Any, ...]) -> Array:
        views, steps, count = data
        rows = (jax.random.randint(key, (), 0, count) + jnp.arange(_STRETCH)) % count
        some = jax.tree.map(lambda x: x[rows], steps)
        densities, ends = self.score(params, views, some)
        return -_sum_paths(densities, ends, some.first | (rows == 0)).mean()


def _sum_paths(densities: Array, ends: Array, first: Array) -> Array:
    """Returns [T] the forward algorithm's increments.

    After an end any other module may follow, unless it seems over already. Else an object that is
    far or absent would come to stand for "one odd action".
    """
    number, peaks = ends.shape[1], lax.stop_gradient(densities.max(axis=1, keepdims=True))

    def step(before: Array, now: tuple[Array, ...]) -> tuple[Array, Array]:
        left = before * now[1] * (number > 1)
        begins = jnp.where(now[2], 1 / number, (left.sum() - left).clip(0) / max(number - 1, 1))
        joint = ((before - left) * ~now[2] + begins * (1 - now[1]) ** _SHYNESS + 1e-20) * now[0]
        return joint / joint.sum(), jnp.log(joint.sum())

    given = jnp.exp(densities - peaks), ends, first
    return lax.scan(step, jnp.full(number, 1 / number), given)[1] + peaks[:, 0]


@compiled("objective")
def _smooth(objective: _Likelihood, params: Params, views: Array, steps: _Steps) -> tuple:
    """Returns [T] the increments, and each step's likeliest module."""
    score = functools.partial(objective.score, params, views)
    found = lax.map(score, jax.tree.map(lambda x: x[:, None], steps), batch_size=1024)
    densities, ends = (x[:, 0] for x in found)
    increments, back = jax.vjp(lambda x: _sum_paths(x, ends, steps.first), densities)
    return increments, back(jnp.ones_like(increments))[0].argmax(axis=1)


@dataclasses.dataclass(frozen=True)
class FromLikelihood(Start):
    """Suits demonstrations that have objects, or only discrete actions.

    Attributes:
        num_steps: of the optimiser, for each number of skills.
        worth: the skills are doubled while that gains this many held-out nats a segment; or
            anything at all, up to a number that was given.
        most: skills, if none was.
        least_scale: of the noise, in the actions' spread. More precision makes no new skill.
    """

    num_steps: int = 1200
    worth: float = 0.7
    most: int = 16
    least_scale: float = 0.1

    def _draw(self, key: Array, outputs: Columns, width: int, number: int) -> Params:
        def one(key: Array) -> Params:
            found = init_cells(key, FeedForward(), width, 1, outputs.size + 1, 0.3)
            own = {"cell": found["cell"], "noise": outputs.init(1)}
            return jax.tree.map(lambda x: x[0], own) | {"readout": found["readout"]}

        return jax.device_get(jax.jit(jax.vmap(one))(jax.random.split(key, number)))

    def find(self, rng: np.random.Generator, brief: Brief) -> Found:
        episodes, views = brief.episodes, brief.scene.make_views(brief.episodes.inputs.shape[1])
        if not episodes.inputs.size:
            raise ValueError("start='likelihood' needs the demonstrations' states, as `inputs`.")
        order = rng.permutation(len(episodes.lengths))
        rows = episode_rows(episodes.select(order))
        steps = _Steps(*(x[rows] for x in (*episodes[:2], episodes.first, brief.known)))
        count = len(rows) - min(len(rows) // _HELD_OUT_ONE_IN, _MOST_HELD_OUT)
        objective = _Likelihood(Columns(brief.emissions, 0), self.num_steps, self.least_scale)
        most = brief.num_modules or min(self.most, MAX_MODULES // len(views))
        key, number = jax.random.key(rng.integers(2**31)), max(int(brief.known.max()) + 1, 1)
        params = self._draw(key, objective.outputs, views.shape[2], number)

        def descend(params: Params, count: int, times: int) -> tuple[Any, ...]:
            for _ in range(times):
                key, data = jax.random.key(rng.integers(2**31)), (views, steps, np.int32(count))
                params = train(key, objective, params, data, small=True, label=brief.label)[0]
            return params, *jax.device_get(_smooth(objective, params, views, steps))

        # The first gets longer, or a second skill would be credited with mere training.
        params, before, _ = descend(params, count, 3)
        while number < most:
            number = len(copies := np.resize(range(number), min(2 * number, most)))
            more = jax.tree.map(operator.itemgetter(copies), params)
            more["readout"]["kernel"] += rng.normal(0, 0.02, more["readout"]["kernel"].shape)
            more, after, labels = descend(more, count, 1)
            segments = np.sum(((np.diff(labels, prepend=-1) != 0) | steps.first)[count:])
            if np.sum((after - before)[count:]) <= self.worth * segments * (not brief.num_modules):
                break
            params, before = more, after
        path = descend(params, len(rows), 2)[2][np.argsort(rows)]
        skills, objects = np.divmod(path, len(views))
        if brief.known.max() < 0:  # the commonest first, and none that is unused
            skills = rank_by_use(np.bincount(skills))[skills]
        path = np.where(brief.known < 0, skills * len(views) + objects, brief.known)
        return Found((int(skills.max()) + 1) * len(views), feedback=0, path=path.astype(np.int32))
