"""Infers the sequence of modules that some demonstrations share, whatever their timing."""

import dataclasses
import functools
import itertools
import warnings
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from scipy.special import softmax

from compsmc import filter as smc
from compsmc.data.arguments import checked_seed, whole_number
from compsmc.data.episodes import by_padded_length, episode_name, padded
from compsmc.modular.fitted import FittedModel, take
from compsmc.modular.model.config import Config
from compsmc.modular.model.cues import make_cues, prepare_cues
from compsmc.modular.model.likelihood import read_module, state_space_model
from compsmc.modular.model.network import begin_hidden, list_children
from compsmc.modular.model.paths import follow
from compsmc.modular.model.progress import log_chances
from compsmc.modular.model.records import Cue, Hidden, Setup
from compsmc.modular.posterior.decoders.whole import MAX_PARTICLE_STEPS
from compsmc.modular.posterior.inference import OVERFLOW
from compsmc.modular.posterior.novelty import get_yardstick
from compsmc.modular.posterior.task import Task, digest_modules
from compsmc.modular.posterior.unexplained import find_stretches, rate_surprise
from compsmc.modular.tasks.geometry import Parse, list_steps
from compsmc.training.compiling import compiled

_PARTICLES, _ALTERNATIVES = 64, 15
_LEAST_ENDING = -50.0  # nats; a gate may rule an end out
_AT_ODDS = 15.0  # nats


@functools.lru_cache(maxsize=64)
def _build_model(config: Config) -> smc.Model:
    """The model, with a power on the odds of which module follows which.

    n demonstrations show one draw of the task, so each bears 1 / n of its prior.
    """

    def expand(params: tuple[Setup, Array], hidden: Hidden, cue: Cue) -> tuple[Hidden, Array]:
        options, log_gate = list_children(config, params[0], hidden, cue)
        moves = (hidden.choice == 0) & cue.live & (log_gate > -jnp.inf)
        ends = jax.nn.logsumexp(log_gate, where=moves)
        return options, jnp.where(moves, ends + params[1] * (log_gate - ends), log_gate)

    plain = state_space_model(config)
    return dataclasses.replace(
        plain,
        expand=expand,
        expand_init=lambda params, cue: expand(params, begin_hidden(config, params[0].params), cue),
        log_obs=lambda params, *rest: plain.log_obs(params[0], *rest),
    )


@compiled("config", "num_particles")
def _trace_paths(
    config: Config, num_particles: int, key: Array, setup: Setup, power: Array, *episode: Array
) -> tuple[Any, ...]:
    """Returns paths [K, T], log-weights [K], the best one's means and variances, `failed_at`."""
    ys, inputs, length = episode
    plain, cues, _ = prepare_cues(config, setup.params, make_cues(config, ys, inputs, length))
    options: Any = {"method": "expand", "ess_threshold": 1, "mean": False, "history": read_module}
    given = key, _build_model(config), (setup, power), cues.y, num_particles
    out = smc.run(*given, inputs=cues, **options)
    lines = smc.genealogy(out)
    # A demonstration ends when its last module does. The last input stands in for the next.
    ending = jax.vmap(lambda x: log_chances(config, setup.params, x, inputs[length - 1])[1])
    log_weights = lines.log_weights[-1] + ending(out.state.particles).clip(_LEAST_ENDING)
    best = follow(config, plain, lines.particles[:, log_weights.argmax()], cues)[1]
    return lines.particles.T, log_weights, best.means, best.variances, out.failed_at


def _group_paths(paths: np.ndarray, log_weights: np.ndarray) -> dict[tuple[int, ...], float]:
    """Returns the log-probability of each sequence of modules among `paths` [K, T]."""
    found: dict[tuple[int, ...], float] = {}
    log_weights = np.float64(log_weights) - np.logaddexp.reduce(np.float64(log_weights))
    for path, weight in zip(paths.tolist(), log_weights, strict=True):
        if weight > -np.inf:
            modules = tuple(module for module, _ in itertools.groupby(path))
            found[modules] = np.logaddexp(found.get(modules, -np.inf), weight)
    return found


def infer_task(
    model: FittedModel,
    ys: Any,
    *,
    inputs: Any = None,
    lengths: Any = None,
    groups: Any = None,
    seed: int = 0,
    num_particles: int | None = None,
) -> Task:
    """Returns the likeliest task behind one or more whole demonstrations of it.

    With an `effector`, a stretch that no skill would reproduce gets the path that was shown, in the
    most complete demonstration. Otherwise it warns if a stretch is like no module, or if the
    demonstrations show different tasks.

    Args:
        model: from `fit`, `grow` or `load`.
        ys, inputs, lengths, groups: as for `infer`. Actions are NaN where they were not seen.
        seed: for the hypotheses that are too light to be all kept.
        num_particles: how many paths to keep of each demonstration. By default 64 if modules have
            their own noise, and else 256. Probabilities are exact while all paths fit.
    """
    taken, config = take(model, ys, inputs, lengths, groups), model.config
    episodes, shown = taken.episodes, {}
    if num_particles is None:
        num_particles = get_yardstick(config).particles or _PARTICLES
    most = MAX_PARTICLE_STEPS // int(episodes.lengths.max())
    given = config, whole_number("num_particles", num_particles, most=most)
    key, power = jax.random.key(checked_seed(seed)), np.float32(1 / len(episodes.lengths))
    setup, beliefs, stretches = Setup(model.params, np.float32(model.tempering)), [], []
    for length, members in by_padded_length(episodes.lengths):
        for index in members.tolist():
            size, (y, x) = episodes.lengths[index], padded(episodes, index, length)
            found = jax.device_get(_trace_paths(*given, key, setup, power, y, x, size))
            paths, log_weights, means, variances, failed_at = found
            if failed_at >= 0:
                place = f"step {failed_at} of {episode_name(ys, index)}"
                raise ValueError(f"The model finds {place} impossible: {OVERFLOW}")
            beliefs.append(_group_paths(paths[:, :size], log_weights))
            surprise = rate_surprise(config, y - means, variances)[:size]
            stretches += [(index, *x[:2]) for x in find_stretches(surprise, model.tolerance)]
            path = paths[log_weights.argmax(), :size]
            shown[index] = Parse(y[:size], x[:size], path, means[:size])

    # A sequence that a demonstration's paths lack is no likelier than the least that they have.
    candidates = list({modules: None for belief in beliefs for modules in belief})
    floors = [min(*belief.values(), -_AT_ODDS) for belief in beliefs]
    pairs = zip(beliefs, floors, strict=True)
    each = np.array([[x.get(c, floor) for c in candidates] for x, floor in pairs])
    probabilities, own = softmax(each.sum(axis=0)), dict[str, Any](digests=digest_modules(model))
    own["num_objects"] = len(model.scene.objects)
    order = np.argsort(-probabilities, kind="stable")[: 1 + _ALTERNATIVES]
    best, *others = (Task(candidates[i], float(probabilities[i]), **own) for i in order)
    if model.servo is not None:
        index = min(shown, key=lambda index: np.isnan(shown[index].ys).mean())
        modules, tracks = list_steps(model, taken.scalings[index], shown[index])
        if any(tracks):
            return Task(modules, unexplained=tuple(sorted(stretches)), tracks=tracks, **own)
    if stretches:
        index, first, stop = min(stretches)
        warnings.warn(
            f"No module explains steps {first} to {stop - 1} of {episode_name(ys, index)}, so the "
            "task is wrong there. See `task.unexplained`. `grow` learns a missing skill from more "
            "demonstrations.",
            RuntimeWarning,
            stacklevel=2,
        )
    elif each[:, order[0]].min() <= -_AT_ODDS:
        names = ", ".join(dict.fromkeys(str(max(x, key=x.__getitem__)) for x in beliefs))
        text = f"The demonstrations seem to show different tasks: {names}."
        warnings.warn(text, RuntimeWarning, stacklevel=2)
    unexplained = tuple(sorted(stretches))
    return dataclasses.replace(best, alternatives=tuple(others), unexplained=unexplained)
