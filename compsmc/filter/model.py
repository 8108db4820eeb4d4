"""The state-space model, as the user's plain functions."""

import dataclasses
from collections.abc import Callable
from typing import Any, TypeAlias

from jax import Array
from jax.typing import ArrayLike

PyTree: TypeAlias = Any


@dataclasses.dataclass(frozen=True, kw_only=True)
class Model:
    """A state-space model. Each function sees one particle, whose state is any pytree.

    `u` is the step's input, or None. The first observation weighs the initial state: no move
    comes before it. Build a model once and pass what varies as `params`, because compiled code
    is cached by the identity of these functions.

    Gradients through `init` and `step` are pathwise. To differentiate a discrete draw there, give
    the model `log_init` and `log_step`, or `expand_init` and `expand`.

    Attributes:
        log_obs: `(params, state, y, u) -> []`, the log-density of an observation.
        init: `(key, params, u) -> state`, a draw of the first state.
        step: `(key, params, state, u) -> state`, a draw of the next state.
        log_init: `(params, state, u) -> []`, the log-density of `init`.
        log_step: `(params, previous, state, u) -> []`, the log-density of `step`. With a density
            at hand, the gradient holds the drawn state fixed and differentiates the density, so
            it must cover every part of the state that depends on `params`.
        propose: `(key, params, previous, y, u) -> (state, log_density [])`, a draw of the next
            state that may look at the observation.
        propose_init: `(key, params, y, u) -> (state, log_density [])`, the same for the first
            state. Without it the first state comes from `init`.
        expand: `(params, state, u) -> (children [N, ...], log_probabilities [N])`, every outcome
            of a discrete choice.
        expand_init: `(params, u) -> (children [N, ...], log_probabilities [N])`, every first
            state. Without it the first states are drawn from `init`.
        look_ahead: `(params, previous, y, u) -> []`, the log of any positive guess at how well a
            particle's children will explain `y`.
        sample_obs: `(key, params, state, u) -> y`, a draw of an observation.
    """

    log_obs: Callable[[PyTree, PyTree, PyTree, PyTree], ArrayLike]
    init: Callable[[Array, PyTree, PyTree], PyTree] | None = None
    step: Callable[[Array, PyTree, PyTree, PyTree], PyTree] | None = None
    log_init: Callable[[PyTree, PyTree, PyTree], ArrayLike] | None = None
    log_step: Callable[[PyTree, PyTree, PyTree, PyTree], ArrayLike] | None = None
    propose: Callable[[Array, PyTree, PyTree, PyTree, PyTree], tuple[PyTree, Array]] | None = None
    propose_init: Callable[[Array, PyTree, PyTree, PyTree], tuple[PyTree, Array]] | None = None
    expand: Callable[[PyTree, PyTree, PyTree], tuple[PyTree, Array]] | None = None
    expand_init: Callable[[PyTree, PyTree], tuple[PyTree, Array]] | None = None
    look_ahead: Callable[[PyTree, PyTree, PyTree, PyTree], ArrayLike] | None = None
    sample_obs: Callable[[Array, PyTree, PyTree, PyTree], PyTree] | None = None

    def __post_init__(self) -> None:
        for name, function in vars(self).items():
            if not callable(function) and (function is not None or name == "log_obs"):
                raise TypeError(f"Model.{name} must be a function, not {function!r}.")


class ModelWarning(UserWarning):
    """The model lacks something that an answer needs in order to be what it seems."""


def require(model: Model, name: str, purpose: str) -> Callable[..., Any]:
    """Returns the model's function `name`, or says that `purpose` needs it."""
    function = getattr(model, name)
    if function is None:
        raise ValueError(f"{purpose} needs the function `{name}`, which this Model lacks.")
    return function
