"""The choices that fix what a filter compiles to, checked once."""

import dataclasses
from collections.abc import Callable, Hashable, Mapping
from typing import Any, Literal, TypeAlias, TypeVar

import jax
from jax import Array

from compsmc.filter import checks
from compsmc.filter.gradients import ESTIMATORS, GradientEstimator, OptimalTransport, StopGradient
from compsmc.filter.model import Model, PyTree, require
from compsmc.filter.pruning import Pruner, beam, fearnhead_clifford
from compsmc.filter.resampling import MAX_PARTICLES, RESAMPLERS, Resampler

Summary: TypeAlias = Callable[[PyTree, Array], PyTree]
T = TypeVar("T")

_PRUNERS: dict[str, Pruner | None] = {
    "bootstrap": None,
    "guided": None,
    "auxiliary": None,
    "expand": fearnhead_clifford,
    "beam": beam,
    "merge": fearnhead_clifford,
    "viterbi": beam,
}


@dataclasses.dataclass(frozen=True)
class Settings:
    """The static arguments of `run` and `start`. Hashable, so it keys the compilation cache."""

    model: Model
    num_particles: int
    method: str
    prune: Pruner | None
    resample: Resampler
    when: Literal["always", "never", "by_ess"]
    gradient: GradientEstimator
    mean: bool
    summary: Summary | None
    partial_gradient: bool

    @property
    def uses_densities(self) -> bool:
        """Whether gradients go through `log_init` and `log_step`, where the model has them."""
        return getattr(self.gradient, "uses_densities", True)

    @property
    def by_outcome(self) -> bool:
        """Whether each outcome of the choice has an equal share of the particles."""
        return self.method in ("merge", "viterbi")


def _look_up(argument: str, name: Any, table: Mapping[str, T]) -> T:
    if not isinstance(name, str) or name not in table:
        raise ValueError(f"`{argument}` must be one of {list(table)}, not {name!r}.")
    return table[name]


def _when(ess_threshold: Any) -> Literal["always", "never", "by_ess"]:
    if isinstance(ess_threshold, jax.core.Tracer):
        return "by_ess"
    if not 0 <= ess_threshold <= 1:
        raise ValueError(
            f"`ess_threshold` is a fraction of `num_particles`, from 0 to 1, not {ess_threshold}."
        )
    return "always" if ess_threshold == 1 else "never" if ess_threshold == 0 else "by_ess"


def _needed_functions(model: Model, method: str) -> list[str]:
    if _PRUNERS[method] or (method == "guided" and model.expand and not model.propose):
        return ["expand", "expand_init" if model.expand_init else "init"]
    needed = ["init", "step"]
    if method == "auxiliary":
        needed += ["look_ahead"]
    if method == "guided" or (method == "auxiliary" and model.propose):
        needed += ["propose", "log_step"]
    if method != "bootstrap" and model.propose_init:
        needed += ["log_init"]
    return needed


def resolve(
    model: Model,
    num_particles: int,
    method: str,
    resample: str | Resampler,
    ess_threshold: Any,
    gradient: str | GradientEstimator,
    mean: bool,
    summary: Summary | None,
    partial_gradient: bool,
) -> Settings:
    """Turns names into values, and refuses what cannot work."""
    if not isinstance(model, Model):
        raise TypeError(f"`model` must be a compsmc.filter.Model, not {type(model).__name__}.")
    prune = _look_up("method", method, _PRUNERS)
    for name in _needed_functions(model, method):
        require(model, name, f"method={method!r}")
    if not callable(gradient):
        gradient = _look_up("gradient", gradient, ESTIMATORS)
    if isinstance(gradient, type) or not isinstance(gradient, Hashable):
        raise TypeError(
            "`gradient` must be a function or a hashable instance (of a frozen dataclass, say), "
            f"not {gradient!r}."
        )
    if prune and not isinstance(gradient, StopGradient):
        raise ValueError(
            f"method={method!r} does not resample, so leave `gradient` at its default."
        )
    if method == "auxiliary" and isinstance(gradient, OptimalTransport):
        raise ValueError("method='auxiliary' needs ancestors, and optimal transport has none.")
    return Settings(
        model=model,
        num_particles=checks.count("num_particles", num_particles, most=MAX_PARTICLES),
        method=method,
        prune=prune,
        resample=resample if callable(resample) else _look_up("resample", resample, RESAMPLERS),
        when="never" if prune else _when(ess_threshold),
        gradient=gradient,
        mean=bool(mean),
        summary=summary,
        partial_gradient=bool(partial_gradient),
    )
