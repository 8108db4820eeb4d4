"""Two public benchmarks, Meta-World and BabyAI, with their own experts and their own success.

No learner sees a task's name or a mission's text.
"""

import abc
import atexit
import dataclasses
import functools
import importlib
import itertools
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, NamedTuple

import numpy as np

# From a state [U] to an action [D], or to None once it is done.
Actor = Callable[[np.ndarray], np.ndarray | None]


class Shown(NamedTuple):
    """One run in the world of this `seed`: `actions` [T, D] and `states` [T, U]."""

    actions: np.ndarray
    states: np.ndarray
    succeeded: bool
    seed: int


def _import(name: str) -> Any:
    try:
        return importlib.import_module(name)
    except ImportError as error:
        advice = "Install it with `pip install 'compsmc[robots]'`"
        raise ValueError(f"This needs the package {error.name}. {advice}.") from None


class Benchmark(abc.ABC):
    """Its `options` are what `fit` is told, and a run has at most `horizon` steps."""

    options: ClassVar[dict[str, Any]]
    horizon: ClassVar[int]

    @abc.abstractmethod
    def reset(self, task: Any, seed: int) -> tuple[Any, np.ndarray, Actor]:
        """Returns an environment, its first state and its expert."""

    @abc.abstractmethod
    def step(self, env: Any, action: np.ndarray) -> tuple[np.ndarray, bool, bool]:
        """Returns the next state, whether the task is done, and whether it has failed."""

    @abc.abstractmethod
    def render(self, env: Any) -> np.ndarray:
        """Returns a picture [height, width, 3]."""

    def play(self, task: Any, seed: int, actor: Actor | None = None) -> Shown:
        """Runs the `actor`, or else the expert, until its first success."""
        (env, state, expert), won = self.reset(task, seed), False
        actions, states = list[np.ndarray](), list[np.ndarray]()
        while len(states) < self.horizon and (action := (actor or expert)(state)) is not None:
            actions.append(np.array(action, float))
            states.append(state)
            state, won, lost = self.step(env, action)
            if won or lost:
                break
        return Shown(np.array(actions), np.array(states), won, seed)

    def film(self, task: Any, run: Shown, count: int) -> dict[int, np.ndarray]:
        """Plays `run` again, and returns `count` pictures by their steps."""
        env, pictures = self.reset(task, run.seed)[0], {}
        for step, action in enumerate([None, *run.actions]):
            if action is not None:
                self.step(env, action)
            if step in np.linspace(0, len(run.actions), count).round():
                pictures[step] = self.render(env)
        return pictures

    def demonstrate(self, task: Any, rng: np.random.Generator) -> Iterator[Shown]:
        """Yields the expert's successes, each in a new world."""
        runs = (self.play(task, int(rng.integers(2**30))) for _ in itertools.count())
        return (run for run in runs if run.succeeded)


@functools.cache
def _sawyer(task: str) -> Any:
    kind = _import("metaworld.env_dict").ALL_V3_ENVIRONMENTS[task]
    env = kind(render_mode="rgb_array", camera_name="corner2", width=480, height=480)
    atexit.register(env.close)
    # As its goal-observable environments, but with a new goal and new objects at each reset.
    env._partially_observable, env._freeze_rand_vec = False, False
    env._set_task_called = env.seeded_rand_vec = True
    vars(env).pop("sawyer_observation_space", None)
    return env


@dataclasses.dataclass(frozen=True)
class MetaWorld(Benchmark):
    """A Sawyer arm (Yu et al. 2019). The two objects are the thing to handle and the goal."""

    options: ClassVar = {"objects": [[4, 5, 6], [36, 37, 38]], "effector": [0, 1, 2]}
    horizon = 500

    def list_tasks(self) -> dict[str, list[str]]:
        """Returns the names of the tasks of MT10, and of ML45's "train" and "test"."""
        tasks = _import("metaworld.env_dict")
        return {name: list(x) for name, x in (tasks.ML45_V3 | {"mt10": tasks.MT10_V3}).items()}

    def reset(self, task: str, seed: int) -> tuple[Any, np.ndarray, Actor]:
        (env := _sawyer(task)).seed(seed)
        expert = _import("metaworld.policies").ENV_POLICY_MAP[task]()
        return env, env.reset()[0], lambda state: expert.get_action(state.copy())

    def step(self, env: Any, action: np.ndarray) -> tuple[np.ndarray, bool, bool]:
        state, *_, info = env.step(np.float32(action))
        return state, bool(info["success"]), False

    def render(self, env: Any) -> np.ndarray:
        return env.render()[::-1, ::-1][110:350, 140:380]  # the camera is upside down


_COLOURS = ("red", "green", "blue", "purple", "yellow", "grey")


@functools.cache
def _room() -> Any:
    _import("minigrid")
    name = "BabyAI-OpenDoorsOrderN4Debug-v1"
    return _import("gymnasium").make(name, render_mode="rgb_array").unwrapped


@dataclasses.dataclass(frozen=True)
class BabyAI(Benchmark):
    """A room with four doors (Chevalier-Boisvert et al. 2019). To open a wrong one is to fail.

    A task is the colours of one or two doors, in order. For each colour the state has, as the agent
    faces: whether there is such a door, its place, whether it is open, and its wall's normal.
    """

    options: ClassVar = {"objects": np.arange(36).reshape(6, 6).tolist(), "emission": "categorical"}
    horizon = 100

    def list_tasks(self) -> dict[str, list[tuple[int, ...]]]:
        """Holds out the six pairs in which a colour is followed by the next."""
        test: list[tuple[int, ...]] = [(x, (x + 1) % 6) for x in range(6)]
        tasks = [x for size in (1, 2) for x in itertools.permutations(range(6), size)]
        return {"train": [x for x in tasks if x not in test], "test": test}

    def _observe(self, env: Any) -> np.ndarray:
        state, axes = np.zeros((6, 6)), np.column_stack([env.dir_vec, env.right_vec])
        room = env.get_room(1, 1)
        for door, normal in zip(room.doors, [(1, 0), (0, 1), (-1, 0), (0, -1)], strict=True):
            if door:
                place = np.subtract(door.cur_pos, env.agent_pos) @ axes
                state[_COLOURS.index(door.color)] = 1, *place, door.is_open, *(normal @ axes)
        return state.ravel()

    def reset(self, task: tuple[int, ...], seed: int) -> tuple[Any, np.ndarray, Actor]:
        env, rng, colours = _room(), np.random.default_rng(seed), [_COLOURS[x] for x in task]
        asked = None
        while asked != colours:  # the level draws its own mission
            env.reset(seed=int(rng.integers(2**30)))
            parts = [getattr(env.instrs, x, env.instrs) for x in ("instr_a", "instr_b")]
            asked = list(dict.fromkeys(x.desc.color for x in parts))
            asked = asked[::-1] if type(env.instrs).__name__ == "AfterInstr" else asked
        bot = _import("minigrid.utils.baby_ai_bot").BabyAIBot(env)
        return env, self._observe(env), lambda state: np.array([int(bot.replan())])

    def step(self, env: Any, action: np.ndarray) -> tuple[np.ndarray, bool, bool]:
        _, reward, over, *_ = env.step(int(action[0]))
        return self._observe(env), reward > 0, over

    def render(self, env: Any) -> np.ndarray:
        return env.get_full_render(False, 32)[160:352, 160:352]  # the middle room
