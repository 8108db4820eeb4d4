"""An n-gram model with interpolated Kneser-Ney smoothing (Chen and Goodman 1999)."""

import collections
import functools
import itertools
import math
from collections.abc import Callable, Sequence

Text = Sequence[int]
_START = -1


def kneser_ney(
    texts: Sequence[Text], size: int, order: int, discount: float = 0.75
) -> Callable[[tuple[int, ...], int], float]:
    """Returns p(symbol | the `order` - 1 before it), among `size` symbols. -1 pads a start."""
    counts = collections.Counter(gram for text in texts for gram in _grams(text, order))
    after: dict[tuple[int, ...], dict[int, int]] = collections.defaultdict(dict)
    for _ in range(order):
        for gram, count in counts.items():
            after[gram[:-1]][gram[-1]] = count
        # A shorter string counts once for each symbol that has come before it.
        counts = collections.Counter(gram[1:] for gram in counts)

    @functools.cache
    def probability(context: tuple[int, ...], symbol: int) -> float:
        shorter = probability(context[1:], symbol) if context else 1 / size
        if not (seen := after.get(context)):
            return shorter
        return (max(seen.get(symbol, 0) - discount, 0) + discount * len(seen) * shorter) / sum(
            seen.values()
        )

    return probability


def _grams(text: Text, order: int) -> list[tuple[int, ...]]:
    padded = (_START,) * (order - 1) + tuple(text)
    return [padded[place : place + order] for place in range(len(text))]


def nats(
    training: Sequence[Text], test: Sequence[Text], size: int, order: int, discount: float = 0.75
) -> float:
    """Returns the negative log-likelihood a symbol of `test`."""
    model, grams = (
        kneser_ney(training, size, order, discount),
        [x for text in test for x in _grams(text, order)],
    )
    return -sum(math.log(model(gram[:-1], gram[-1])) for gram in grams) / len(grams)


def tuned(training: Sequence[Text], size: int) -> tuple[int, float]:
    """Returns the order and the discount that best predict every fifth text from the others."""
    kept = [text for place, text in enumerate(training) if place % 5]
    settings = itertools.product((4, 5, 6, 8, 10), (0.75, 0.9, 0.98))
    return min(settings, key=lambda x: nats(kept, training[::5], size, *x))
