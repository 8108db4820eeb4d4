"""Modules as templates that play out alike every time, and the starts that EM gets for them."""

import dataclasses
import math

import jax
import numpy as np

from compsmc.data.episodes import cut, padded
from compsmc.modular.starts.base import Brief, Found, Start
from compsmc.modular.starts.frames import scatter_labels
from compsmc.modular.starts.search import Family, Rng, prune, resize, restart
from compsmc.modular.starts.semi_markov import Shapes, Solution, Steps, drop_tails, improve
from compsmc.modular.starts.ties import measure_rounding

_A_MODULES_WORTH = 0.02  # nats a step
_ALWAYS = 0.8
_SPARE_SEEDS = 3
_SEED_STEPS = 2
_SEED_VARIANCE = 0.05
_CANDIDATES = 2000
_NEIGHBOURS = 6


def _find_openings(rng: Rng, steps: Steps) -> tuple[np.ndarray, np.ndarray]:
    """Returns places [C, 2], and two sets of weights [2, C] for whether a template begins there.

    One favours the starts of episodes. Within a template the last steps settle the next one, so the
    other favours places where steps like the last two are followed by many different things.
    """
    seen = ~np.isnan(steps.ys).all(axis=-1)
    places = rng.permutation(np.argwhere(seen | ~seen.any()))[:_CANDIDATES]
    values, (episode, step) = np.nan_to_num(steps.ys), places.T
    earlier = episode[:, None], np.maximum(step[:, None] - [1, 2], 0)
    before = values[earlier].reshape(len(places), -1)
    follows = (step > 1) & seen[earlier].all(axis=1)
    distances = (before**2).sum(axis=1) - 2 * before @ before.T + np.where(follows, 0, np.inf)
    neighbours = np.argsort(distances, axis=1)[:, :_NEIGHBOURS]
    spread = values[episode, step][neighbours].var(axis=1).mean(axis=1)
    return places, np.array([step == 0, follows * np.minimum(3 * spread, 1) ** 2]) + 1e-6


class Templates(Family[Solution]):
    """For `steps` whose segments last about `segment_length`. Scores are in nats a step."""

    attempts, worthwhile = 2, 2e-3

    def __init__(self, rng: Rng, steps: Steps, segment_length: float) -> None:
        self._steps, self._leave = steps, np.asarray(1 / max(segment_length, 2), steps.ys.dtype)
        self._ages = int(np.clip(math.ceil(2.5 * segment_length), 8, 64))
        self._places, self._signs = _find_openings(rng, steps)
        episode, step = self._places.T[..., None]
        self._windows = episode, np.minimum(step + np.arange(_SEED_STEPS), steps.ys.shape[1] - 1)
        self.num_steps = int((~np.isnan(steps.ys).all(axis=-1)).sum())

    @property
    def kept(self) -> int:
        return int(self._steps.known.max()) + 1

    def score(self, solution: Solution) -> float:
        """Schwarz's criterion."""
        steps = max(self.num_steps, 2)
        return float(solution.score - solution.size * np.log(steps) / (2 * steps))

    def limit_moves(self, free: int) -> tuple[int, int]:
        return 3 * free, 4

    def needs(self, larger: Solution, smaller: Solution) -> bool:
        """Akaike's criterion."""
        chance = max(larger.size - smaller.size, 0) / max(self.num_steps, 1)
        return larger.score - smaller.score > chance + self.worthwhile

    def pays(self, larger: Solution, smaller: Solution) -> bool:
        return self.score(larger) - self.score(smaller) > _A_MODULES_WORTH

    def _draw_opening(self, rng: Rng, weights: np.ndarray) -> np.ndarray:
        """Returns the first steps [2, D] from one of the places, drawn by `weights`."""
        weights = weights.astype(np.float64) + 1e-12
        return self._steps.ys[self._windows][rng.choice(len(weights), p=weights / weights.sum())]

    def _read_opening(self, module: int) -> np.ndarray:
        """Returns the first steps [2 or fewer, D] of a segment that is known to be `module`."""
        episode, step = np.argwhere(self._steps.known == module)[0]
        return self._steps.ys[episode, step : step + _SEED_STEPS]

    def _seed_template(self, opening: np.ndarray) -> Shapes:
        """Returns one template that knows only its `opening` steps."""
        means = np.pad(opening, ((0, self._ages - len(opening)), (0, 0)), constant_values=np.nan)
        variances = np.where(np.isnan(means), 1, _SEED_VARIANCE)
        hazards = np.full(self._ages, self._leave)
        return Shapes(*(x[None] for x in (np.nan_to_num(means), variances, hazards, np.ones(()))))

    def _run(self, *parts: Shapes) -> Solution:
        shapes = jax.tree.map(lambda *x: np.concatenate(x).astype(self._leave.dtype), *parts)
        shapes = shapes._replace(shares=np.full_like(shapes.shares, 1 / len(shapes.shares)))
        solution = jax.device_get(improve(self._steps, shapes, self._leave))
        return solution._replace(merit=solution.merit * ~self._find_halves(solution).any(axis=0))

    def _rate_pairs(self, solution: Solution) -> np.ndarray:
        """Returns [2, N, N] how often one template leads to another, as a share of each's uses."""
        labels, ages = solution.labels, solution.ages
        begins, pairs = (ages == 0) & self._steps.real, np.zeros((len(solution.merit),) * 2)
        np.add.at(pairs, (labels[:, :-1][begins[:, 1:]], labels[:, 1:][begins[:, 1:]]), 1)
        pairs[: self.kept] = pairs[np.diag_indices(len(pairs))] = 0
        uses = np.maximum(np.bincount(labels[begins], minlength=len(pairs)), 1)
        return np.array([pairs / uses[:, None], pairs / uses])

    def _find_halves(self, solution: Solution) -> np.ndarray:
        """Returns [N, N] whether two templates are one, since they only ever occur in a row."""
        free = np.arange(len(solution.merit)) >= self.kept
        return (self._rate_pairs(solution) > _ALWAYS).all(axis=0) & free

    def _append_templates(self, solution: Solution, pairs: np.ndarray) -> Shapes:
        """Returns the templates, with the second of each of `pairs` [P, 2] added to the first."""
        shapes = jax.tree.map(np.array, drop_tails(solution.shapes, self._leave))
        for first, second in pairs:
            length = 1 + int(np.argmax(shapes.hazards[first]))
            shapes.hazards[first, length - 1] = 0
            for part in shapes[:3]:
                part[first, length:] = part[second, : self._ages - length]
        return shapes

    def _complete_templates(self, solution: Solution) -> Solution:
        """Gives a template its own copy of one that always follows it, if that fits better.

        A skill that ends much as another begins would otherwise borrow that one's steps. The score
        cannot judge this, since it would also join two skills that merely come in a fixed order.
        """
        for pair in np.argwhere(self._rate_pairs(solution)[0] > _ALWAYS):
            tried = self._run(self._append_templates(solution, pair[None]))
            gain = (tried.fits - solution.fits).sum()
            if gain > abs(tried.size - solution.size) * np.log(self.num_steps + 1):
                solution = tried
        return solution

    def draw_fresh(self, rng: Rng, number: int) -> Solution:
        """Seeds too many, far apart as k-means++ does, and drops the least useful in turn."""
        openings, parts = self._steps.ys[self._windows], []
        distances, signs = np.full(len(openings), 1e6), rng.choice(self._signs)
        for module in range(number + _SPARE_SEEDS):
            if module in self._steps.known:
                parts.append(self._seed_template(self._read_opening(module)))
            else:
                parts.append(self._seed_template(self._draw_opening(rng, signs * distances)))
            squares = (openings - parts[-1].means[0, :_SEED_STEPS]) ** 2
            distances = np.minimum(distances, np.nansum(squares, axis=(1, 2)))
        solution = self._run(*parts)
        for _ in range(_SPARE_SEEDS):
            solution = self.remove(solution, self.find_spare(solution))
        return self._complete_templates(solution)

    def remove(self, solution: Solution, module: int) -> Solution:
        """If `module` is the second half of another, that one takes over its steps."""
        pairs = np.argwhere(self._find_halves(solution))
        shapes = self._append_templates(solution, pairs[pairs[:, 1] == module])
        return self._run(jax.tree.map(lambda x: np.delete(x, module, 0), shapes))

    def renew(self, rng: Rng, solution: Solution, module: int, attempt: int) -> Solution:
        """Seeds by turns where the fit is worst, and where no template begins yet."""
        shapes, _, ages, fits = solution[3:]
        shapes = jax.device_get(drop_tails(shapes, self._leave))
        if attempt % 2:
            weights = 1.0 * (ages[tuple(self._places.T)] > 0)
        else:
            misfits = -fits[self._windows].sum(axis=1)
            weights = (misfits - misfits.min()).astype(np.float64) ** 4
        before = jax.tree.map(lambda x: x[:module], shapes)
        after = jax.tree.map(lambda x: x[module + 1 :], shapes)
        opening = self._draw_opening(rng, weights * rng.choice(self._signs))
        return self._run(before, self._seed_template(opening), after)

    def split(self, rng: Rng, solution: Solution, module: int) -> Solution:
        """The halves lie to either side along the main axis of the module's segments."""
        shapes, labels, ages, _ = solution[3:]
        shapes = jax.tree.map(np.array, drop_tails(shapes, self._leave))
        own = (labels == module) & self._steps.real
        segments = np.cumsum((ages == 0)[own])
        errors = np.zeros((segments.max(initial=0) + 1, *shapes.means.shape[1:]))
        misses = self._steps.ys[own] - shapes.means[module, ages[own]]
        errors[segments, ages[own]] = np.nan_to_num(misses)
        _, values, axes = np.linalg.svd(errors.reshape(len(errors), -1), full_matrices=False)
        shift = (values[0] * axes[0] / math.sqrt(len(errors))).reshape(errors.shape[1:])
        half = jax.tree.map(lambda x: x[[module]], shapes)
        shapes.means[module] -= shift
        return self._run(shapes, half._replace(means=half.means + shift))


@dataclasses.dataclass(frozen=True)
class FromTemplates(Start):
    """Suits skills that play out alike every time. Their modules start afresh at a switch.

    Attributes:
        restarts: how many fresh starts the search takes.
        segment_length: taken if the user gives none. A template has up to 2.5 times as many steps.
        steps: how many are sampled for each module, of at least 8.
    """

    restarts: int = 4
    segment_length: float = 5
    steps: int = 750

    def find(self, rng: Rng, brief: Brief) -> Found:
        length, number = brief.segment_length or self.segment_length, brief.num_modules
        pieces = cut(brief.episodes, int(np.clip(4 * length, 64, 512)))
        longest, order = int(pieces.lengths.max()), rng.permutation(len(pieces.lengths))
        # The first anchor of each module leads, so that the sample lacks none.
        leading = np.searchsorted(pieces.starts, np.unique(brief.known, True)[1], "right") - 1
        order = order[np.argsort(~np.isin(order, leading), kind="stable")]
        order = order[: max(self.steps * max(number or 0, 8) // longest, len(leading))]
        rows = (pieces.starts[order, None] + np.arange(longest)).clip(max=len(brief.known) - 1)
        real = np.arange(longest) < pieces.lengths[order, None]
        known = np.where(real, brief.known[rows], -1)
        ys = padded(pieces, order, longest)[0]
        rounding = measure_rounding(ys[real]).astype(ys.dtype)
        family = Templates(rng, Steps(ys, known, pieces.lengths[order], rounding), length)
        best = restart(rng, family, number or family.kept or 4, self.restarts)
        best = prune(family, best, family.needs) if number else resize(rng, family, best)
        # A segment under way at a piece's start is left open, since no module could play it.
        real &= np.maximum.accumulate(best.ages == 0, axis=1)
        path = scatter_labels(best.labels[real], rows[real], len(brief.known))
        nats = family.score(best) - brief.episodes.ys.shape[1] * math.log(2 * math.pi) / 2
        return Found(len(best.merit), 0, True, path, nats=nats)
