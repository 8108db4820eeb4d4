"""Infers a new group's offset and scale: those under which a trained model finds it likeliest."""

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

from compsmc.data.episodes import Episodes, cut, padded
from compsmc.modular.model.config import Config
from compsmc.modular.model.cues import make_cues, prepare_cues
from compsmc.modular.model.likelihood import run_filter, sum_choices
from compsmc.modular.model.paths import run_freely
from compsmc.modular.model.records import Params
from compsmc.modular.scaling import Scaling
from compsmc.training.compiling import compiled

_WINDOWS, _WINDOW = 32, 64
_EVALUATIONS = 60
_ONE_BEHAVIOUR, _GAIN_OF_OTHERS = 0.9, 0.05  # a share of the frames; nats a cell
_LEAST_SPREAD, _FRAMES_WORTH, _TOO_FAR = 0.25, 10, 0.01


@compiled("config", "complete")
def _measure_misfit(
    config: Config, complete: bool, params: Params, change: Array, only: Array, *windows: Array
) -> tuple[tuple[Array, Array], Array]:
    """Returns the negative log-posterior of shifts and log-scales [2, D], and its gradient.

    With the first comes each module's usage [N]. Unless `only` is -1, no other module may act.
    """

    def one(change: Array, y: Array, x: Array) -> tuple[Array, Array]:
        seen = ~jnp.isnan(y)
        y = jnp.where(seen, (jnp.nan_to_num(y) - change[0]) * jnp.exp(-change[1]), jnp.nan)
        setup, cues, _ = prepare_cues(config, params, make_cues(config, y, x), complete)
        given = setup, cues._replace(known=jnp.where(cues.live, only, -1)), config.num_modules
        out = run_filter(jax.random.key(0), config, *given, "merge", summary=sum_choices)
        usage = jnp.sum(cues.live[:, None] * out.summary, axis=0)
        return jnp.sum(seen * change[1]) - out.log_likelihood, usage

    def total(change: Array) -> tuple[Array, Array]:
        misfits, usage = jax.vmap(one, (None, 0, 0))(change, *windows)
        return misfits.sum() + jnp.sum(change**2) / 2, usage.sum(axis=0)

    return jax.value_and_grad(total, has_aux=True)(change)


def infer_scaling(
    config: Config, params: Params, episodes: Episodes, guess: Scaling, known: list[Scaling]
) -> tuple[Scaling, np.ndarray | None]:
    """Improves `guess`, by which a group's `episodes` were scaled, on up to 2,048 frames.

    If the group does one thing only, an offset could turn that into any module. The offsets of the
    `known` groups then say which is likely, and each module's probability [N] is returned too.
    """
    free = config.real & (guess.scale > 0)
    if not free.any():
        return guess, None
    pieces, number = cut(episodes, _WINDOW), config.num_modules
    chosen = np.linspace(0, len(pieces.lengths) - 1, _WINDOWS).round().astype(int)
    ys, inputs = padded(pieces, chosen, _WINDOW)
    complete = np.isnan(ys).sum() == np.sum(_WINDOW - pieces.lengths[chosen]) * len(free)
    ys[np.diff(chosen, prepend=-1) == 0] = np.nan  # so that a window counts once
    cells = max(np.sum(~np.isnan(ys)), 1)

    def measure(flat: np.ndarray, only: int = -1) -> tuple[float, np.ndarray, np.ndarray]:
        given = params, np.float32(flat).reshape(2, -1), np.int32(only), ys, inputs
        (value, usage), gradient = jax.device_get(_measure_misfit(config, bool(complete), *given))
        gradient = np.nan_to_num(gradient * free).ravel().astype(float)
        return np.nan_to_num(float(value), nan=1e30) / cells, gradient / cells, usage

    def optimise(start: np.ndarray) -> scipy.optimize.OptimizeResult:
        options = {"method": "L-BFGS-B", "options": {"maxfun": _EVALUATIONS, "ftol": 1e-5}}
        return scipy.optimize.minimize(lambda x: measure(x)[:2], start, jac=True, **options)

    def to_scaling(flat: np.ndarray) -> Scaling:
        shift, stretch = np.nan_to_num(flat).reshape(2, -1)
        return Scaling(guess.offset + shift * guess.scale, guess.scale * np.exp(stretch))

    # The group may spend most of its time in one module, and its mean is then that module's.
    runs = (run_freely(config, params, np.full(_WINDOW, k), inputs[0]) for k in range(number))
    levels = free * np.nan_to_num([run.means[_WINDOW // 2 :] for run in runs]).mean(axis=1)
    usual = Scaling(*np.mean(known, axis=0))
    ratio = np.where(free, usual.scale / (guess.scale + ~free), 1)
    alone = np.hstack([-levels * ratio, np.tile(np.log(ratio), (number, 1))])
    order = np.argsort(misfits := np.array([measure(x, k)[0] for k, x in enumerate(alone)]))
    best = min(map(optimise, [0 * alone[0], *alone[order[:2]]]), key=lambda x: x.fun)
    usage = measure(best.x)[2]
    # A free scale can also spread one behaviour's noise over several modules.
    varied = usage.max() < _ONE_BEHAVIOUR * usage.sum()
    if number == 1 or (varied and best.fun < misfits.min() - _GAIN_OF_OTHERS):
        return to_scaling(best.x), None

    offsets, unit = np.array([x.offset for x in known])[:, free], usual.scale[free]
    squares = np.sum((offsets - usual.offset[free]) ** 2, axis=0) + (_LEAST_SPREAD * unit) ** 2
    spread = np.sqrt(squares / len(known) * (1 + 1 / len(known)))
    away = (np.array([to_scaling(x).offset for x in alone]) - usual.offset)[:, free] / spread
    prior = scipy.stats.t.logpdf(away, len(known) + 1).sum(axis=1)
    chances = scipy.special.softmax(prior - _FRAMES_WORTH * free.sum() * misfits)
    odds = scipy.stats.f.sf(np.mean(away[chances.argmax()] ** 2), free.sum(), len(known) + 1)
    # If no module is within reach, the behaviour is new, and must not be made to look familiar.
    return (to_scaling(alone[chances.argmax()]), chances) if odds > _TOO_FAR else (usual, None)
