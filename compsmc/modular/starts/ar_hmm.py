"""Starts from a sticky AR-HMM: modules that are linear in the inputs and the last frames."""

import dataclasses
import functools
import math
from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np
import scipy
from tqdm.auto import tqdm

from compsmc.modular.model.delay_line import DelayLine
from compsmc.modular.model.emissions.gaussian import Gaussian
from compsmc.modular.model.emissions.student_t import StudentT
from compsmc.modular.starts.base import Brief, Found, Start
from compsmc.modular.starts.chains import Chains, Solution, pose_regression
from compsmc.modular.starts.contrast import measure_contrast
from compsmc.modular.starts.frames import Frames, mean_segment, scatter_labels
from compsmc.modular.starts.least_squares import LeastSquares, Trimmed
from compsmc.modular.starts.regression import Regression
from compsmc.modular.starts.search import Rng, prune, repair, resize, restart
from compsmc.training.devices import in_threads

Pilot = tuple[Chains, Solution]


def refill_gaps(rng: Rng, family: Chains, best: Solution, rounds: int) -> Pilot:
    """Alternates EM with new draws of the missing cells (stochastic EM)."""
    for _ in range(rounds):
        filled = family.regression.draw_gaps(rng, best.modules, family.find_path(best))
        if filled is None:
            break
        family = family.regress(filled=filled)
        best = family.run(best.posterior, 2)
    return family, best


def _rate(pilot: Pilot) -> float:
    """Returns the evidence a frame."""
    return pilot[0].rate_evidence(pilot[1]) / max(pilot[0].regression.usable.sum(), 1)


def _refit(lags: int, family: Chains, best: Solution) -> Pilot:
    family = family.regress(lags=lags)
    return family, family.run(best.posterior)


def vote(posteriors: list[np.ndarray]) -> np.ndarray:
    """Returns [S, N] the majority of `posteriors` [S, N] at each frame, one-hot."""

    def match(one: np.ndarray, other: np.ndarray) -> np.ndarray:
        return other[:, scipy.optimize.linear_sum_assignment(one.T @ other, maximize=True)[1]]

    votes = max(posteriors, key=lambda x: sum(np.sum(x * match(x, y)) for y in posteriors))
    for _ in range(2):
        votes = np.sum([match(votes, other) for other in posteriors], axis=0)
    return np.eye(votes.shape[1])[votes.argmax(axis=1)]


@dataclasses.dataclass(frozen=True)
class FromChain(Start):
    """Searches on a sample of the frames, and finishes on a larger one.

    The errors of real recordings persist from frame to frame, so frames are weaker evidence than
    the model takes them for, and its best path switches too often. EM is then tempered. The best
    optimum of a wrong model has a quirk like any other, so the restarts then vote.

    Attributes:
        feedback: how many past frames modules see. None takes as many as pay, up to 3.
        tempering: None follows from the frames' redundancy and jumps, and any `segment_length`.
        restarts: how many independent searches there are. None is 12 if they vote, else 2.
        least_tempering: more would merge modules, since fewer of them pay for fewer switches.
        clear_jump, mildest_tempering: levels surely jump from this `measure_contrast` on; and how
            far that may ease the tempering.
        stopped: errors that persisted have stopped, under more lags or modules, if the redundancy
            is surely below this. Those overfit a small sample, which hides some of it.
        leeway: segments within this factor of a given length leave the tempering as it is.
        least_evidence: a tempered segment is expected to be worth at least this many frames.
        pseudo_switches: as in `Chains`, where frames are redundant.
        pseudo_frames: likewise where they are not, since more would bias a precise module; and
            with curves.
        charge: as in `Chains`, for each frame by which the redundancy exceeds 1.
        worth, share: as in `Chains`.
        lags_worth: the nats a cell that a second past frame must gain.
        degrees: of the Student-t noise in the first fits, lest a module stand for outliers.
        units, curves_worth, fewest_for_curves: modules also see so many random curves of the last
            frame, if those gain so many nats a cell, and there are so many episodes.
        lengths: the segment lengths that are tried first, if the user gives none.
        pilots: with no count, the modules of the first fit; and how many more a second gets.
        searched, finished: the most frames in each sample.
    """

    feedback: int | None = None
    tempering: float | None = None
    restarts: int | None = None
    least_tempering: float = 1 / 8
    clear_jump: float = 2.0
    mildest_tempering: float = 0.9
    stopped: float = 1.3
    leeway: float = 4.0
    least_evidence: float = 7.0
    pseudo_switches: float = 0.5
    pseudo_frames: tuple[float, float] = (1.0, 30.0)
    charge: float = 2.0
    worth: float = 0.01
    share: float = 0.25
    lags_worth: float = 0.02
    degrees: float = 2.1
    units: int = 48
    curves_worth: float = 0.3
    fewest_for_curves: int = 100
    lengths: tuple[float, ...] = (4, 20, 100)
    pilots: tuple[int, int] = (4, 8)
    searched: int = 6000
    finished: int = 50_000

    def _select_feedback(self, rng: Rng, begin: Callable[..., Pilot]) -> Pilot:
        """Compares the fits that `begin` makes without feedback and with it, by their evidence."""

        one = begin(1, (none := begin(0))[0].segment_length)
        none = max(none, (none[0], none[0].run(one[1].posterior)), key=_rate)
        # Gaps that were bridged by lines would speak for feedback.
        none = refill_gaps(rng, *none, 2)
        same = none[0].regression.filled is one[0].regression.filled
        fair = one[0] if same else _refit(1, *none)[0]
        rival = max(((fair, fair.run(x[1].posterior)) for x in (none, one)), key=_rate)
        if _rate(none) + self.lags_worth / 4 > _rate(rival):
            return none
        one = refill_gaps(rng, *(max(one, rival, key=_rate) if same else one), 3)
        return self._lengthen_feedback(one) if isinstance(one[0].regression, LeastSquares) else one

    def _lengthen_feedback(self, one: Pilot) -> Pilot:
        """Adds past frames while they pay, or spare modules would come to stand in for them.

        On smooth recordings every further frame pays, and labels are no better for it. So the gains
        must end abruptly, and a third is taken only where errors do not persist.
        """
        two, worth = _refit(2, *one), self.lags_worth * one[0].frames.ys.shape[1]
        if (second := _rate(two)) - _rate(one) < worth:
            return one
        if (third := _rate(three := _refit(3, *two))) - second < worth / 4:
            return two
        ends = third - second >= worth and _rate(_refit(4, *three)) - third < worth / 4
        judged = (self._judge_errors(*x)[0] for x in ((*three, self.stopped), one))
        return three if ends and any(x.regression.redundancy == 1 for x in judged) else one

    def _bend(self, regression: Regression) -> np.ndarray:
        """Returns [S, units] random curves of the last frame."""
        line = DelayLine(regression.filled.shape[1], 1, self.units)
        past = np.roll(regression.filled, 1, axis=0)
        return line.run_along(line.draw_weights(), past, regression.frames.ages)

    def _judge_errors(self, family: Chains, best: Solution, below: float = math.inf) -> Pilot:
        """Sets the noise's law and the frames' redundancy.

        That counts unless it is within two standard errors of 1, and that far `below` a bound.
        """
        usual, family = family.pseudo_frames, replace(family, pseudo_frames=self.pseudo_frames[0])
        best = family.run(best.posterior)
        others = family.regress(emission=Trimmed()), family.regress(emission=StudentT())
        pilots: Any = [*((x, x.run(best.posterior)) for x in others), (family, best)]
        (trimmed, found), likeliest = pilots[0], max(pilots, key=_rate)
        times, least = (
            x.regression.measure_redundancy(y.modules, x.find_path(y))
            for x, y in (pilots[0], likeliest)
        )
        # Errors give a sample a cell, and their sizes one a frame.
        samples = np.minimum([family.frames.ys.size, len(family.frames.ys)], self.searched)
        margin = 2 * 6.5 / np.sqrt(samples)
        if any(np.all(x < np.minimum(1 + margin, below - margin[1])) for x in (times, least)):
            return likeliest
        redundancy = float(max(*times, 1 + margin.min()))  # a small sample cannot show that it is 1
        return replace(trimmed.regress(redundancy=redundancy), pseudo_frames=usual), found

    def _temper(self, family: Chains, best: Solution) -> Chains:
        """Sets the tempering and the charge, by the frames' redundancy."""
        if (redundancy := family.regression.redundancy) == 1:
            return family
        path, first = family.find_path(best), family.frames.first
        charge = self.charge * (redundancy - 1)
        family = replace(family, charge=charge, pseudo_switches=self.pseudo_switches)
        if self.tempering:
            return family
        factor = max(redundancy**-2, 0.5 / redundancy, self.least_tempering)
        # Switches at which the level jumps are real, so their segments must keep enough evidence.
        jumps = min(measure_contrast(family.regression.filled, path, first) / self.clear_jump, 1)
        needed = jumps * self.least_evidence / mean_segment(path, first)
        eased = max(min(needed, self.mildest_tempering), factor)
        # A further module must still gain as much.
        return replace(family, tempering=eased, worth=self.worth * eased / factor)

    def _keep_pace(self, rng: Rng, family: Chains, best: Solution, length: float) -> Chains:
        """Moves the tempering until segments last about `length`, if they are far from it."""
        for leeway in (self.leeway, *[2] * 4):
            tried = family.run(best.posterior), family.draw_fresh(rng, len(best.merit))
            paths = map(family.find_path, tried)
            ratio = min(mean_segment(x, family.frames.first) for x in paths) / length
            if 1 / leeway < ratio < leeway:
                break
            factor = family.tempering * np.clip(ratio, 0.7, 1.4)
            family = replace(family, tempering=np.clip(factor, self.least_tempering / 2, 1).item())
        return family

    def _search(
        self, rng: Rng, brief: Brief, frames: Frames, bar: tqdm
    ) -> tuple[Chains, Solution, int]:
        real, number = isinstance(brief.emission, Gaussian), brief.num_modules
        regression = pose_regression(StudentT(self.degrees) if real else brief.emission, frames, 0)
        guess = number or max(int(frames.known.max()) + 1, self.pilots[0])
        prices: Any = {"worth": self.worth, "share": self.share}

        def begin(lags: int, length: float | None = None, **more: Any) -> Pilot:
            posed = replace(regression, lags=lags, **more) if lags else regression
            usual = Chains(posed, 1, self.tempering or 1.0, **prices, tick=bar.update)
            lengths = (brief.segment_length,) * 2 if brief.segment_length else self.lengths
            lengths = (length,) if length and not real else lengths  # gradient steps are slow
            families = (replace(usual, segment_length=x) for x in lengths)
            return max(((x, x.draw_fresh(rng, guess)) for x in families), key=lambda x: x[1].fit)

        if self.feedback is None:
            family, best = self._select_feedback(rng, begin)
        else:
            family, best = refill_gaps(rng, *begin(self.feedback), 3)
        best = repair(rng, replace(family, moves=1), best)
        if real and self.feedback != 0 and len(brief.episodes.lengths) >= self.fewest_for_curves:
            # Under heavy tails or a weak prior, modules would settle for the straight parts.
            curved, found = begin(1, extra=self._bend(regression), emission=Trimmed())
            curved = replace(curved, pseudo_frames=self.pseudo_frames[1])
            found = max((curved.run(x.posterior) for x in (found, best)), key=curved.score)
            found = repair(rng, curved, found)
            straight = _refit(1, family, best) if family.regression.lags > 2 else (family, best)
            least = _rate(straight) + self.curves_worth * frames.ys.shape[1]
            if _rate((curved, found)) > max(least, _rate((family, best))):
                family, best = curved, found
        plain = family
        if real and plain.regression.extra is None:  # curves' own errors persist in any data
            family = self._temper(*self._judge_errors(plain, best))
        if family.charge and brief.segment_length and not self.tempering:
            family = self._keep_pace(rng, family, best, brief.segment_length)
        if family.charge and family.regression.redundancy > self.stopped and number is None:
            # Errors also persist, and clearly so, where too few modules lump several together.
            more = plain.draw_fresh(rng, self.pilots[1] + guess)
            more = repair(rng, replace(plain, moves=1), more)
            wider = self._judge_errors(plain, more, self.stopped)[0]
            if wider.regression.redundancy == 1:
                family, best = wider, more
        best = family.run(best.posterior)
        usual_length = mean_segment(family.find_path(best), frames.first)
        least = self.least_evidence / family.tempering * bool(family.charge)
        length = brief.segment_length or min(max(usual_length, least), len(frames.first) / guess)
        family = replace(family, segment_length=length)
        if number is None:
            best = resize(rng, family, family.draw_fresh(rng, max(family.kept, 1)))
        votes = bool(family.charge) and len(best.merit) > max(family.kept, 1)
        search = functools.partial(restart, family=family, number=len(best.merit), starts=3)
        count = self.restarts or (12 if votes else 2)
        results = in_threads([functools.partial(search, own) for own in rng.spawn(count)])
        if votes and count >= 3:
            best = family.run(vote([x.posterior for x in results]))
        else:
            results = [x for x in results if number or not family.flickers(x)]
            best = max([best, *results], key=family.score)
        return family, prune(family, best, family.needs), count

    def find(self, rng: Rng, brief: Brief) -> Found:
        some, more = brief.sample(rng, self.searched, self.finished)
        with tqdm(desc=brief.label, unit=" runs", disable=not brief.label, mininterval=1) as bar:
            family, best, restarts = self._search(rng, brief, some, bar)
        law, lags = family.regression.emission, family.regression.lags
        if len(more.rows) > len(some.rows):
            regression = pose_regression(law, more, lags, family.regression.redundancy)
            if family.regression.extra is not None:
                regression = replace(regression, extra=self._bend(regression))
            family = replace(family, regression=regression)
        best = family.extend(best, some, 1 if family.charge else 4)
        family, best = refill_gaps(rng, family, best, 4)
        use = np.where(np.arange(len(best.merit)) < family.kept, np.inf, best.posterior.sum(axis=0))
        order = np.argsort(-use, kind="stable")
        path = scatter_labels(order.argsort()[family.find_path(best)], more.rows, len(brief.known))
        figures = family.tempering, _rate((family, best)), {"restarts": restarts}
        return Found(len(order), lags, False, path, best.posterior[:, order], *figures)
