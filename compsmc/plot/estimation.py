"""Figures of searches, chains and profiles."""

import math
from typing import TYPE_CHECKING

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

if TYPE_CHECKING:
    from compsmc.estimate import Draws, Fit, Profile

_MOST_PANELS = 24


def traces(found: "Fit | Draws") -> Figure:
    """Draws each search of a fit, or each chain of a posterior, in its first 24 parameters.

    Searches that end apart, or chains that do not overlap, have not converged.
    """
    from compsmc.estimate import Draws, Fit

    if not isinstance(found, Fit | Draws):
        raise TypeError(f"`traces` draws a Fit or Draws, not {type(found).__name__}.")
    values = found.trace if isinstance(found, Fit) else found.values
    panels = dict(zip(found.names[:_MOST_PANELS], values.T, strict=False))
    if isinstance(found, Fit):
        heights = found.trace_log_likelihoods.T
        panels = {"log-likelihood": np.where(np.isfinite(heights), heights, np.nan)} | panels
    columns = 2 if len(panels) == 4 else min(len(panels), 3 if len(panels) < 10 else 5)
    rows = math.ceil(len(panels) / columns)
    figure = plt.figure(figsize=(3 * columns, 2 * rows + 0.6), layout="constrained")
    for place, (name, lines) in enumerate(panels.items(), start=1):
        axes = figure.add_subplot(rows, columns, place, title=name)
        axes.plot(lines, linewidth=0.8, alpha=0.8)
    if isinstance(found, Fit) and np.isfinite(heights).any():
        # The first steps lie so far below that they would flatten the rest.
        low, high = np.nanquantile(panels["log-likelihood"], [0.15, 1])
        figure.axes[0].set_ylim(low - (high - low) - 1, high + 1)
    figure.supxlabel("iteration" if isinstance(found, Fit) else "draw", fontsize="medium")
    figure.suptitle("Converged" if found.converged else "Not converged", fontsize="medium")
    return figure


def profile(found: "Profile") -> Figure:
    """Draws a profile's points, its smooth curve, its cutoff and its interval."""
    figure, axes = plt.subplots(figsize=(5.5, 3.5), layout="constrained")
    axes.plot(found.values, found.log_likelihoods, "o", markersize=4, color="0.3")
    axes.plot(found.grid, found.smoothed)
    axes.axhline(found.smoothed.max() - found.cutoff, color="0.5", linestyle=":")
    ends = np.where(np.isnan(found.interval), found.grid[[0, -1]], found.interval)
    axes.axvspan(*np.clip(ends, *found.values[[0, -1]]), alpha=0.15, linewidth=0)
    axes.set(xlabel=found.name, ylabel="log-likelihood", title=str(found))
    axes.ticklabel_format(useOffset=False)
    return figure
