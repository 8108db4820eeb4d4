"""Starts from recurring windows, for long states that are waveforms or levels.

Each window of frames is linked to those most like it, and a state is a set of stretches that keeps
its links to itself. Time is cut into C cells, so links are counted in a [C, C] matrix.
"""

import dataclasses
import itertools

import numpy as np
import scipy

from compsmc.modular.model import markov
from compsmc.modular.starts.base import Brief, Found, Start
from compsmc.modular.starts.frames import Frames, interpolate_gaps, rank_by_use, scatter_labels

_QUERIES, _QUERIES_AT_ONCE = 3000, 256
_MOST_SAMPLES = 40  # of a window. A wider one is smoothed and thinned.
_FRAMES_A_CELL, _MOST_CELLS = 8, 200
_SWEEPS, _LEVEL_WIDTH = 4, 80


def _renumber(labels: np.ndarray) -> np.ndarray:
    return np.unique(labels, return_inverse=True)[1]


def _measure_wander(ys: np.ndarray, width: int) -> np.ndarray:
    """Returns [D] about the deviation of white noise whose means over `width` would differ as much.

    It is large for a column that drifts, and small for one that keeps a level between rare steps.
    """
    means = scipy.ndimage.uniform_filter1d(ys, width, axis=0)
    return np.quantile(np.abs(means[width:] - means[:-width]), 0.75, axis=0) * (width / 2) ** 0.5


def _agglomerate(excess: np.ndarray, price: float) -> np.ndarray:
    """Joins groups of cells while that gains `excess`, or saves the `price` of a switch."""
    labels, gains = np.arange(len(excess)), excess + price * np.eye(len(excess), k=1)
    gains = gains + gains.T - np.diag(np.full(len(gains), np.inf))
    while gains.max() > 0:
        kept, gone = np.unravel_index(gains.argmax(), gains.shape)
        labels[labels == gone] = kept
        gains[kept] = gains[:, kept] = gains[kept] + gains[gone]
        gains[gone] = gains[:, gone] = -np.inf
    return _renumber(labels)


def _relabel(excess: np.ndarray, labels: np.ndarray, price: float) -> np.ndarray:
    """Moves each cell to the state that it links to most, at a `price` for each switch."""
    for _ in range(_SWEEPS):
        number = labels.max() + 1
        votes = (excess + excess.T) @ np.eye(number)[labels] / price
        moves = np.exp(np.eye(number + 1, number) - 1)
        labels = _renumber(markov.viterbi(moves, np.arange(len(labels)) == 0, votes))
    return labels


@dataclasses.dataclass(frozen=True)
class FromWindows(Start):
    """Needs no count and no length, but finds only segments that hold several windows.

    A state is worth the links that it keeps beyond chance, over the square root of its length, both
    as shares. Without the root, short states would merge. With the whole length, noise would split.

    Attributes:
        widths: of the windows, in frames. Each is tried with its level, and as its scaled changes.
        neighbours: how many links a window has.
        floor: is added to each state's share of the time.
        prices: of a switch, tried until enough states are found. Their unit is the links' noise:
            the least eigenvalue of their excess, since only chance makes a group avoid itself.
        dear_switches: further ones cost a tenth, so that clear states can recur often.
        least_wander: levels are measured by each column's wander, and by no less than this.
        frames: the most that are sampled.
    """

    widths: tuple[int, ...] = (5, 10, 20, 40, 80, 160, 320)
    neighbours: int = 3
    floor: float = 0.05
    prices: tuple[float, ...] = (0.09, 0.045, 0.0225, 0.01125)
    dear_switches: int = 10
    least_wander: float = 0.3
    frames: int = 24_000

    def _link(self, frames: Frames, ys: np.ndarray, width: int, scaled: bool) -> np.ndarray:
        """Returns [2, K, C, C] the links, and as many by chance. A wider window counts less.

        The first kind may lead anywhere. With several episodes, a second leads only to the others.
        """
        count, stride = len(ys), -(-width // _MOST_SAMPLES)
        smooth = scipy.ndimage.uniform_filter1d(ys, stride, axis=0)
        windows = np.lib.stride_tricks.sliding_window_view(smooth, width, axis=0)[..., ::stride]
        windows = np.diff(windows, int(scaled)).reshape(len(windows), -1)
        if scaled:
            windows /= np.linalg.norm(windows, axis=1, keepdims=True) + 1e-6
        cells = min(max(count // _FRAMES_A_CELL, 1), _MOST_CELLS)
        middles = np.arange(len(windows)) + width // 2
        cell, owner = middles * cells // count, frames.owner[middles]
        times, reach = np.arange(len(windows)), np.arange(1 - width, width)
        queries, marks = (times[:: -(-len(times) // most)] for most in (_QUERIES, 5 * cells))
        several, halves = frames.owner.any(), np.sum(windows**2, axis=1) / 2
        found = np.zeros((2, 1 + several, cells, cells))
        for some in np.array_split(queries, -(-len(queries) // _QUERIES_AT_ONCE)):
            kinds = [halves - windows[some] @ windows.T]
            if several:
                kinds.append(np.where(owner[some, None] == owner, np.inf, kinds[0]))
            for links, chance, distances in zip(*found, kinds, strict=True):
                nearest = some
                for turn in range(self.neighbours):
                    overlap = (nearest[:, None] + reach).clip(0, len(times) - 1)
                    np.put_along_axis(distances, overlap, np.inf, axis=1)
                    if not turn:
                        allowed = np.isfinite(distances[:, marks])
                        shares = self.neighbours * allowed / allowed.sum(axis=1)[:, None].clip(1)
                        np.add.at(chance, (cell[some, None], cell[marks]), shares)
                    nearest = distances.argmin(axis=1)
                    exists = np.isfinite(distances[np.arange(len(some)), nearest])
                    np.add.at(links, (cell[some[exists]], cell[nearest[exists]]), 1)
        return found * len(times) / len(queries) / width**0.5

    def _cut_runs(self, excess: np.ndarray, price: float) -> np.ndarray:
        """Returns [C] the runs of cells that are worth most as states, by dynamic programming."""
        sums = np.pad(excess.cumsum(axis=0).cumsum(axis=1), (1, 0))
        inside, edges = np.diag(sums)[:, None] + np.diag(sums) - sums - sums.T, np.arange(len(sums))
        worth = inside / np.sqrt(np.abs(edges - edges[:, None]) / len(excess) + self.floor) - price
        best, starts = np.zeros(len(sums)), [[]]  # type: ignore[var-annotated]
        for stop in edges[1:]:
            totals = best[:stop] + worth[:stop, stop]
            best[stop] = totals[start := int(totals.argmax())]
            starts.append([*starts[start], start])
        return np.searchsorted(starts[-1], edges[:-1], "right") - 1

    def _simplify(
        self, excess: np.ndarray, labels: np.ndarray, number: int | None, price: float
    ) -> tuple[float, np.ndarray]:
        """Merges states, and gives segments to their neighbours, while that pays."""

        def rate(labels: np.ndarray) -> tuple[float, np.ndarray]:
            inside = np.bincount(labels, np.sum(excess * (labels[:, None] == labels), axis=1))
            worth = inside / np.sqrt(np.bincount(labels) / len(labels) + self.floor)
            dear = min(switches := int(np.count_nonzero(np.diff(labels))), self.dear_switches)
            return worth.sum() - price * (dear + (switches - dear) / 10), labels

        best = rate(labels)
        while (states := (labels := best[1]).max() + 1) > 1:
            pairs = itertools.combinations(range(states), 2)
            options = [np.where(labels == gone, kept, labels) for kept, gone in pairs]
            segments = np.cumsum(np.diff(labels, prepend=labels[0]) != 0)
            options += [
                np.where(segments == segments[edge + side], labels[edge + 1 - side], labels)
                for edge in np.flatnonzero(np.diff(labels))
                for side in (0, 1)
            ]
            tried = max(map(rate, map(_renumber, options)), key=lambda x: x[0])
            needed = number is not None and states > number
            if not needed and (tried[0] < best[0] or tried[1].max() + 1 < (number or 0)):
                break
            best = tried
        return best

    def find(self, rng: np.random.Generator, brief: Brief) -> Found:
        brief.check_unlabelled("windows")
        rows = (frames := brief.sample(rng, self.frames)[0]).rows
        ys, labels, kept = interpolate_gaps(frames.ys, frames.first), np.zeros(1, int), 0.0
        if widths := [x for x in self.widths if _FRAMES_A_CELL * x < len(rows)]:
            wander = _measure_wander(ys, min(_LEVEL_WIDTH, len(rows) // _FRAMES_A_CELL))
            levels = (ys / np.hypot(wander, self.least_wander)).astype(np.float32)
            views = [(y, x, y is ys) for x in widths for y in (levels, ys)]
            links, chance = np.sum([self._link(frames, *x) for x in views], axis=0)
            labels, kept = self._partition(links, chance, frames.owner, brief.num_modules)
        order = rank_by_use(np.bincount(labels))
        path = order[labels[np.arange(len(rows)) * len(labels) // len(rows)]]
        notes = {"recurrence": round(kept, 3)}
        return Found(len(order), path=scatter_labels(path, rows, len(brief.known)), notes=notes)

    def _partition(
        self, links: np.ndarray, chance: np.ndarray, owner: np.ndarray, number: int | None
    ) -> tuple[np.ndarray, float]:
        """Returns [C] the states, and the share that they keep of the links that chance loses.

        The windows of an episode share its quirks. So the nearest of all show where it changes,
        and those in other episodes which states recur. `links` and `chance` are [K, C, C], and
        `owner` [S] gives each frame's episode.
        """
        cells = links.shape[1]
        owner = owner[(2 * np.arange(cells) + 1) * len(owner) // (2 * cells)]
        same = 1.0 * (owner[:, None] == owner)
        # Chance links two episodes as often as they are linked, so that no state is just a subject.
        chance = chance * (same @ links @ same) / (same @ chance @ same + 1e-30)
        nearest = (links[0] - chance[0]) / links[0].sum()
        noise, own = 1e-9 - cells * np.linalg.eigvalsh(nearest + nearest.T)[0], same.mean()
        # The more episodes there are, the less evidence lies in any one, and the less noise.
        links, chance = (own**2 * x[0] + (1 - own**2) * x[-1] for x in (links, chance))
        excess = (links - chance) / links.sum()
        for full in np.multiply(self.prices, noise):
            # Both first guesses are finer than the price allows. The second is for a state that
            # comes back often, and so has few of its links within any one run.
            runs, price = self._cut_runs(nearest, 0.75 * full), own**0.5 * full
            groups = _relabel(excess, _agglomerate(excess, price / 4), price / 4)
            options = (self._simplify(excess, x, number, price) for x in (runs, groups))
            if (labels := max(options, key=lambda x: x[0])[1]).max() + 1 >= (number or 1):
                break
        apart = labels[:, None] != labels
        return labels, float(1 - (links[apart].sum() + 1e-9) / (chance[apart].sum() + 1e-9))
