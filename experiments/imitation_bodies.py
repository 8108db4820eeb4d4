"""Simulated bodies that visit landmarks, their experts, and what counts as success."""

import abc
import functools
import itertools
from collections.abc import Callable
from typing import Any, NamedTuple, TypeAlias

import numpy as np

LANDMARKS = 5
STEPS_A_LANDMARK = 40
_NOISE = 0.01
_PUSHED_AT = 4  # steps after the last touch; a skill takes about 8

# From states [B, U] to actions [B, D], and [B] whether each run is done.
Policy: TypeAlias = Callable[[np.ndarray], tuple[np.ndarray, np.ndarray]]


class World(NamedTuple):
    """B copies of a body: its `pose` [B, ...] and `speed` [B, D], and `landmarks` [B, 5, 2]."""

    pose: np.ndarray
    speed: np.ndarray
    landmarks: np.ndarray


class Body(abc.ABC):
    """Its expert moves on within `reach` of a landmark, and a run touches one within `touch`.

    A `push` is a force of that size, in the units of the actions, for one step.
    """

    reach: float
    touch: float
    push: float

    @abc.abstractmethod
    def start(self, rng: np.random.Generator, count: int) -> World:
        """Returns `count` new worlds."""

    @abc.abstractmethod
    def observe(self, world: World) -> np.ndarray:
        """Returns [B, U] the states that a policy sees."""

    @abc.abstractmethod
    def expert(self, world: World, goals: np.ndarray) -> np.ndarray:
        """Returns [B, D] the actions that lead to `goals` [B, 2]."""

    @abc.abstractmethod
    def step(self, world: World, actions: np.ndarray, pushes: Any = 0.0) -> World:
        """Returns the worlds after `actions` [B, D] and `pushes` [B, D]."""

    def outline(self, world: World) -> np.ndarray:
        """Returns [B, points, 2] a line to draw. Its last point is the one that touches."""
        return world.pose[:, None, :2]

    def distances(self, world: World) -> np.ndarray:
        """Returns [B, 5] how far each landmark is."""
        return np.linalg.norm(world.landmarks - self.outline(world)[:, -1:], axis=-1)


def _polar(radii: Any, angles: np.ndarray) -> np.ndarray:
    return np.stack([radii * np.cos(angles), radii * np.sin(angles)], axis=-1)


def _apart(draw: Callable[[], np.ndarray], tips: np.ndarray, least: float) -> np.ndarray:
    """Draws landmarks [B, 5, 2] until they are `least` from each other and from `tips` [B, 2]."""
    found, close = draw(), np.ones(len(tips), bool)
    while close.any():
        found[close] = draw()[close]
        points = np.concatenate([found[close], tips[close, None]], axis=1)
        gaps = np.linalg.norm(points[:, None] - points[:, :, None], axis=-1)
        close[close] = (gaps < least).sum(axis=(1, 2)) > LANDMARKS + 1
    return found


class PointMass(Body):
    """It sees its place and its speed. The landmarks are fixed, on a circle."""

    reach, touch, push = 0.15, 0.225, 0.75

    def start(self, rng: np.random.Generator, count: int) -> World:
        circle = _polar(1.3, 2 * np.pi * np.arange(LANDMARKS) / LANDMARKS)
        landmarks = np.broadcast_to(circle, (count, LANDMARKS, 2))
        return World(rng.uniform(-0.6, 0.6, (count, 2)), np.zeros((count, 2)), landmarks)

    def observe(self, world: World) -> np.ndarray:
        return np.hstack([world.pose, world.speed])

    def expert(self, world: World, goals: np.ndarray) -> np.ndarray:
        return 0.3 * (goals - world.pose) - 0.28 * world.speed

    def step(self, world: World, actions: np.ndarray, pushes: Any = 0.0) -> World:
        speed = world.speed + 2 * (actions + pushes)
        return world._replace(pose=world.pose + 0.2 * speed, speed=speed)


@functools.cache
def _reacher() -> Any:
    try:
        import gymnasium
        import mujoco  # noqa: F401
    except ImportError as error:
        advice = "Install it with `pip install 'compsmc[robots]'`"
        raise ValueError(f"The arm needs the package {error.name}. {advice}.") from None
    return gymnasium.make("Reacher-v5").unwrapped


class Arm(Body):
    """Gymnasium's Reacher, in MuJoCo. It sees its joints, its tip, and the landmarks from there."""

    reach, touch, push = 0.02, 0.03, 0.75
    links = np.array([0.1, 0.11])

    def outline(self, world: World) -> np.ndarray:
        ends = _polar(self.links, world.pose.cumsum(axis=1)).cumsum(axis=1)
        return np.pad(ends, ((0, 0), (1, 0), (0, 0)))

    def start(self, rng: np.random.Generator, count: int) -> World:
        pose, shape = rng.uniform([-2, 0.9], [0, 2.2], (count, 2)), (count, LANDMARKS)
        world = World(pose, 0 * pose, np.zeros(0))

        def draw() -> np.ndarray:
            return _polar(rng.uniform(0.09, 0.19, shape), rng.uniform(-1.2, 1.2, shape))

        return world._replace(landmarks=_apart(draw, self.outline(world)[:, -1], 0.06))

    def observe(self, world: World) -> np.ndarray:
        tip = self.outline(world)[:, -1]
        seen = (world.landmarks - tip[:, None]).reshape(len(tip), -1)
        return np.hstack([np.cos(world.pose), np.sin(world.pose), world.speed, tip, seen])

    def expert(self, world: World, goals: np.ndarray) -> np.ndarray:
        upper, lower = self.links
        elbow = np.arccos((np.sum(goals**2, axis=1) - upper**2 - lower**2) / (2 * upper * lower))
        bend = np.arctan2(lower * np.sin(elbow), upper + lower * np.cos(elbow))
        joints = np.column_stack([np.arctan2(goals[:, 1], goals[:, 0]) - bend, elbow])
        return np.clip(0.4 * (joints - world.pose) - 0.075 * world.speed, -1, 1)

    def step(self, world: World, actions: np.ndarray, pushes: Any = 0.0) -> World:
        arm, after = _reacher(), np.empty((2, *world.pose.shape))
        gear = arm.model.actuator_gear[:, 0]
        for index, push in enumerate(np.broadcast_to(pushes, actions.shape)):
            arm.set_state(*(np.append(x[index], [0, 0]) for x in (world.pose, world.speed)))
            arm.data.qfrc_applied[:2] = gear * push
            arm.do_simulation(actions[index], 4)
            after[:, index] = arm.data.qpos[:2], arm.data.qvel[:2]
        return world._replace(pose=after[0], speed=after[1])


class Cart(Body):
    """It drives and turns. It sees its two speeds, and the landmarks in its own turning frame."""

    reach, touch, push = 0.15, 0.225, 0.75

    def start(self, rng: np.random.Generator, count: int) -> World:
        pose = rng.uniform([-0.6, -0.6, -np.pi], [0.6, 0.6, np.pi], (count, 3))
        draw: Any = functools.partial(rng.uniform, -1.3, 1.3, (count, LANDMARKS, 2))
        return World(pose, np.zeros((count, 2)), _apart(draw, pose[:, :2], 0.6))

    def _seen(self, world: World, points: np.ndarray) -> np.ndarray:
        """Returns [B, P] the `points` [B, P, 2], as ahead + i left."""
        return (points - world.pose[:, None, :2]) @ [1, 1j] * np.exp(-1j * world.pose[:, 2:])

    def observe(self, world: World) -> np.ndarray:
        return np.hstack([world.speed, self._seen(world, world.landmarks).view(float)])

    def expert(self, world: World, goals: np.ndarray) -> np.ndarray:
        goal = self._seen(world, goals[:, None])[:, 0]
        return np.column_stack([0.4 * goal.real.clip(0, 1), 0.6 * np.angle(goal).clip(-1.5, 1.5)])

    def step(self, world: World, actions: np.ndarray, pushes: Any = 0.0) -> World:
        speed = 0.2 * world.speed + 0.8 * (actions + pushes)
        heading = world.pose[:, 2] + speed[:, 1]
        place = world.pose[:, :2] + _polar(speed[:, 0], heading)
        return world._replace(pose=np.column_stack([place, heading]), speed=speed)


BODIES: dict[str, Body] = {"point_mass": PointMass(), "arm": Arm(), "cart": Cart()}


class Demonstrations(NamedTuple):
    """B lists of `actions` [T, D] and `states` [T, U]; and true `paths` [T], for evaluation."""

    actions: list[np.ndarray]
    states: list[np.ndarray]
    paths: list[np.ndarray]


def split_tasks(rng: np.random.Generator, skills: int = LANDMARKS) -> tuple[np.ndarray, np.ndarray]:
    """Returns training tasks [B, 3] of three different skills, and the quarter held out."""
    tasks = rng.permutation(list(itertools.permutations(range(skills), 3)))
    return tasks[len(tasks) // 4 :], tasks[: len(tasks) // 4]


def long_tasks(rng: np.random.Generator, count: int, length: int) -> np.ndarray:
    """Returns [count, length] tasks in which no skill follows itself."""
    moves = rng.integers(1, LANDMARKS, (count, length))
    return (rng.integers(LANDMARKS, size=(count, 1)) + moves.cumsum(axis=1)) % LANDMARKS


def _goals(tasks: np.ndarray, reached: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    rows = np.arange(len(tasks))
    return rows, tasks[rows, reached.clip(max=tasks.shape[1] - 1)]


def demonstrate(rng: np.random.Generator, body: Body, tasks: np.ndarray) -> Demonstrations:
    """Lets the expert do each of `tasks` [B, skills], in a new world."""
    world, reached, steps = body.start(rng, len(tasks)), np.zeros(len(tasks), int), []
    for _ in range(STEPS_A_LANDMARK * tasks.shape[1]):
        reached += body.distances(world)[_goals(tasks, reached)] < body.reach
        if not (live := reached < tasks.shape[1]).any():
            break
        goals = _goals(tasks, reached)
        actions = body.expert(world, world.landmarks[goals])
        actions += _NOISE * rng.standard_normal(actions.shape)
        steps.append((actions, body.observe(world), goals[1], live))
        world = body.step(world, actions)
    *columns, live = (np.stack(column, axis=1) for column in zip(*steps, strict=True))
    return Demonstrations(*([x[on] for x, on in zip(y, live, strict=True)] for y in columns))


class Trial(NamedTuple):
    """B runs.

    Attributes:
        reached: [B] the share of its landmarks that a run touched, in order.
        succeeded: [B] whether it touched all, and then stopped by itself at the last.
        worlds: one for each step.
    """

    reached: np.ndarray
    succeeded: np.ndarray
    worlds: list[World]


def try_out(
    rng: np.random.Generator, body: Body, tasks: np.ndarray, policy: Policy, pushed: bool = False
) -> Trial:
    """Runs `policy` on `tasks` [B, skills] in new worlds, maybe with a push in each skill."""
    worlds, length = [world := body.start(rng, len(tasks))], tasks.shape[1]
    reached, age = np.zeros((2, len(tasks)), int)
    stopped = np.zeros(len(tasks), bool)
    for _ in range(STEPS_A_LANDMARK * length):
        near = body.distances(world)[_goals(tasks, reached)] < body.touch
        reached, age = reached + near, np.where(near, 0, age + 1)
        actions, done = policy(body.observe(world))
        if (stopped := stopped | done).all():
            break
        due = pushed & (age == _PUSHED_AT) & (reached < length)
        pushes = rng.standard_normal(actions.shape)
        pushes *= body.push * due[:, None] / np.linalg.norm(pushes, axis=1, keepdims=True)
        live = World(*(x[~stopped] for x in world))
        moved, world = (
            body.step(live, actions[~stopped], pushes[~stopped]),
            World(*map(np.array, world)),
        )
        world.pose[~stopped], world.speed[~stopped] = moved.pose, moved.speed
        worlds.append(world)
    return Trial(np.minimum(reached / length, 1), (reached >= length) & stopped & near, worlds)
