"""The motor task: three skills in a row, each a fixed sequence of translations in the plane."""

import numpy as np

from compsmc.data.rules import DURATIONS, Labelled, unroll

NOISE = 0.01


def _skills(
    headings: np.ndarray, turns: np.ndarray, speeds: np.ndarray, gains: np.ndarray
) -> np.ndarray:
    """Each step turns by `turns` [N] and lengthens by the factor `gains` [N]."""
    ages = np.arange(DURATIONS.max())[:, None]
    steps = speeds * gains**ages * np.exp(1j * (headings + turns * ages))
    return np.where((ages < DURATIONS).T[..., None], np.stack([steps.real, steps.imag]).T, np.nan)


def standard_skills() -> np.ndarray:
    """Returns [6, 5, 2]: each skill's translations, NaN past its end. The paper gives no values."""
    return _skills(
        headings=np.radians([0, 180, 60, 240, 120, 300]),
        turns=np.radians([40, -40, -30, 30, 25, -25]),
        speeds=np.array([0.7, 1.3, 1.3, 0.6, 0.5, 1.3]),
        gains=np.array([1.35, 0.75, 0.8, 1.3, 1.25, 0.8]),
    )


def random_skills(rng: np.random.Generator) -> np.ndarray:
    """Returns [6, 5, 2] skills drawn independently, so that some may be much alike."""
    number = len(DURATIONS)
    return _skills(
        headings=rng.uniform(0, 2 * np.pi, number),
        turns=rng.uniform(0.2, 0.8, number) * rng.choice([-1, 1], number),
        speeds=rng.uniform(0.5, 1.3, number),
        gains=rng.uniform(1.1, 1.35, number) ** rng.choice([-1, 1], number),
    )


def episodes(
    rng: np.random.Generator, tasks: np.ndarray, skills: np.ndarray, noise: float = NOISE
) -> Labelled:
    """Returns the noisy translations of each of `tasks` [B, segments], for `skills` [N, A, D]."""
    paths, ages = unroll(tasks, (~np.isnan(skills[..., 0])).sum(axis=1))
    ys = skills[paths, ages] + noise * rng.standard_normal((*paths.shape, skills.shape[-1]))
    ys[paths < 0] = np.nan
    return Labelled(ys, None, paths, (paths >= 0).sum(axis=1))
