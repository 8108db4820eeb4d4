"""Figures of a grammar, and of a choice of the number of modules."""

import numpy as np
import pandas as pd
from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator

from compsmc.modular.analysis.grammar import Grammar
from compsmc.modular.analysis.selection import Selection

_ACROSS, _MOST_PANELS = 6, 36


def memory(found: Grammar) -> Figure:
    """Draws the held-out likelihood against the length of memory."""
    figure = Figure(figsize=(4, 2.4), layout="constrained")
    axes, table = figure.subplots(), found.memory
    axes.errorbar(table.memory, table.log_likelihood, 2 * table.standard_error, fmt="o-", ms=3)
    axes.axvline(found.reach, color="grey", linestyle=":")
    axes.set(xlabel="pieces remembered", ylabel="held-out nats a piece")
    return figure


def shares(table: pd.DataFrame, rate: float | None = None) -> Figure:
    """Draws `Grammar.durations` or `Grammar.repeats`, for the first 36 names whose runs vary.

    Given the `rate`, in frames a second, durations are in seconds.
    """
    unit, parts = table.columns[1], list(table.groupby("name"))
    parts.sort(key=lambda part: str(part[0]).isdecimal() and int(part[0]))
    rate = rate if unit == "steps" else None
    parts = ([x for x in parts if x[1][["observed", "generated"]].max().min() < 0.99] or parts)[
        :_MOST_PANELS
    ]
    down, across = -(-len(parts) // _ACROSS), min(len(parts), _ACROSS)
    figure = Figure(figsize=(1.7 * across + 0.6, 1.3 * down + 0.5), layout="constrained")
    for place, (name, own) in enumerate(parts):
        axes = figure.add_subplot(down, across, place + 1)
        longest = (
            own[unit][own.observed.cumsum() < 0.99].to_numpy().max(initial=own[unit].min()) + 2
        )
        edges = np.arange(0.5, longest + (width := -(-longest // 24)), width)
        bars = {"x": own[unit].clip(upper=longest) / (rate or 1), "bins": edges / (rate or 1)}
        axes.hist(**bars, weights=own.observed, color="silver", label="observed")
        axes.hist(**bars, weights=own.generated, histtype="step", color="C0", label="generated")
        axes.set_title(str(name)[:20], parse_math=False)
        axes.set_xlabel("seconds" if rate else {"steps": "frames"}.get(unit, unit))
        axes.xaxis.set_major_locator(MaxNLocator(4, integer=not rate))
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside upper right", ncols=2, frameon=False
    )
    return figure


def selection(found: Selection) -> Figure:
    """Draws the held-out likelihood, and each module's agreement, by the number of modules."""
    figure = Figure(figsize=(8, 2.8), layout="constrained")
    (left, right), table, modules = figure.subplots(1, 2), found.table, found.modules
    left.errorbar(table.modules, table.log_likelihood, table.standard_error, fmt="o-", ms=4)
    left.axvline(found.best, color="grey", linestyle=":")
    left.set(xlabel="modules", ylabel="held-out nats a frame", xticks=table.modules)
    right.scatter(modules.modules, modules.agreement, 10 + 300 * modules.usage, alpha=0.5)
    right.set(
        xlabel="modules", ylabel="agreement between fits", xticks=table.modules, ylim=(0, 1.08)
    )
    right.set_title("A disc for each module, by its usage", size="medium")
    return figure
