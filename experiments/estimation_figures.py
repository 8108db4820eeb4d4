"""The estimation experiment's figure."""

import numpy as np
from matplotlib.figure import Figure

from .harness import Record


def draw(metrics: Record, data: Record) -> dict[str, Figure]:
    """Standard errors and posteriors against the exact ones, and where IF2 ended."""
    figure = Figure(figsize=(9, 6), layout="constrained")
    (errors, surface), margins = figure.subplots(2, 2)
    found, exact = (
        np.array([x[name] for x in metrics["series"]]) for name in ("errors", "exact_errors")
    )
    for place, row in enumerate(metrics["coverage"]):
        label = (
            f"{row['parameter']}: covers {row['coverage']:.3f}, exact {row['exact_coverage']:.3f}"
        )
        errors.loglog(exact[:, place], found[:, place], ".", markersize=3, label=label)
    errors.axline((1, 1), (2, 2), color="0.6", linewidth=0.7)
    errors.set(xlabel="exact standard error", ylabel="estimated (99 is unbounded)")
    errors.set_title("AR(1) plus noise")
    errors.legend()

    betas, gammas = data["epidemic"]["axes"]
    heights = np.reshape(data["epidemic"]["heights"], (len(betas), len(gammas)))
    lines = surface.contour(
        betas, gammas, heights.T, [-10, -5, -2, -0.5], colors="0.5", linewidths=0.7
    )
    surface.clabel(lines, fontsize=7)
    surface.plot(*([row[name] for row in metrics["epidemic"]] for name in ("beta", "gamma")), "x")
    surface.set(xlabel="beta", ylabel="gamma", title="Epidemic: nats, and the ends of IF2")

    for place, (axes, name) in enumerate(zip(margins, ("log r", "log q"), strict=True)):
        for method, own in data["posterior"].items():
            axes.hist(own["draws"][place], 40, density=True, histtype="step", label=method)
        grid, masses = np.array(own["grids"][place]), np.array(own["masses"][place])
        shown = masses > masses.max() / 1000
        axes.plot(grid[shown], masses[shown] / (grid[1] - grid[0]), "k", lw=1, label="quadrature")
        axes.set(xlabel=name, ylabel="density", title="Nile's posterior")
        axes.legend()
    return {"estimation": figure}
