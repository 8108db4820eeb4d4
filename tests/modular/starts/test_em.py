"""The forms of EM that exist for speed give what the plain ones do."""

import jax
import numpy as np
import pytest

from compsmc.modular.em import chains
from compsmc.modular.em.forward_backward import by_doubling
from compsmc.modular.em.frames import Frames
from compsmc.modular.em.least_squares import LeastSquares
from compsmc.modular.model.emissions.gaussian import Gaussian
from tests.modular.chains import TRANSITIONS, forward_backward, random_chain, simulate


@pytest.mark.parametrize("lengths", [[1], [64], [300, 1, 700]])
def test_the_parallel_scan_equals_forward_backward_on_each_episode(lengths):
    rng = np.random.default_rng(0)
    episodes = [rng.normal(0, 8, (length, 3)) for length in lengths]
    first = np.concatenate([np.arange(length) == 0 for length in lengths])
    moves, initial = np.float32(TRANSITIONS[:-1]), np.float32(TRANSITIONS[-1])
    found = jax.jit(by_doubling)(moves, initial, first, np.float32(np.vstack(episodes)))
    totals, filtered, smoothed, _ = zip(*map(forward_backward, episodes), strict=True)
    assert found.log_likelihood == pytest.approx(sum(totals), rel=1e-5)
    np.testing.assert_allclose(found.filtered, np.vstack(filtered), atol=1e-4)
    np.testing.assert_allclose(found.posterior, np.vstack(smoothed), atol=1e-4)
    arrivals = (found.filtered[:-1] @ moves) * found.ahead[1:]
    np.testing.assert_allclose(arrivals, np.vstack(smoothed)[1:] * ~first[1:, None], atol=1e-4)


@pytest.mark.slow
@pytest.mark.parametrize(("parallel", "places"), [(True, 3), (False, 5), (True, 5)])
def test_spare_places_and_the_accelerators_form_change_no_result(monkeypatch, parallel, places):
    ys, path = simulate(random_chain(), 400)
    steps = np.arange(400)
    frames = Frames(
        np.float32(ys), np.zeros((400, 0)), steps % 250 == 0, steps // 250, 0 * steps - 1
    )
    family = chains.Chains(frames, LeastSquares(Gaussian(), 1, True), 10)
    monkeypatch.setattr(chains, "on_accelerator", lambda: False)
    plain = family.run(np.eye(3)[path])
    monkeypatch.setattr(chains, "on_accelerator", lambda: parallel)
    family.places = places
    found = family.run(np.eye(3)[path])
    for one, other in zip(*map(jax.tree.leaves, (found, plain)), strict=True):
        np.testing.assert_allclose(one, other, rtol=1e-3, atol=1e-3)
