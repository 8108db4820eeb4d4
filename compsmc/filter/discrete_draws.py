"""Finds a model's discrete draws: the derivatives that they hide, and the counts that they make."""

from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.custom_derivatives import SymbolicZero

from compsmc.filter import checks
from compsmc.filter.evidence import is_real
from compsmc.filter.influence import Influence, follow, is_random
from compsmc.filter.model import Model, PyTree


def inspect_draws(
    model: Model,
    params: PyTree,
    state: PyTree,
    y: PyTree,
    u: PyTree,
    draws: tuple[str, ...],
    refuse: bool,
) -> list[bool]:
    """Returns, for each leaf of one `state`, whether drawn counts go into it. Call it under `jit`.

    `draws` names those of "init" and "step" to look at. With `refuse`, a later derivative by
    anything whose effect the gradient would miss raises an error.
    """
    named, structure = jax.tree.flatten_with_path((params, u))
    reals = {place: leaf for place, (_, leaf) in enumerate(named) if is_real(leaf)}

    def probe(values: dict[int, Array], key: Array, held: PyTree, y: PyTree) -> PyTree:
        leaves = [values.get(place, leaf) for place, (_, leaf) in enumerate(named)]
        params, u = jax.tree.unflatten(structure, leaves)

        def advance(state: PyTree, _: None = None) -> tuple[PyTree, None]:
            assert model.step is not None
            return checks.same_state("step", state, model.step(key, params, state, u)), None

        # A draw that has a density is held fixed, and the density is differentiated.
        state, scored = held, []
        if "init" in draws and model.init:
            state = jax.tree.map(jnp.asarray, model.init(key, params, u))
            if model.log_init:
                state, scored = held, [(state, model.log_init(params, held, u))]
        if "step" in draws and model.log_step:
            scored += [(advance(held)[0], model.log_step(params, held, held, u))]
        elif "step" in draws:
            state = lax.scan(advance, state, length=2)[0]
        return state, model.log_obs(params, state, y, u) if refuse else 0, scored

    closed, shapes = jax.make_jaxpr(probe, return_shape=True)(reals, jax.random.key(0), state, y)
    names = ["a value that the model closes over"] * len(closed.consts)
    paths = [named[place][0] for place in reals]
    names += [("params", "inputs")[x[0].idx] + jax.tree_util.keystr(x[1:]) for x in paths]
    values = [*closed.consts, *reals.values()]
    sources = [Influence(frozenset({i} if is_real(x) else ())) for i, x in enumerate(values)]
    sources += [Influence()] * (len(closed.jaxpr.invars) - len(reals))
    found = follow(closed.jaxpr, sources)
    last, fit, pairs = jax.tree.unflatten(jax.tree.structure(shapes), range(len(found)))

    hidden = {source for jump in found[fit].hidden() for source in jump.sources}
    for drawn, density in pairs:
        for part in (found[i] for i in jax.tree.leaves(drawn)):
            reached = part.smooth.union(*(jump.sources for jump in part.jumps))
            hidden |= reached - found[density].smooth if is_random(reached) else reached
    watched = [i for i, x in enumerate(values) if i in hidden and isinstance(x, jax.core.Tracer)]
    if refuse and watched:
        _refuse_derivatives([names[i] for i in watched], [values[i] for i in watched])
    return [
        any(jump.rounds and is_random(jump.sources) for i in places for jump in found[i].hidden())
        for places in zip(*map(jax.tree.leaves, (last, *(x for x, _ in pairs))), strict=True)
    ]


def _refuse_derivatives(names: list[str], values: list[Array]) -> None:
    def refuse(_: Any, slopes: tuple[Any, ...]) -> Any:
        pairs = zip(names, slopes, strict=True)
        wanted = ", ".join({name: None for name, x in pairs if type(x) is not SymbolicZero})
        raise ValueError(
            f"The gradient would miss an effect of {wanted}: on a discrete draw or another jump, "
            "or on a part of the state that `log_step` or `log_init` leaves out. Give the model "
            "densities that cover it, or `expand`; or fit it by iterated filtering. To get the "
            "rest of the gradient, pass `partial_gradient=True`."
        )

    watch = jax.custom_jvp(lambda *values: values)
    watch.defjvp(refuse, symbolic_zeros=True)
    watch(*values)
