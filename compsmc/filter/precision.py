"""Refuses what float32 is too coarse for."""

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from compsmc.filter.evidence import Evidence
from compsmc.filter.model import Model, PyTree
from compsmc.filter.results import State

_WHOLE = 2**24  # up to here float32 holds every whole number
_FLOAT64 = "or turn on float64 with `jax.config.update('jax_enable_x64', True)`."
_FAULTS = {
    "counts": "The state holds a count above 16,777,216 in float32, which loses single events. "
    f"Hold counts as int32, which `binomial` and `euler_multinomial` keep up to 2.1e9; {_FLOAT64}",
    "noise": "float32 is too coarse for this model: rounding the data or the state changes their "
    "density. Subtract a common offset from both; score large counts with `poisson_log_density` "
    f"or its kin; {_FLOAT64}",
}


def check_data(name: str, ys: PyTree) -> None:
    """Refuses a series [T, ...] whose changes float32 blurs, if its values are at hand."""
    for path, leaf in jax.tree.leaves_with_path(ys):
        if isinstance(leaf, jax.core.Tracer) or jax.dtypes.canonicalize_dtype(leaf.dtype) != "f4":
            continue
        values = np.asarray(leaf).reshape(len(leaf), -1)
        for column in values.T[(np.abs(values) > 2**16).any(axis=0)]:
            seen = column[np.isfinite(column)].astype(float)
            size = np.median(np.abs(seen)) if seen.size > 1 else 0
            exact = size < _WHOLE and (seen == seen.round()).all()
            if not exact and 0 < np.abs(np.diff(seen)).mean() < 10 * np.spacing(np.float32(size)):
                place = name + jax.tree_util.keystr(path)
                raise ValueError(f"`{place}` is near {size:.3g}. {_FAULTS['noise']}")


def find_large_counts(states: PyTree, counted: list[bool]) -> dict[str, Array]:
    """Flags a count that float32 cannot hold, among the `counted` leaves of `states`."""
    pairs = zip(jax.tree.leaves(states), counted, strict=True)
    found = [((x > _WHOLE) & (x < jnp.inf)).any() for x, own in pairs if own and x.dtype == "f4"]
    return {"counts": jnp.stack(found).any()} if found else {}


def find_coarse_density(
    model: Model, params: PyTree, state: State, evidence: Evidence
) -> dict[str, Array]:
    """Flags a `log_obs` that bends as sharply as noise whose sd is 20 steps of float32."""

    def nudge(tree: PyTree, ulps: Array) -> PyTree:
        return jax.tree.map(lambda x: x + x * (ulps * 2.0**-24) if x.dtype == "f4" else x, tree)

    # All three are nudged, since a density may test for an exact value.
    best = jax.tree.map(lambda x: x[jnp.argmax(state.log_weights)], state.particles)
    y, u, steps = evidence.y, evidence.u, jnp.array([-6, 2, 10], jnp.float32)
    found = jax.vmap(lambda ulps: model.log_obs(params, nudge(best, -ulps), nudge(y, ulps), u))(
        steps
    )
    below, at, above = jnp.asarray(found)
    finite = evidence.observed & jnp.isfinite(below + above)
    return {"noise": finite & (jnp.abs(below - 2 * at + above) > 0.25 + 1e-3 * jnp.abs(at))}


def refuse(faults: dict[str, Array]) -> None:
    """Raises the error for a flag that is set, unless a transformation hides its value."""
    for name, flag in faults.items():
        if not isinstance(flag, jax.core.Tracer) and flag:
            raise ValueError(_FAULTS[name])
