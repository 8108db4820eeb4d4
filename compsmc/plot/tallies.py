"""The numbers behind a report: its segments, its examples, and the rows of its tables."""

from typing import Any

import numpy as np

from compsmc.data.recordings import Recordings
from compsmc.data.segments import cut_segments, find_observed
from compsmc.modular.posterior.inference import Inference

_EXAMPLES = 3


class Tallies:
    """The K segments that `results` found in `data`, among the N modules of `module_names`.

    Attributes:
        observed: for each episode, [T] whether a frame has any cell. No other frame counts.
        owners, first, after, lengths, modules: [K] as in `Segments`.
        clarity: [K] a segment's mean probability, with missing cells counted as 0.
        usage: [N] each module's share of the observed frames.
        switches: [N, N] how often one module gave way to another.
        mean, spread: [D] of each column.
    """

    def __init__(self, data: Recordings, results: list[Inference], module_names: list[str]) -> None:
        self.data, self.results, self.module_names = data, results, module_names
        number, self.observed = len(module_names), list(map(find_observed, data.ys))
        found = cut_segments([result.path for result in results], self.observed)
        self.owners, self.first, self.after, self.lengths, self.modules, places = found
        self.switches, within = np.zeros((number, number), int), places[1:] > 0
        np.add.at(self.switches, (self.modules[:-1][within], self.modules[1:][within]), 1)
        self.usage = np.bincount(self.modules, self.lengths, number) / self.lengths.sum()
        sure = np.concatenate([r.smoothed[np.arange(len(r.path)), r.path] for r in results])
        ys = np.ma.masked_invalid(np.concatenate(data.ys), copy=False)
        weights = (sure * ys.count(axis=1) / ys.shape[1])[np.concatenate(self.observed)]
        totals = np.add.reduceat(weights, self.lengths.cumsum() - self.lengths)
        self.clarity = totals / (self.after - self.first)
        self.mean, spread = ys.mean(axis=0).filled(0), ys.std(axis=0).filled(0)
        self.spread = np.where(spread > 1e-12 * np.abs(self.mean), spread, 1)

    def values(self, segment: int) -> np.ndarray:
        """Returns [frames, D] a segment's y."""
        return self.data.ys[self.owners[segment]][self.first[segment] : self.after[segment]]

    def place(self, segment: int) -> str:
        """Names a segment by its episode, and its seconds or else its frames, counted from 0."""
        name = "".join(filter(str.isprintable, self.data.names[self.owners[segment]]))
        name = name if len(name) <= 36 else f"{name[:17]}…{name[-18:]}"
        first, after, rate = self.first[segment], self.after[segment], self.data.rate
        if rate:
            return f"{name}\n{first / rate:,.2f} to {after / rate:,.2f} s"
        return f"{name}\nframes {first:,} to {after - 1:,}"

    def examples(self, module: int) -> np.ndarray:
        """Returns a few clear segments of a usual length, from as many episodes as can be."""
        own = np.flatnonzero(self.modules == module)
        oddness = np.abs(np.log(self.lengths[own] / np.median(self.lengths[own])))
        own = own[np.argsort(0.2 * oddness - self.clarity[own], kind="stable")]
        fair = own[: max(len(own) // 2, _EXAMPLES)]
        best = np.sort(np.unique(self.owners[fair], return_index=True)[1])
        return np.concatenate([fair[best], np.delete(fair, best)])[:_EXAMPLES]

    def confusion(self, truth: np.ndarray, names: tuple[str, ...]) -> tuple[np.ndarray, list[str]]:
        """Returns [labels, N] frames and the labels' names, for `truth` [S] with -1 for none."""
        truth = truth[np.concatenate(self.observed)]
        classes, rows = np.unique(truth[truth >= 0], return_inverse=True)
        counts = np.zeros((len(classes), len(self.usage)), int)
        np.add.at(counts, (rows, self.modules.repeat(self.lengths)[truth >= 0]), 1)
        return counts, [names[x] if names else str(x) for x in classes]

    def episodes(self) -> list[list[Any]]:
        """Returns the rows of the table "episodes"."""
        rate, rows = self.data.rate or np.nan, []
        counts = np.bincount(self.owners, minlength=len(self.results))
        each = self.data.names, self.data.ys, self.observed, self.results, counts
        for name, y, observed, result, count in zip(*each, strict=True):
            nats = result.log_likelihood / max(observed.sum(), 1)
            sizes = len(y), len(y) / rate, np.isnan(y).mean(), count
            rows.append([name, *sizes, nats, result.novelty])
        return rows

    def _segment(self, segment: int) -> list[Any]:
        owner, first, frames = self.owners[segment], self.first[segment], self.lengths[segment]
        ends = [first, self.after[segment] - 1]
        sizes = frames, frames / (self.data.rate or np.nan)
        times = self.data.times[owner][ends]
        return [self.data.names[owner], self.modules[segment], *ends, *times, *sizes]

    def _module(self, module: int) -> list[Any]:
        own = self.modules == module
        spans = np.quantile(self.lengths[own] if own.any() else [np.nan], [0.5, 0.25, 0.75])
        counts = self.usage[module], own.sum(), len(set(self.owners[own]))
        seconds = spans / (self.data.rate or np.nan)
        return [module, self.module_names[module], *counts, *spans, *seconds]

    def tables(self) -> dict[str, list[Any]]:
        """Returns each table as rows, of which the first has the headings."""
        spans = [f"{x}_{unit}" for unit in ("frames", "seconds") for x in ("median", "q1", "q3")]
        run = [
            "episode",
            "module",
            "first_frame",
            "last_frame",
            "start",
            "end",
            "frames",
            "seconds",
        ]
        shown = [x for module in np.flatnonzero(self.usage).tolist() for x in self.examples(module)]
        exits, fit = self.switches.sum(axis=1), ["log_likelihood_a_frame", "novelty"]
        pairs = ((i, j, self.switches[i, j]) for i, j in np.argwhere(self.switches))
        return {
            "modules": [
                ["module", "name", "usage", "segments", "episodes", *spans],
                *map(self._module, range(len(self.usage))),
            ],
            "segments": [run, *map(self._segment, range(len(self.modules)))],
            "examples": [run, *map(self._segment, shown)],
            "transitions": [
                ["from", "to", "switches", "share"],
                *([i, j, count, count / exits[i]] for i, j, count in pairs),
            ],
            "episodes": [
                ["episode", "frames", "seconds", "missing", "segments", *fit],
                *self.episodes(),
            ],
        }
