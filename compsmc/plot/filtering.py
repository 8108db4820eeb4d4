"""Figures of a particle filter's run."""

import matplotlib.pyplot as plt
import numpy as np
from matplotlib.figure import Figure

from compsmc.filter import Result


def diagnostics(result: Result) -> Figure:
    """Draws one run's ESS and likelihood increments, and marks its failures and NaN weights.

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
    }
    for label, (steps, colour) in troubles.items():
        if steps.any():
            top.vlines(np.flatnonzero(steps), 0, number, colour, ":", label=label)
            top.legend(loc="lower right")
    return figure
