"""Starts from the segments of demonstrations, grouped by their effects.

Several groupings are proposed, and each group gets a policy. The one is kept whose policies
together best predict segments that they were not fitted to.
"""

import dataclasses
import itertools
from collections.abc import Sequence

import numpy as np
import scipy

from compsmc.data.episodes import Episodes
from compsmc.modular.model.emissions import Emission
from compsmc.modular.model.scene import Scene
from compsmc.modular.starts.base import Brief, Found, Start
from compsmc.modular.starts.frames import match_labels, rank_by_use
from compsmc.modular.starts.goals import Clump, propose_groups
from compsmc.modular.starts.policies import Policies
from compsmc.modular.starts.search import Rng
from compsmc.modular.starts.surprises import find_cuts

_MOST_SEARCHED, _FEWEST_MEMBERS = 3000, 6
_GUESSED_NUMBER = 8
_BY_CHANCE, _BONUS = 1.5, 3.0  # a clump's contrast, and the weight of what it has beyond that
_A_SKILL = 100.0  # nats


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
        total = scipy.special.logsumexp(scores, axis=0, b=counts[:, None] / len(labels)).sum()
        for contrast, members in self.clumps:
            shared = np.bincount(labels[members], minlength=len(scores))
            overlap = np.max(shared / (counts + len(members) - shared))
            total += _BONUS * max(contrast - _BY_CHANCE, 0) * len(members) * overlap
        return float(total - _A_SKILL * len(scores)) / len(labels)

    def fit_policies(self, groups: list[np.ndarray]) -> np.ndarray:
        """Returns the scores of a policy for each of `groups`, but for tiny ones."""
        least = min(_FEWEST_MEMBERS, max(map(len, groups)))
        return np.stack([self.policies.score_segments(x) for x in groups if len(x) >= least])

    def reassign_segments(self, scores: np.ndarray, kept: Sequence[np.ndarray] = ()) -> np.ndarray:
        """Twice gives each segment to its best policy, unless one has `kept` it, and refits."""
        for _ in range(2):
            labels = scores.argmax(axis=0)
            for label, members in enumerate(kept if len(kept) == len(scores) else ()):
                labels[members] = label
            scores = self.fit_policies([np.flatnonzero(labels == x) for x in range(len(scores))])
        return scores

    def merge_groups(self, scores: np.ndarray) -> np.ndarray:
        """Gives two groups one policy, while that pays."""
        while len(scores) > 1:
            labels, options = scores.argmax(axis=0), []
            for pair in itertools.combinations(range(len(scores)), 2):
                both = self.policies.score_segments(np.flatnonzero(np.isin(labels, pair)))
                options.append(np.vstack([np.delete(scores, pair, axis=0), both]))
            if self.merit(best := max(options, key=self.merit)) < self.merit(scores):
                break
            scores = best
        return scores


def _propose_for_segments(
    rng: Rng, episodes: Episodes, segments: np.ndarray, count: int, guess: int
) -> tuple[list[Clump], list[list[np.ndarray]]]:
    """`propose_groups` for the first `count` of `segments` [S, 2], against all the others."""
    starts, stops = segments.T
    # The state after an episode's last step is not recorded. The one before it is second best.
    last = np.isin(stops, episodes.starts + episodes.lengths)
    seen = ~np.isnan(episodes.ys[starts]).any(axis=1)
    usable = np.flatnonzero(seen & (~last | (last.mean() > 0.75)))
    if (guess := min(guess, len(usable) // (2 * _FEWEST_MEMBERS))) < 2:
        return [], []
    first, end = starts[usable], (stops - last)[usable]
    given = episodes.inputs[first], episodes.ys[first], episodes.inputs[end]
    clumps, mixtures = propose_groups(rng, *given, guess)

    def own(members: np.ndarray) -> np.ndarray:
        return usable[members][usable[members] < count]

    clumps = [Clump(contrast, own(x)) for contrast, x in clumps if 2 * len(own(x)) > len(x)]
    return clumps, [list(map(own, groups)) for groups in mixtures]


def group_segments(
    rng: Rng, episodes: Episodes, starts: np.ndarray, wanted: np.ndarray, number: int | None
) -> np.ndarray:
    """Returns [S] the skill of each segment: at most `number`, and the commonest first.

    Segments begin at the rows `starts` [S]. Those not `wanted` [S], or too many to search, get -1.
    """
    segments = np.column_stack([starts, np.append(starts[1:], len(episodes.ys))])
    some, others = (rng.permutation(np.flatnonzero(x))[:_MOST_SEARCHED] for x in (wanted, ~wanted))
    guess = number or (round(1 / wanted.mean()) + 1 if others.size else _GUESSED_NUMBER)
    ordered = segments[np.append(some, others)]
    clumps, mixtures = _propose_for_segments(rng, episodes, ordered, len(some), guess)
    clumps = clumps[:number] if number else [x for x in clumps if x.contrast > _BY_CHANCE]
    search = _Search(Policies(rng, episodes, *segments[some].T), clumps)
    found, labels = [search.fit_policies([np.arange(len(some))])], np.full(len(starts), -1)
    if goals := [clump.members for clump in clumps]:
        found.append(search.reassign_segments(search.fit_policies(goals), goals))
    found += [search.reassign_segments(search.fit_policies(groups)) for groups in mixtures]
    best = search.merge_groups(max(found, key=search.merit)).argmax(axis=0)
    labels[some] = rank_by_use(np.bincount(best))[best]
    return labels


def suits_effects(scene: Scene, emissions: Sequence[Emission]) -> bool:
    """Whether each skill has a goal of its own, and some real-valued action to be surprised by."""
    return not scene.objects and any(x.standardised for x in emissions)


def drop_discrete(episodes: Episodes, emissions: Sequence[Emission]) -> Episodes:
    """Returns `episodes` with only their real-valued actions."""
    return episodes._replace(ys=episodes.ys[:, [x.standardised for x in emissions]])


@dataclasses.dataclass(frozen=True)
class FromEffects(Start):
    """Suits demonstrations: outputs are actions, inputs are states, and a skill reaches a goal.

    Attributes:
        segment_length: taken if the user gives none. Cuts lie at least a third of it apart.
    """

    segment_length: float = 8

    def find(self, rng: Rng, brief: Brief) -> Found:
        episodes, known = drop_discrete(brief.episodes, brief.emissions), brief.known
        if not (episodes.inputs.size and episodes.ys.size):
            raise ValueError("start='effects' needs real actions, and the states as `inputs`.")
        starts = find_cuts(rng, episodes, brief.segment_length or self.segment_length)
        labels = group_segments(rng, episodes, starts, starts >= 0, brief.num_modules)
        path = labels.repeat(np.diff(starts, append=len(known)))
        number = int(max(path.max(), known.max())) + 1
        path = np.where(known < 0, match_labels(path, known, number), known).astype(np.int32)
        return Found(number, feedback=0, path=path)
