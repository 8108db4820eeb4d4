"""Says which concept a drawing shows."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from compsmc.data.arguments import one_of
from compsmc.recomp.drawing import draw
from compsmc.recomp.ink import similarities
from compsmc.recomp.learning import descend_all, guesses
from compsmc.recomp.model import Model, codes, places
from compsmc.recomp.targets import Targets, gather

_RATE = 0.01
_RIDGE = 0.2


def _starts(model: Model, names: np.ndarray, shown: Targets) -> np.ndarray:
    """Returns [B, C] the inputs to descend from: zero, as in the paper, or else a linear guess.

    From zero, descent crawls between characters that are much alike.
    """
    if model.encoder is None:
        return np.zeros((len(shown.lengths), len(names)))
    known = guesses(model.encoder, gather(draw(model, names)).over(model.scale)).astype(float)
    gram = known.T @ known
    gram += _RIDGE * np.trace(gram) / len(known) * np.eye(len(gram))
    weights = np.linalg.solve(gram, known.T)
    mixed, pure = guesses(model.encoder, shown) @ weights, known @ weights
    # If an input is a one-hot plus normal noise, this is the likeliest one-hot, and the mean input.
    best = (mixed - np.diag(pure) / 2).argmax(axis=1)
    mixed[np.arange(len(best)), best] += 1
    return mixed - pure[best]


def classify(
    model: Model,
    drawings: Any,
    among: str | Iterable[str] | None = None,
    *,
    method: str | None = None,
    num_steps: int = 1000,
    progress: bool = False,
) -> np.ndarray:
    """Returns [B] the name of the concept that each drawing shows.

    "gradient" suits mixtures of the concepts, such as variants. The improved model starts it from a
    ridge regression in its encoder's space. "prior" suits other people's writing. It whitens the
    ink maps by how drawings of one training character vary, and takes the largest cosine. The maps
    do nearly all the work, and the whitening adds little.

    Args:
        model: from `fit`, `learn` or `compsmc.load`.
        drawings: `Drawings`, or B arrays of steps: [T, 2] or [T, 3].
        among: the concepts to choose from, or None for all.
        method: "gradient" is the paper's: descend on the input until the generator draws
            the drawing, and take the largest entry. "prior" draws each concept, and takes the one
            whose ink is nearest, given how writers vary. It needs the improved model, and is its
            default.
        num_steps: steps of Adam under "gradient". The paper takes 10,000.
        progress: whether to show a progress bar, under "gradient".
    """
    one_of("method", method, ("gradient", "prior", None))
    chosen = places(model, among)
    names = np.array(model.names)[chosen]
    by_gradient = method == "gradient" or (method is None and model.prior is None)
    shown = gather(drawings, gaps_allowed=by_gradient).over(model.scale)
    if by_gradient:
        scores = descend_all(
            *(model, _starts(model, names, shown), shown),
            basis=codes(model)[chosen],
            num_steps=num_steps,
            rate=_RATE,
            label="classify" if progress else None,
        )
    elif model.prior is None:
        raise ValueError("method='prior' needs the improved model: `fit(..., improved=True)`.")
    else:
        scores = similarities(model.prior, shown, gather(draw(model, names)).over(model.scale))
    return names[scores.argmax(axis=1)]
