"""The search over EM's local optima and over the number of modules, for any family of models."""

import abc
from collections.abc import Callable, Iterator
from typing import Any, ClassVar, Generic, Protocol, TypeVar

import numpy as np

from compsmc.modular.starts.base import MOST_MODULES


class _Solution(Protocol):
    @property
    def merit(self) -> Any:
        """[N] how much each module would be missed."""


S = TypeVar("S", bound=_Solution)
Rng = np.random.Generator


class Family(abc.ABC, Generic[S]):
    """A kind of model, with its data. A method that returns a solution runs EM to get it.

    Attributes:
        attempts: how many seeds a further module gets, before each module is tried in halves.
        worthwhile: the least gain in score that counts as progress.
    """

    attempts: ClassVar[int]
    worthwhile: ClassVar[float]

    @property
    @abc.abstractmethod
    def kept(self) -> int:
        """How many modules, from the first, the user's labels name. These are never moved."""

    @abc.abstractmethod
    def score(self, solution: S) -> float:
        """Ranks solutions."""

    @abc.abstractmethod
    def limit_moves(self, free: int) -> tuple[int, int]:
        """Returns the most moves for `free` modules, and the most in a row without progress."""

    @abc.abstractmethod
    def needs(self, larger: S, smaller: S) -> bool:
        """Whether one more module gains more than a twin would by chance."""

    @abc.abstractmethod
    def pays(self, larger: S, smaller: S) -> bool:
        """Whether it gains enough to be added unasked."""

    @abc.abstractmethod
    def draw_fresh(self, rng: Rng, number: int) -> S:
        """Starts `number` modules at random."""

    @abc.abstractmethod
    def remove(self, solution: S, module: int) -> S:
        """Removes `module`."""

    @abc.abstractmethod
    def renew(self, rng: Rng, solution: S, module: int, attempt: int) -> S:
        """Starts `module`, which may be one more, somewhere else."""

    @abc.abstractmethod
    def split(self, rng: Rng, solution: S, module: int) -> S:
        """Gives half of `module` to one more."""

    def find_spare(self, solution: S, rng: Rng | None = None) -> int:
        """Returns the module that would be missed least, of those that may go."""
        return self.kept + int(np.argmin(solution.merit[self.kept :]))


def repair(rng: Rng, family: Family[S], best: S) -> S:
    """Moves modules that would hardly be missed, until that stops helping."""
    number, failures = len(best.merit), 0
    moves, patience = family.limit_moves((number - family.kept) * (number > 1))
    for _ in range(moves):
        tried = family.renew(rng, best, family.find_spare(best, rng), failures)
        gain = family.score(tried) - family.score(best)
        best = tried if gain > 0 else best
        failures = 0 if gain > family.worthwhile else failures + 1
        if failures == patience:
            break
    return best


def restart(rng: Rng, family: Family[S], number: int, starts: int, *given: S) -> S:
    """Repairs the best of those `given`, and of that many fresh `starts` with `number` modules."""
    fresh = [family.draw_fresh(rng, number) for _ in range(starts)]
    return repair(rng, family, max([*given, *fresh], key=family.score))


def prune(family: Family[S], best: S, keeps: Callable[[S, S], bool]) -> S:
    """Removes the least useful module until `keeps` prefers the larger solution."""
    while len(best.merit) > max(family.kept, 1):
        if keeps(best, tried := family.remove(best, family.find_spare(best))):
            break
        best = tried
    return best


def _enlarge(rng: Rng, family: Family[S], best: S, number: int) -> Iterator[S]:
    """Yields tries at one more module than the `number` of `best`."""
    yield family.renew(rng, best, number, 0)
    yield family.draw_fresh(rng, number + 1)
    for attempt in range(1, family.attempts):
        yield family.renew(rng, best, number, attempt)
    for module in range(family.kept, number):
        yield family.split(rng, best, module)


def resize(rng: Rng, family: Family[S], best: S) -> S:
    """Adds modules while they pay, and then removes those that do not."""
    while (number := len(best.merit)) < family.kept + MOST_MODULES:
        for tried in _enlarge(rng, family, best, number):
            if family.pays(tried, best):
                best = tried
                break
        else:
            break
    return prune(family, restart(rng, family, len(best.merit), 2, best), family.pays)
