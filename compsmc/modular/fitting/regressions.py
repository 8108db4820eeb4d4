"""Fits modules to a start's labels in closed form, with the memory that does best held out."""

import dataclasses
import functools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import flax.linen as nn
import numpy as np

from compsmc.data.episodes import Episodes
from compsmc.modular.fitting.projection import Projection
from compsmc.modular.fitting.rules import RULES
from compsmc.modular.model import markov
from compsmc.modular.model.cells import Linear
from compsmc.modular.model.context import cast_votes, describe_context, fit_context
from compsmc.modular.model.delay_line import DelayLine
from compsmc.modular.model.emissions.gaussian import Gaussian
from compsmc.modular.model.records import Chain, Params
from compsmc.modular.starts.ar_hmm import refill_gaps
from compsmc.modular.starts.base import Found
from compsmc.modular.starts.chains import Chains, count_transitions, pose_regression
from compsmc.modular.starts.frames import interpolate_gaps, mean_segment, sample_rows, select_frames
from compsmc.modular.starts.regression import Regression

_FOLDS, _BLOCKS_A_MODULE = 3, 6
_LADDER = 2 ** (-np.arange(11) / 2)


class Design(NamedTuple):
    """How the modules are regressed.

    Attributes:
        emission, feedback, cell: as in `Config`. Only a `DelayLine` adds features.
        full: whether the noise's covariances are full.
        pseudo_frames: how many frames of the fit to all frames each module is given.
    """

    emission: Any
    feedback: int
    cell: nn.RNNCellBase = Linear()
    full: bool = True
    pseudo_frames: float = 10.0


class Trial(NamedTuple):
    """How a `design` did.

    Attributes:
        nats, labelled_nats: the log-likelihood a held-out frame, and the same given its label.
        agreement: the share of the labels that its best path finds again, under `tempering`. For
            the user's labels it is their mean probability, held out, less a toll for the memory.
    """

    design: Design
    nats: float
    labelled_nats: float
    agreement: float = 0.0
    tempering: float = 1.0


@dataclasses.dataclass(eq=False)
class Labelled:
    """A sample of up to `most` frames that a start has labelled.

    Attributes:
        episodes: all of them.
        found: the start's result.
        emission: as in `Config`.
        projection: the directions of y that modules see and explain.
        given: whether the labels are the user's, so that new frames should get them right.
        voting: whether a context then votes. Wide data would give it too many features.
    """

    episodes: Episodes
    found: Found
    emission: Any
    projection: Projection
    given: bool = False
    most: int = 12_000

    def __post_init__(self) -> None:
        self.size = len(self.projection.scales)
        self.voting = self.given and not self.projection.rotates
        every = select_frames(episodes := self.projection.apply(self.episodes), self.found.path)
        self.rows = every.rows[some := sample_rows(0, every.episodes, every.known, self.most)]
        frames = select_frames(episodes, self.found.path, self.rows)
        self.path, self.first, number = frames.known, frames.first, self.found.number
        self.weights = np.eye(number, dtype=np.float32)[self.path]
        if self.found.probabilities is not None:
            self.weights = self.found.probabilities[some]
        self.length = mean_segment(self.path, self.first)
        self.chain = count_transitions(self.path, self.first, number)
        lags = min(self.found.feedback, 1)
        self.base = pose_regression(self.emission, frames, lags, 1 / self.found.tempering)
        if isinstance(self.emission, Gaussian) and np.isnan(frames.ys).any():
            family = Chains(self.base, self.length)
            best = family.run(self.weights, 2)
            self.base = refill_gaps(np.random.default_rng(0), family, best, 3)[0].regression

    def list_memories(self) -> list[tuple[int, nn.RNNCellBase]]:
        """Returns the feedbacks and cells that the data can afford, from the shortest memory on."""
        size, inputs = self.episodes.ys.shape[1], self.episodes.inputs.shape[1]
        longest, width = np.median(self.episodes.lengths) / 2, inputs + size
        lags = [0, 1, *(x for x in (2, 4) if x * size <= RULES.most_lagged)]
        if lags[-1] < self.found.feedback and size <= RULES.most_lagged:
            lags.append(self.found.feedback)
        lags = [x for x in lags if x < 2 or 8 * x <= longest]
        window = int(min(DelayLine.window, RULES.most_delayed // width, longest))
        blind = tuple((inputs + np.flatnonzero(~self.projection.axes.any(axis=1))).tolist())
        lines: list[tuple[int, nn.RNNCellBase]] = [
            (x, DelayLine(width, steps, blind=blind))
            for x, steps in ((1, 1), (lags[:3][-1], window))
        ]
        affordable = size - len(blind) <= RULES.most_lagged and window > 1
        return [*((x, Linear()) for x in lags), *lines * affordable]

    def _pose(self, design: Design, weights: Params | None = None) -> Regression:
        base, fields = self.base, dict[str, Any](lags=design.feedback)
        if isinstance(design.emission, Gaussian):
            fields |= {"emission": design.emission, "full": design.full}
        if isinstance(cell := design.cell, DelayLine):
            past = np.roll(base.filled, 1, axis=0)
            if self.size < self.episodes.ys.shape[1]:
                past = np.roll(interpolate_gaps(self.episodes.ys[self.rows], self.first), 1, axis=0)
            inputs = np.hstack([base.frames.inputs, past * ~self.first[:, None]])
            weights = weights or cell.draw_weights()
            fields["extra"] = cell.run_along(weights, inputs, base.frames.ages)
        return dataclasses.replace(base, **fields)

    @functools.cached_property
    def features(self) -> np.ndarray:
        """[S, F] the context of each frame."""
        return np.asarray(describe_context(self.episodes.ys[self.rows], self.first)[1])

    def _find_tempering(self, log_densities: np.ndarray, votes: Any) -> tuple[float, float]:
        """Returns the best agreement with the labels, and the middle tempering that gives it."""

        def agree(tempering: float) -> float:
            given = self.chain, self.first, tempering * log_densities + (1 - tempering) * votes
            if self.given:  # A best path flips whole segments, which makes it a noisy judge.
                return np.sum(markov.smooth(*given).posterior * self.weights) / len(self.path)
            return np.mean(markov.viterbi(*given) == self.path)

        free = self.found.probabilities is None or self.found.tempering < 1
        ladder = _LADDER if free and isinstance(self.emission, Gaussian) else [self.found.tempering]
        shares = np.array(list(map(agree, ladder)))
        best = np.flatnonzero(shares >= shares.max() - 0.002)
        return float(shares.max()), round(float(ladder[best[len(best) // 2]]), 4)

    def _hold_out_votes(self, masks: np.ndarray) -> np.ndarray:
        """Returns [S, N] the context's votes on each frame, from the fold that hides it."""
        folds = (fit_context(self.features[x], self.weights[x]) for x in masks)
        votes = [cast_votes(x, self.features, self.base.frames.ys) for x in folds]
        return np.sum(np.array(votes) * ~masks[..., None], axis=0)

    def _split_folds(self) -> np.ndarray:
        """Returns [folds, S] the frames that each fold shows.

        The user's labels are to be predicted far from where they were learned, so those are hidden
        in the longest blocks that leave each fold some frames of nearly every module.
        """
        sizes, count = np.bincount(self.path), len(self.path)
        least = max(int(np.median(sizes[sizes > 0])) // _BLOCKS_A_MODULE, 1)
        for block in (*(count // (_FOLDS * 2**x) + 1 for x in range(5 * self.given)), least):
            masks = np.arange(count) // block % _FOLDS != np.arange(_FOLDS)[:, None]
            if np.mean((masks @ self.weights).min(axis=0)[self.path] < sizes[self.path] / 5) < 0.05:
                break
        return masks

    def _hold_out(self, fold: Regression, prior: float, rounds: int) -> np.ndarray:
        """Returns [S, N] log-densities of the frames that `fold` hides, after `rounds` of EM."""
        weights, shown = self.weights, fold.shown[:, None]
        for _ in range(rounds + 1):
            log_densities = fold.settle(weights * shown, prior).log_densities
            if rounds:
                evidence = self.found.tempering * log_densities * shown
                weights = markov.smooth(self.chain, self.first, evidence).posterior
        return np.nan_to_num(log_densities, nan=-1e9) * ~shown

    def try_designs(
        self, designs: list[Design], priors: Sequence[float], decode: bool = False, rounds: int = 0
    ) -> list[Trial]:
        """Cross-validates each design with each of these pseudo-frames, and may `decode` too."""
        masks, ages, trials = self._split_folds(), self.base.frames.ages, []
        # Every memory is judged on the same frames.
        scored = (ages >= min(4, np.quantile(ages, 0.5))) & ~np.isnan(self.base.frames.ys).all(1)
        votes = self._hold_out_votes(masks) if decode and self.voting else 0
        for design in designs:
            whole = self._pose(design)
            folds = [dataclasses.replace(whole, shown=shown) for shown in masks]
            steps = math.log2(1 + design.feedback) + 3 * isinstance(design.cell, DelayLine)
            for prior in priors:
                own = np.sum([self._hold_out(fold, prior, rounds) for fold in folds], axis=0)
                both = markov.smooth(self.chain, self.first, own).increments, self.weights * own
                nats = [float(x[scored].sum() / max(scored.sum(), 1)) for x in both]
                if decode and not self.given:
                    own = whole.settle(self.weights, prior).log_densities
                agreement, tempering = self._find_tempering(own, votes) if decode else (0, 1)
                nats += [agreement - RULES.toll * steps * self.given, tempering]
                trials.append(Trial(design._replace(pseudo_frames=prior), *nats))
        return trials

    @property
    def path_nats(self) -> float:
        """What the labels cost a frame, under their own Markov chain."""
        before = np.where(self.first, -1, np.roll(self.path, 1))
        return float(-np.log(self.chain[before, self.path]).mean())

    def fit_chain(self, design: Design, weights: Params | None = None) -> Chain:
        """Returns the AR-HMM. The rows for a delay line's units, of `weights`, precede the last."""
        regression = self._pose(design, weights)
        modules = regression.settle(self.weights, design.pseudo_frames)
        transitions = self.chain.copy()
        if self.found.probabilities is not None and self.found.tempering == 1:
            regression.frames = regression.frames._replace(known=0 * self.path - 1)
            family = Chains(regression, self.length)
            transitions[:-1] = family.run(self.weights, 10, modules).transitions[:-1]
        chain = regression.build_chain(modules, transitions)
        return self.projection.lift(chain, self.episodes, design.feedback, design.full)

    def fit_baselines(self, design: Design) -> dict[str, Chain]:
        """Returns the single AR(1) and the AR-HMM that `score` shows beside a model."""
        lags = min(self.found.feedback, design.feedback, 2)
        simple = design._replace(feedback=lags, cell=Linear())
        single = self._pose(simple._replace(feedback=1))
        modules = single.settle(np.ones((len(self.path), 1)), 1.0)
        pooled = single.build_chain(modules, np.ones((2, 1)))
        pooled = self.projection.lift(pooled, self.episodes, 1, design.full)
        return {"ar1": pooled, "ar_hmm": self.fit_chain(simple)}
