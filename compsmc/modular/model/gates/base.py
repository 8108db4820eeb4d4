"""What a gate is."""

import abc
from collections.abc import Collection
from typing import Any, ClassVar

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jax import Array, lax

from compsmc.modular.model.records import Params, PyTree

_LESSONS, _EPISODES, _STEPS = 300, 16, 32


class Gate(abc.ABC):
    """Chooses the next of N modules. A subclass is a frozen dataclass.

    `grow` widens a gate by laying its old parameters over the leading corner of new ones.

    Attributes:
        histories: how many hypotheses for each module decoding keeps by default.
    """

    histories: ClassVar[int] = 1

    def view(self, x: Any, past: Any) -> Array:
        """Returns the gate's input [..., U], from the model's and the modules' past outputs."""
        return x

    @abc.abstractmethod
    def init(self, key: Array, num_modules: int, input_size: int) -> Params:
        """Returns initial parameters."""

    def start(self, params: Params) -> PyTree:
        """Returns the state before the first step."""
        return ()

    @abc.abstractmethod
    def step(self, params: Params, state: PyTree, x: Array, choice: Array) -> tuple[PyTree, Array]:
        """Returns the next state, and [N] the logits of the next module.

        `x` [U] is the input, and `choice` [N] the last module: one-hot, or zeros at first.
        """

    def along(self, params: Params, xs: Array, choices: Array, segments: int) -> Array:
        """Returns [T, N] the logits of `step`, for `xs` [T, U] and the last `choices` [T, N].

        Those have at most `segments` runs, which lets a gate take a quicker way.
        """
        begin = self.start(params)
        return lax.scan(lambda state, now: self.step(params, state, *now), begin, (xs, choices))[1]

    def list_undecayed(self, params: Params) -> Collection[str]:
        """Returns the names under which `from_chain` puts the chain. Other weights decay to 0."""
        return ("gate",)

    def from_chain(self, seed: int, transitions: np.ndarray, input_size: int) -> Params:
        """Returns parameters under which the gate is about the Markov chain [N + 1, N].

        The last row is for the first step. Unless a gate knows better, it is taught the chain.
        """
        number, optimizer = transitions.shape[1], optax.adam(0.03)
        wanted, key = jnp.asarray(transitions, jnp.float32), jax.random.key(seed)

        def misfit(params: Params, key: Array) -> Array:
            def step(before: tuple[PyTree, Array], key: Array) -> tuple[PyTree, Array]:
                (state, module), (input_key, choice_key) = before, jax.random.split(key)
                x, choice = jax.random.normal(input_key, (input_size,)), jnp.eye(number + 1)[module]
                state, logits = self.step(params, state, x, choice[:-1])
                # More switches than the chain makes, so that every row is met.
                module = jax.random.categorical(choice_key, jnp.log(wanted[module] + 0.1 / number))
                return (state, module), optax.softmax_cross_entropy(logits, choice @ wanted)

            begin = self.start(params), jnp.asarray(number)
            run = jax.vmap(lambda keys: lax.scan(step, begin, keys)[1])
            return run(jax.random.split(key, (_EPISODES, _STEPS))).mean()

        def lesson(now: tuple[Params, PyTree], key: Array) -> tuple[PyTree, None]:
            updates, state = optimizer.update(jax.grad(misfit)(now[0], key), now[1])
            return (optax.apply_updates(now[0], updates), state), None

        params = self.init(key, number, input_size)
        with jax.default_matmul_precision("highest"):
            first = params, optimizer.init(params)
            return lax.scan(lesson, first, jax.random.split(key, _LESSONS))[0][0]
