"""How actions move the effector, and the feedback that keeps it on a shown path."""

from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import scipy
from jax import Array

_LEAST_EXPLAINED = 0.25  # of the variance that inertia leaves
_LEAST_EFFECT = 0.2  # of the strongest action's
_STRAY, _FAR = 2.0, 3.0  # usual steps
_ACROSS = 20  # a body that covers its spread in fewer steps is still held as closely
_SLOWEST = 0.15  # of the shown pace
_DISCOUNT = 0.99  # so that a direction which nothing moves does no harm


class Servo(NamedTuple):
    """A linear-quadratic regulator, in the data's units.

    Attributes:
        gains: [2 E, D] from the effector's error, and the change in that, to an action.
        moving: [D] 1 for the columns of an action that move the effector, and else 0.
        limit: [] beyond which an action does no more.
        step: [] how far the effector usually moves in a step, or less if that is coarse.
    """

    gains: Any
    moving: Any
    limit: Any
    step: Any


def fit_servo(hand: np.ndarray, actions: np.ndarray, first: np.ndarray) -> Servo | None:
    """Regresses each move of `hand` [S, E] on the move before, and on clipped `actions` [S, D].

    Returns None if the actions explain too little. `first` [S] marks where episodes begin.
    """
    rows = np.flatnonzero(~first & ~np.roll(first, -1) & ~np.isnan(actions).any(axis=1))
    size, actions = hand.shape[1], actions[rows]
    before, moves = hand[rows] - hand[rows - 1], hand[(rows + 1) % len(hand)] - hand[rows]
    if not (actions.any() and moves.any()):
        return None

    def regress(limit: Any) -> tuple[float, np.ndarray]:
        given = np.hstack([before, actions.clip(-limit, limit)])
        kernel = np.linalg.lstsq(given, moves)[0]
        return float(np.sum((moves - given @ kernel) ** 2)), kernel

    limits = np.abs(actions).max() * np.geomspace(1, 1 / 64, 85)
    misfits = np.array([regress(x)[0] for x in limits])
    saturates = misfits.min() < 0.95 * misfits[0]
    limit = limits[misfits.argmin()] if saturates else np.finfo(np.float32).max
    # A gripper goes with some moves, but causes none, and must not be used to steer.
    spread = actions.clip(-limit, limit).std(axis=0)
    effects = np.linalg.norm(regress(limit)[1][size:], axis=1) * spread
    actions = actions * (moving := effects > _LEAST_EFFECT * effects.max())
    misfit, kernel = regress(limit)
    if misfit >= (1 - _LEAST_EXPLAINED) * regress(0)[0]:
        return None
    # In units of a usual step and a usual action, an error of _STRAY costs as much as an action.
    step = np.sqrt(min(np.mean(np.sum(moves**2, axis=1)), hand.var(axis=0).sum() / _ACROSS**2))
    inertia, drive = kernel[:size].T, kernel[size:].T * spread / step
    a = _DISCOUNT * np.block([[np.eye(size), inertia], [0 * inertia, inertia]])
    b, effort = np.vstack([drive, drive]), np.eye(len(spread))
    cost = scipy.linalg.solve_discrete_are(a, b, np.diag(np.repeat([_STRAY**-2, 0], size)), effort)
    gains = np.linalg.solve(effort + b.T @ cost @ b, b.T @ cost @ a).T * spread / step
    return Servo(*map(np.float32, (gains, moving, limit, step)))


class Tracking(NamedTuple):
    """The shown paths of a task of L steps, and how far the effector is along the active one.

    Attributes:
        places, actions, blend: [R, ...] as in `Track`, end to end.
        firsts, sizes, held: [L + 1] each step's first row, its rows (0 for a skill), and its flag.
        clock: [] the row to follow next, counted from the step's first.
        anchor: [E] where the step's object is taken to be.
        offset: [E] how far from the path the step began.
        error: [E] the way from the effector to the path.
    """

    places: Any
    actions: Any
    blend: Any
    firsts: Any
    sizes: Any
    held: Any
    clock: Any
    anchor: Any
    offset: Any
    error: Any


@jax.default_matmul_precision("highest")
def steer(
    servo: Servo, now: Tracking, position: Array, begins: Array, hand: Array, target: Array
) -> tuple[Tracking, Array]:
    """Returns the next state, and [D] the shown action with its correction.

    The step at `position` [], which now `begins` [] or not, acts on the object at `target` [E]. The
    clock slows while `hand` [E] is far off the path, so that a gripper does not close on nothing.
    """
    anchor = jnp.where(now.held[position] & ~begins, now.anchor, target)
    clock, first = jnp.where(begins, 0, now.clock), now.firsts[position]
    row, part = first + clock.astype(jnp.int32), clock % 1
    place = anchor + (1 - part) * now.places[row] + part * now.places[row + 1]
    # From one path to the next the error stays, for it may be what presses on an object.
    joined = now.sizes[position - 1] > 0
    offset = jnp.where(joined, now.anchor + now.places[first - 1], hand) - place
    offset = jnp.where(begins, offset, now.offset)
    error = place + (1 - now.blend[row]) * offset - hand
    change = (error - now.error) * (joined | ~begins)
    pace = jnp.maximum(1 / (1 + (error @ error / (_FAR * servo.step) ** 2) ** 2), _SLOWEST)
    shown = now.actions[row]
    action = jnp.where(servo.moving, pace * shown.clip(-servo.limit, servo.limit), shown)
    after = now._replace(clock=clock + pace, anchor=anchor, offset=offset, error=error)
    return after, action + jnp.append(error, change) @ servo.gains
