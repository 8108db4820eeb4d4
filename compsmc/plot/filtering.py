"""Figures of a particle filter's run."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure
from numpy.typing import ArrayLike

from compsmc.filter import Result, as_arrays


def diagnostics(result: Result) -> Figure:
    """Draws one run's ESS and likelihood increments, and marks failures, NaN and a collapse.

    A dip in both is an observation that the particles did not expect.
    """
    ess, increments = np.asarray(result.ess), np.asarray(result.increments)
    if ess.ndim != 1:
        raise ValueError(
            f"`result` holds a batch of runs (its `ess` has shape {ess.shape}). Pick one with "
            "jax.tree.map(lambda x: x[i], result)."
        )
    number = len(result.state.log_weights)
    figure, (top, bottom) = plt.subplots(2, sharex=True, figsize=(8, 4.5), layout="constrained")
    top.plot(ess, linewidth=1)
    top.set(
        ylabel=f"ESS of {number:,}",
        ylim=(0, 1.05 * number),
        title=f"log-likelihood {float(result.log_likelihood):.2f}",
    )
    bottom.plot(np.where(np.isfinite(increments), increments, np.nan), linewidth=1)
    bottom.set(xlabel="step", ylabel="log p(y | earlier y)")
    troubles = {
        "every particle impossible": (np.isneginf(increments), "tab:red"),
        "NaN weights": (np.asarray(result.nan_count) > 0, "tab:orange"),
        "weights collapsed": (np.arange(ess.size) == int(result.collapsed_at), "tab:purple"),
    }
    for label, (steps, colour) in troubles.items():
        if steps.any():
            top.vlines(np.flatnonzero(steps), 0, number, colour, ":", label=label)
            top.legend(loc="lower right")
    return figure


def fan(*draws: ArrayLike, ys: ArrayLike | None = None, times: ArrayLike | None = None) -> Figure:
    """Draws the median and the 50%, 80% and 95% bands of one quantity.

    Args:
        draws: [T_i, M] from a `Prediction`, laid end to end: say `predict`'s, then `forecast`'s.
        ys: [T] observations to draw on top, from the first step on.
        times: of all the steps; by default their numbers.
    """
    parts = [np.asarray(part, float) for part in draws]
    if not parts or any(part.ndim != 2 for part in parts):
        raise ValueError(
            f"`draws` must be arrays [T, M], not of shapes {[part.shape for part in parts]}. "
            "Pick one entry of a prediction's `states` or `observations`."
        )
    ends = np.cumsum([len(part) for part in parts])
    seen = np.zeros(0) if ys is None else np.asarray(as_arrays(ys, "ys"), float)
    needed = max(ends[-1], len(seen))
    steps = np.arange(needed) if times is None else np.asarray(times)
    if len(steps) < needed:
        raise ValueError(f"`times` has {len(steps)} entries, but there are {needed} steps to draw.")
    figure, axes = plt.subplots(figsize=(8, 3.5), layout="constrained")
    for number, (part, end) in enumerate(zip(parts, ends, strict=True)):
        own, colour = steps[end - len(part) : end], f"C{number}"
        for share in (0.95, 0.8, 0.5):
            low, high = np.quantile(part, [(1 - share) / 2, (1 + share) / 2], axis=1)
            axes.fill_between(own, low, high, color=colour, alpha=0.2, linewidth=0)
        axes.plot(own, np.median(part, axis=1), color=colour, linewidth=1)
    axes.plot(steps[: len(seen)], seen, "k.", markersize=4)
    axes.set(xlabel="step" if times is None else "time", title="Median, and 50%, 80% and 95% bands")
    return figure
