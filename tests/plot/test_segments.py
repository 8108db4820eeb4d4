import itertools

import matplotlib
import numpy as np
import pytest
from matplotlib.backends.backend_agg import FigureCanvasAgg

from compsmc.plot import segments


@pytest.mark.parametrize("number", [3, 8, 25])
def test_no_label_covers_another(number):
    rng = np.random.default_rng(0)
    counts = rng.integers(0, 3000, (number, number)) * (
        rng.random((number, number)) < 0.3
    ) + np.eye(number, dtype=int)
    path = rng.integers(number, size=70).repeat(rng.integers(5, 30, 70))
    with matplotlib.rc_context({"font.size": 8}):
        for figure in (
            segments.grammar(
                counts * (1 - np.eye(number, dtype=int)), rng.dirichlet(np.ones(number))
            ),
            segments.confusion(counts, [f"label {k}" for k in range(number)]),
            segments.traces(np.arange(len(path)), 1.0 * path[:, None], path, ["a"], number),
        ):
            FigureCanvasAgg(figure).draw()
            for axes in figure.axes:
                for texts in (axes.texts, axes.get_xticklabels(), axes.get_yticklabels()):
                    boxes = [text.get_window_extent() for text in texts]
                    assert not any(a.overlaps(b) for a, b in itertools.combinations(boxes, 2))
            assert figure.axes[0].texts
