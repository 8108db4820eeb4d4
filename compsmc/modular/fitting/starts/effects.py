"""Starts from the segments of demonstrations, grouped by their effects.

Several groupings are proposed, and each group gets a policy. Those are kept whose policies
together best predict segments that they were not fitted to.
"""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
from scipy.optimize import linear_sum_assignment
from scipy.special import logsumexp

from compsmc.data.episodes import Episodes
from compsmc.modular.em.search import MOST_MODULES, Rng
from compsmc.modular.fitting.starts.base import Brief, Found, Start
from compsmc.modular.fitting.starts.goals import Clump, proposals
from compsmc.modular.fitting.starts.policies import Policies
from compsmc.modular.fitting.starts.surprises import segment_starts

_MOST_SEARCHED, _FEWEST_MEMBERS = 3000, 6
_GUESSED_NUMBER = 8
_A_SKILL = 0.05  # nats a segment
DEBUG = False


@dataclasses.dataclass(frozen=True)
class _Search:
    """A grouping of S segments into N skills is held as its policies' scores [N, S]."""

    policies: Policies
    clumps: list[Clump]

    def merit(self, scores: np.ndarray) -> float:
        """Returns the mixture's mean log-density, and a bonus for each clump that is one skill.

        Without it, weak policies do as well if one has all left turns, and another all right turns.
        """
        counts = np.bincount(labels := scores.argmax(axis=0), minlength=len(scores))
        total = logsumexp(scores, axis=0, b=counts[:, None] / len(labels)).sum()
        for contrast, members in self.clumps:
            shared = np.bincount(labels[members], minlength=len(scores))
            total += contrast * len(members) * np.max(shared / (counts + len(members) - shared)) * 2
        return float(total / len(labels) - _A_SKILL * len(scores))

    def fitted(self, groups: list[np.ndarray]) -> np.ndarray:
        """Returns the scores of a policy for each of `groups`, but for tiny ones."""
        least = min(_FEWEST_MEMBERS, max(map(len, groups)))
        return np.stack([self.policies.scores(x) for x in groups if len(x) >= least])

    def settled(self, scores: np.ndarray, kept: Sequence[np.ndarray] = ()) -> np.ndarray:
        """Twice gives each segment to its best policy, unless it is `kept` [N] by one, and refits."""
        for _ in range(2):
            labels = scores.argmax(axis=0)
            for label, members in enumerate(kept if len(kept) == len(scores) else ()):
                labels[members] = label
            scores = self.fitted([np.flatnonzero(labels == x) for x in range(len(scores))])
        return scores

    def swapped(self, scores: np.ndarray, pool: np.ndarray, most: int) -> np.ndarray:
        """Adds rows of `pool` [P, S], up to `most`, or swaps them in, while that pays."""
        while True:
            rests = [np.delete(scores, x, axis=0) for x in range(len(scores))]
            rests += [scores] * (len(scores) < most)
            options = (np.vstack([rest, row]) for rest in rests for row in pool)
            if self.merit(best := max(options, key=self.merit)) < self.merit(scores) + _A_SKILL / 5:
                return scores
            scores = best

    def merged(self, scores: np.ndarray) -> np.ndarray:
        """Gives two groups one policy, while that pays."""
        while len(scores) > 1:
            labels, options = scores.argmax(axis=0), []
            for pair in itertools.combinations(range(len(scores)), 2):
                both = self.policies.scores(np.flatnonzero(np.isin(labels, pair)))
                options.append(np.vstack([np.delete(scores, pair, axis=0), both]))
            if self.merit(best := max(options, key=self.merit)) < self.merit(scores):
                break
            scores = best
        return scores


def skills(
    rng: Rng, episodes: Episodes, starts: np.ndarray, stops: np.ndarray, number: int | None
) -> np.ndarray:
    """Returns [S] the skill of each segment from row `starts` to `stops` [S], or -1 if too many.

    There are at most `number` skills, and the commonest comes first.
    """
    some, labels = rng.permutation(len(starts))[:_MOST_SEARCHED], np.full(len(starts), -1)
    starts, stops, guess = starts[some], stops[some], number or _GUESSED_NUMBER
    policies = Policies(rng, episodes, starts, stops)
    # The state after an episode's last step is not recorded. The one before it is second best.
    last = np.isin(stops, episodes.starts + episodes.lengths)
    usable = np.flatnonzero(policies.seen[:, 0, 0] & (~last | (last.mean() > 0.75)))
    if (guess := min(guess, len(usable) // (3 * _FEWEST_MEMBERS))) < 2:
        return np.zeros_like(labels)
    first, end = starts[usable], (stops - last)[usable]
    given = episodes.inputs[first], episodes.ys[first], episodes.inputs[end]
    clumps, mixtures = proposals(rng, *given, guess)
    clumps = [Clump(contrast, usable[members]) for contrast, members in clumps][:number]
    search, goals = _Search(policies, clumps), [clump.members for clump in clumps]
    found = [search.fitted([np.arange(len(some))]), search.settled(search.fitted(goals), goals)]
    found += [search.settled(search.fitted([usable[x] for x in groups])) for groups in mixtures]
    if DEBUG: print([f'{search.merit(x):.1f}/{DEBUG(x, some)}' for x in found], end=" ")
    best = search.swapped(max(found, key=search.merit), np.vstack(found), number or MOST_MODULES)
    if DEBUG: print(len(best), DEBUG(best, some), end=" ")
    best = search.merged(best)
    best = max(best, search.settled(best), key=search.merit).argmax(axis=0)
    labels[some] = np.argsort(np.argsort(-np.bincount(best), kind="stable"))[best]
    return labels


@dataclasses.dataclass(frozen=True)
class FromEffects(Start):
    """Suits demonstrations: outputs are actions, inputs are states, and a skill reaches a goal."""

    def find(self, rng: Rng, brief: Brief) -> Found:
        episodes, known = brief.episodes, brief.known
        if not episodes.inputs.size:
            raise ValueError("start='effects' needs the demonstrations' states, as `inputs`.")
        starts = segment_starts(rng, episodes, brief.segment_length)
        stops = np.append(starts[1:], len(known))
        path = skills(rng, episodes, starts, stops, brief.num_modules).repeat(stops - starts)
        number, both = int(max(path.max(), known.max())) + 1, (path >= 0) & (known >= 0)
        if both.any():
            agreement = np.zeros((number, number))
            np.add.at(agreement, (path[both], known[both]), 1)
            path = np.append(linear_sum_assignment(agreement, maximize=True)[1], -1)[path]
        path = np.where(known < 0, path, known).astype(np.int32)
        return Found(number, brief.feedback or 0, bool(brief.reset), path=path)
