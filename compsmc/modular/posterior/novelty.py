"""What is new to a model: an episode's rank among familiar ones."""

import math
from typing import NamedTuple

import numpy as np

from compsmc.data.episodes import Episodes, cut
from compsmc.modular.model.config import Config

NOVEL = 0.95
_PEERS = 200
_SHORTEST_STILL = 3  # 2**3 frames


class Yardstick(NamedTuple):
    """How a kind of model is decoded by default, and compared with familiar episodes.

    Attributes:
        method, particles: the filter; None is one particle for each module.
        skipped: how many first steps count for nothing.
        shares: of the familiar episodes' steps, or of their cells if `by_cell`, that are shown.
        parts: those episodes are also scored up to a half, a quarter, and so on.
        nearest: of the reference, at most one in so many are an episode's peers.
        warns: whether `infer` always warns of a novel episode.
    """

    method: str
    particles: int | None
    skipped: int
    shares: tuple[float, ...]
    by_cell: bool
    parts: tuple[int, ...]
    nearest: int
    warns: bool

    def summarise_fit(self, increments: np.ndarray, y: np.ndarray) -> np.ndarray:
        """Returns [3]: the log of the steps, the log of the share observed, and the nats a cell."""
        cells = np.sum(~np.isnan(y[self.skipped :]))
        nats = increments[self.skipped :].sum(dtype=float) / cells if cells else np.nan
        return np.array([math.log(len(y)), math.log(max(cells, 1) / y.size), nats])

    def novelty(self, reference: np.ndarray | None, increments: np.ndarray, y: np.ndarray) -> float:
        """Ranks `y` [T, D], with its `increments` [T], among its peers in `reference` [R, 3]."""
        standing = self.summarise_fit(increments, y)
        if reference is None or np.isnan(standing[2]):
            return math.nan
        gaps = np.abs(reference[:, :2] - standing[:2])
        # Short or sparse episodes score lower. Lengths count less, so dense ones have dense peers.
        distances = gaps[:, 0] + 4 * gaps[:, 1]
        count = min(_PEERS, max(len(distances) // self.nearest, 1))
        peers = reference[distances <= np.partition(distances, count - 1)[count - 1], 2]
        # Past the worst peer ranks run out, so the last is stretched over all that lies beyond.
        beyond = max(peers.min() - standing[2], 0)
        above = np.sum(peers > standing[2]) + beyond / (beyond + peers.std() + 1e-6)
        return float(above / (len(peers) + 1))


_SHORT_EPISODES = Yardstick("expand", 256, 0, (1.0, 0.5, 0.25), False, (1, 2, 4), 1, False)
# A piece stands for a long recording, in which the costly first frame counts for nothing.
_RECORDINGS = Yardstick("merge", None, 1, (1.0, 0.8, 0.5), True, (1,), 3, True)


def get_yardstick(config: Config) -> Yardstick:
    """Returns the yardstick of a model."""
    return _RECORDINGS if config.module_noise else _SHORT_EPISODES


def _rate_changes(ys: np.ndarray, edges: np.ndarray) -> np.ndarray:
    """Returns [B] the log of a column's usual change a frame, in the B stretches between `edges`.

    `edges` [B, 2] are rows of `ys` [S, D]. A stretch without two observed frames in a row has NaN.
    """
    logs, seen = np.zeros((2, len(edges)))
    for column in ys.T:  # one at a time, since the running sums take several times its memory
        changes = np.abs(np.diff(column, prepend=np.nan))
        both = np.cumsum([np.nan_to_num(changes), ~np.isnan(changes)], axis=1)
        sums, counts = both[:, edges[:, 1] - 1] - both[:, edges[:, 0]]
        logs, seen = logs + np.log(sums / counts.clip(1) + 1e-4) * (counts > 0), seen + (counts > 0)
    return logs / np.where(seen, seen, np.nan)


def find_stillest(episodes: Episodes) -> np.ndarray:
    """Returns [K] the least `_rate_changes` among pieces of up to 2**k frames."""
    pieces, most = [], max(int(episodes.lengths.max()).bit_length(), _SHORTEST_STILL)
    for power in range(_SHORTEST_STILL, most + 1):
        _, _, starts, lengths = cut(episodes, 2**power)
        edges = np.column_stack([starts, starts + lengths])[2 * lengths >= lengths.max()]
        pieces.append(edges[:: len(edges) // 4096 + 1])
    firsts = np.cumsum([0, *map(len, pieces[:-1])])
    least = np.fmin.reduceat(_rate_changes(episodes.ys, np.vstack(pieces)), firsts)
    return np.nan_to_num(np.append([np.nan] * _SHORTEST_STILL, least), nan=np.log(1e-4))


def rate_stillness(stillest: np.ndarray | None, y: np.ndarray) -> float:
    """Returns 0, unless `y` [T, D] changes less than any familiar piece of like length.

    Such an episode fits too well. At a third of the stillest piece's changes this passes 0.95.
    """
    if stillest is None:
        return 0.0
    pairs = int(np.sum(~np.isnan(np.diff(y, axis=0)).all(axis=1)))
    usual = stillest[min((pairs + 1).bit_length() - 1, len(stillest) - 1)]
    beyond = np.nan_to_num(usual - _rate_changes(y, np.array([[0, len(y)]]))[0]).clip(0)
    return float(1 - np.exp(-((beyond / 0.6) ** 2)))
