"""Judges the labels of quick starts, by what modules regressed on them make of held-out frames.

All labels get the same memories to choose from, so no start wins by its own model.
"""

import functools
from dataclasses import replace
from typing import NamedTuple

import numpy as np
import scipy

from compsmc.data.episodes import Episodes
from compsmc.modular.fitting.plan import Plan
from compsmc.modular.fitting.preparation import Data
from compsmc.modular.fitting.regressions import Design, Labelled
from compsmc.modular.fitting.rules import RULES
from compsmc.modular.fitting.skew import unskew
from compsmc.modular.model.cells import Linear
from compsmc.modular.model.emissions.student_t import StudentT
from compsmc.modular.starts import FromChain, FromLevels
from compsmc.modular.starts.base import MOST_MODULES, Found, Start
from compsmc.modular.starts.contrast import measure_contrast
from compsmc.modular.starts.frames import (
    interpolate_gaps,
    mean_segment,
    number_segments,
    select_frames,
)

_FRAMES = 4000


class Rating(NamedTuple):
    """How the labels of `found` did.

    Attributes:
        nats: the joint log-likelihood of a held-out frame and its label.
        path_nats: what the label alone costs.
        waves, jumps: whether a long memory predicts best; or else levels that jump.
        bonus: the nats that the labels get for changing where the level does.
    """

    found: Found
    nats: float
    path_nats: float
    waves: bool
    jumps: bool
    bonus: float

    @property
    def score(self) -> float:
        """Ranks an AR-HMM's labels. Likelihood alone would prefer the phases of a smooth course."""
        return self.nats + self.bonus


def _measure_periodicity(episodes: Episodes, path: np.ndarray) -> float:
    """Returns how far the autocorrelation comes back after its first zero, in a usual segment."""
    frames = select_frames(episodes, path)
    ys, total = interpolate_gaps(frames.ys, frames.first), 0.0
    for y in np.split(ys, np.flatnonzero(np.diff(number_segments(frames.known, frames.first))) + 1):
        power = np.sum(np.abs(scipy.fft.rfft(y - y.mean(axis=0), 2 * len(y), axis=0)) ** 2, axis=1)
        sums = scipy.fft.irfft(power)[: len(y) // 3 + 2]
        total += len(y) * np.max(sums - np.minimum.accumulate(sums).clip(0)) / (sums[0] + 1e-9)
    return total / len(ys)


class Pilots:
    """Rates labels of the `data` under a `plan`. A `long` memory is tried only if asked for."""

    def __init__(self, plan: Plan, data: Data, long: bool) -> None:
        self.data = data._replace(episodes=unskew(data.episodes, plan.skewed_columns))
        self.plan, self.long = replace(plan, skewed_columns=()), long
        self.projection, self.run = plan.project(self.data), functools.cache(self._run)

    def _rate(self, found: Found) -> Rating:
        episodes, only = self.data.episodes, Found(found.path.max() + 1, path=found.path)
        labelled = Labelled(episodes, only, StudentT(), self.projection)
        memories, cost = labelled.list_memories(), labelled.path_nats
        linear = [x for x in memories if x[1] == Linear()]
        memories = list(dict.fromkeys([linear[1], linear[-1], *memories[-1:] * self.long]))
        designs = [Design(StudentT(), *x) for x in memories]
        trials = labelled.try_designs(designs, RULES.priors[1:])
        # A level may also jump under noise that carries on, as in Hamilton (1989).
        ys, rows = episodes.ys.copy(), labelled.rows
        levels = labelled.weights.T @ np.nan_to_num(ys[rows])
        ys[rows] -= (levels / (labelled.weights.T @ ~np.isnan(ys[rows])).clip(1))[labelled.path]
        level = replace(labelled, episodes=episodes._replace(ys=ys))
        jumps = level.try_designs(designs[: 1 + (len(linear) > 2)], RULES.priors[-1:])
        best = max(trials + jumps, key=lambda x: x.labelled_nats)
        waves = best.design.cell != Linear()
        contrast = measure_contrast(labelled.base.filled, labelled.path, labelled.first)
        bonus = RULES.tie * labelled.size * max(contrast, 0)
        return Rating(found, best.labelled_nats - cost, cost, waves, best in jumps, bonus)

    def _search(self, start: Start) -> Found:
        number = self.plan.num_modules or 4
        return replace(self.plan, start=start, num_modules=number).search(self.data)

    def _run(self, feedback: int | None) -> Rating:
        """Rates the labels of a quick AR-HMM."""
        quick = FromChain(feedback=feedback, restarts=1, searched=_FRAMES, finished=_FRAMES)
        return self._rate(self._search(quick))

    @functools.cached_property
    def carried(self) -> Rating | None:
        """Levels under noise that carries on, if they explain the data, and best."""
        steps = np.diff(self.projection.apply(self.data.episodes).ys[:_FRAMES], axis=0)
        onward = np.nansum(np.sign(steps[1:] * steps[:-1]))
        if onward > RULES.momentum * steps.size or (self.plan.num_modules or 1) > MOST_MODULES:
            return None
        ours = self._rate(self._search(FromLevels(restarts=3, searched=_FRAMES, finished=_FRAMES)))
        # Slices of a drifting baseline are likelier, and the largest jumps alone get more bonus.
        rivals = map(self.run, (0, 1) if ours.jumps and ours.bonus else ())
        lead = min((max(ours.nats - x.nats, ours.score - x.score) for x in rivals), default=0)
        return ours if lead > RULES.level_lead and self._beats_one(ours, ours.bonus) else None

    def _beats_one(self, rating: Rating, bonus: float = 0.0) -> bool:
        """Whether labels beat none, by Schwarz's criterion. Noise that drifts has levels too."""
        path = rating.found.path
        one, used = self._rate(Found(1, path=np.minimum(path, 0))), path[path >= 0]
        levels = (len(np.unique(used)) - 1) * len(self.projection.scales)
        gain = max(rating.nats - one.nats, -rating.path_nats)  # modules could all be alike
        return bool(gain + bonus > levels * np.log(len(used)) / 2 / len(used))

    def show_levels(self) -> bool:
        """Whether a feedback of 0 finds better labels than one of 1.

        Among several episodes their levels must jump, or they may merely tell those apart.
        """
        plain, first = self.run(0), self.data.episodes.first
        lasts = mean_segment(plain.found.path, first) >= RULES.shortest_level
        if not (plain.bonus > 0 or (lasts and (plain.jumps or first.sum() == 1))):
            return False
        # Slices of mere noise get some bonus too, but an AR-HMM finds one module there.
        linear = self.run(1)
        bonus = plain.bonus * (linear.found.number > 1)
        return plain.score > linear.score and self._beats_one(plain, bonus)

    def measure_lead(self, windows: Found) -> float:
        """Returns the nats a frame by which `windows` beat the AR-HMM of either feedback."""
        periodicity = _measure_periodicity(self.projection.apply(self.data.episodes), windows.path)
        if windows.number == 1 and periodicity <= RULES.periodicity:
            return -np.inf
        # States that differ in how they resonate look like one wave, and need several past frames.
        linear = self.run(1 if windows.number > 1 else None)
        rival = self.carried or max(self.run(0), linear, key=lambda x: x.score)
        shared = np.where(rival.found.path >= 0, windows.path, -1)  # the same frames, if any
        ours = self._rate(Found(0, path=shared) if shared.max() >= 0 else windows)
        explained = rival.found.tempering == 1  # so its likelihood can be believed
        periodic = periodicity > RULES.periodicity * (1 + (explained and not ours.waves))
        periodic &= windows.number > 1 or not rival.jumps  # levels that take turns are not one wave
        if not (periodic or self._beats_one(ours)):
            return -np.inf
        clear = periodic * min(periodicity / (2 * RULES.periodicity), 1)
        kept = max(clear, windows.notes["recurrence"])
        weight, tie = RULES.switch_weight * kept**2, RULES.tie * kept
        if explained and not (periodic and linear.waves):
            weight, tie = min(weight, 1), tie if periodic else ours.bonus - rival.bonus
        # Phases of the windows' states would switch at least twice as often as those.
        further = max(rival.path_nats - 2 * ours.path_nats, 0)
        return ours.nats - rival.nats + (weight - 1) * further + tie
