"""Posteriors in one call: warm several chains up, then draw until they agree."""

import dataclasses
from collections.abc import Callable, Mapping, Sequence
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.typing import ArrayLike
from scipy import special, stats

from compsmc import filter as smc
from compsmc.estimate.chains import BLOCK, Block, Chains, Sampler, Target
from compsmc.estimate.gibbs import ParticleGibbs
from compsmc.estimate.likelihood import Likelihood
from compsmc.estimate.marginal import MarginalMetropolis
from compsmc.estimate.parameters import PyTree, leaf_name
from compsmc.estimate.problem import pose
from compsmc.estimate.reporting import table
from compsmc.estimate.searches import check_count

_SAMPLERS: dict[str, Sampler] = {"pmmh": MarginalMetropolis(), "gibbs": ParticleGibbs()}
_GOOD_R_HAT, _GOOD_DRAWS = 1.01, 400
# While the filters have taken few particle-steps in all, drawing goes on well inside those limits.
_WANTED_R_HAT, _WANTED_SHARE, _LITTLE_WORK = 1.005, 0.3, 2e9


@dataclasses.dataclass(frozen=True, repr=False)
class Draws:
    """What `posterior` drew. `print(draws)` gives a table.

    Attributes:
        params: like the start, with [chains, draws] in front.
        converged: whether every R-hat is under 1.01, with 400 effective draws or more.
        message: why, or why not.
        names: [P] of the free parameters.
        values: [chains, draws, P] their draws.
        r_hat: [P] rank-normalised, from split chains (Vehtari et al. 2021).
        effective_draws: [P] the bulk effective sample size.
        acceptance: [chains, draws] the chance of acceptance at each draw.
        thinning: the steps from one draw to the next.
        num_particles: in each filter.
    """

    params: PyTree
    converged: bool
    message: str
    names: tuple[str, ...]
    values: np.ndarray
    r_hat: np.ndarray
    effective_draws: np.ndarray
    acceptance: np.ndarray
    thinning: int
    num_particles: int

    def to_arviz(self) -> Any:
        """Returns ArviZ's record of the draws, with a variable for each leaf that was free."""
        try:
            import arviz
        except ImportError as error:
            raise ImportError("`to_arviz` needs ArviZ: pip install 'compsmc[arviz]'.") from error
        leaves = {leaf_name(path): x for path, x in jax.tree.leaves_with_path(self.params)}
        groups: Any = {
            "posterior": {
                name: np.asarray(leaf)
                for name, leaf in leaves.items()
                if any(free == name or free.startswith(f"{name}[") for free in self.names)
            },
            "sample_stats": {"acceptance_rate": self.acceptance},
        }
        return arviz.from_dict(**groups) if arviz.__version__ < "1" else arviz.from_dict(groups)

    def __repr__(self) -> str:
        flat = self.values.reshape(-1, len(self.names))
        low, high = np.quantile(flat, [0.025, 0.975], axis=0)
        columns = {"mean": flat.mean(axis=0), "sd": flat.std(axis=0), "95% from": low, "to": high}
        columns |= {"R-hat": self.r_hat, "effective": self.effective_draws.round()}
        return f"{self.message}\n{table(self.names, columns)}"


@jax.jit
def _r_hat_and_size(scores: Array, folded: Array) -> tuple[Array, Array]:
    from blackjax import diagnostics

    r_hat = jnp.maximum(*map(diagnostics.potential_scale_reduction, (scores, folded)))
    return r_hat.reshape(-1), diagnostics.effective_sample_size(scores).reshape(-1)


def _diagnose(vectors: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Returns [P] R-hat and [P] the effective sample size of `vectors` [C, N, P]."""
    half = vectors.shape[1] // 2
    split = np.concatenate([vectors[:, :half], vectors[:, -half:]])

    def normal_scores(values: np.ndarray) -> np.ndarray:
        ranks = stats.rankdata(values.reshape(-1, values.shape[-1]), axis=0)
        return special.ndtri((ranks - 3 / 8) / (len(ranks) + 1 / 4)).reshape(values.shape)

    folded = np.abs(split - np.median(split, axis=(0, 1)))
    r_hat, size = jax.device_get(_r_hat_and_size(normal_scores(split), normal_scores(folded)))
    return np.where(np.isnan(r_hat), np.inf, r_hat), np.nan_to_num(size)  # chains that never moved


def _sample(
    key: Array, target: Target, chains: Chains, num_draws: int, max_thinning: int
) -> tuple[Block, int, np.ndarray, np.ndarray]:
    """Draws `num_draws` steps at a time until the chains agree.

    Returns them, the thinning, and what `_diagnose` says.
    """
    blocks: list[Block] = []
    for thinning in range(1, max_thinning + 1):
        while len(blocks) * BLOCK < thinning * num_draws:
            chains, block = chains.advance(jax.random.fold_in(key, len(blocks)), target)
            blocks.append(block)
        kept = np.arange(num_draws) * thinning
        found = Block(*(np.concatenate(x, axis=1)[:, kept] for x in zip(*blocks, strict=True)))
        r_hat, size = _diagnose(
            np.asarray(target.problem.space.straighten(jnp.asarray(found.vectors)))
        )
        draws, steps = found.acceptance.size, int(target.problem.live.sum())
        if r_hat.max() < _WANTED_R_HAT and size.min() > _WANTED_SHARE * draws:
            break
        dear = thinning * draws * steps * chains.num_particles > _LITTLE_WORK
        if dear and not _find_doubt(found, target.problem.space.names, r_hat, size):
            break
        if not np.isfinite(found.log_densities).any():
            break
    return found, thinning, r_hat, size


def _find_doubt(
    found: Block, names: Sequence[str], r_hat: np.ndarray, size: np.ndarray
) -> str | None:
    """Returns why the draws cannot be trusted, if they cannot."""
    if not np.isfinite(found.log_densities).all():
        return (
            "a chain stayed where every particle was impossible, or NaN. Check the start and "
            "`constraints`; `smc.run(...).failed_at` gives the step."
        )
    if (poor := (r_hat >= _GOOD_R_HAT) | (size < _GOOD_DRAWS)).any():
        return (
            f"the chains have not mixed in {', '.join(np.array(names)[poor][:12])}. Start from a "
            "maximum-likelihood fit, raise `max_thinning`, or try the other method."
        )
    return None


def _check_prior(target: Target, first: np.ndarray) -> None:
    if not callable(target.log_prior):
        raise TypeError(f"`log_prior` must be a function of `params`, not {target.log_prior!r}.")
    value = target.log_prior(target.problem.params(first))
    if value is None or np.shape(value):
        raise ValueError(f"`log_prior` must return one number, not {value!r}. Sum its terms.")
    if not np.isfinite(value):
        raise ValueError(f"`log_prior` is {value} at the start. Begin where the prior allows.")


def posterior(
    key: Array,
    model: smc.Model,
    params: PyTree,
    ys: PyTree,
    inputs: PyTree = None,
    *,
    log_prior: Callable[[PyTree], ArrayLike],
    method: str | Sampler = "pmmh",
    constraints: Any = None,
    num_chains: int = 4,
    num_draws: int = 1500,
    max_thinning: int = 40,
    filter_options: Mapping[str, Any] | None = None,
) -> Draws:
    """Draws a model's parameters from their posterior. It adapts, so call it outside `jit`.

    In warm-up, a chain far below the best is moved to it, so a distant mode can be missed.

    Args:
        key: a random key.
        model: the state-space model.
        params: any pytree, around which the chains start.
        ys: [T, ...] as for `smc.run`, or a `Panel`.
        inputs: [T, ...] as for `smc.run`.
        log_prior: `params -> []`, a log-density of the parameters as the model sees them. The
            Jacobian of `constraints` is added for you; a simplex's density is that of all
            its shares but one.
        method: "pmmh", "gibbs", or a `MarginalMetropolis` or `ParticleGibbs` with other settings.
        constraints: as for `maximum_likelihood`.
        num_chains: which the devices share out.
        num_draws: from each chain.
        max_thinning: the chains go on, and are thinned to `num_draws`, until they have converged
            or this limit is reached. Cheap ones go on to an R-hat of 1.005, and until the draws are
            worth 30% of as many independent ones.
        filter_options: as for `maximum_likelihood`; the conditional filter of "gibbs" has none.
    """
    sampler: Any = _SAMPLERS.get(method) if isinstance(method, str) else method
    if isinstance(sampler, type) or not hasattr(sampler, "warm_up"):
        raise ValueError(
            "`method` must be 'pmmh', 'gibbs', a MarginalMetropolis() or a ParticleGibbs(), "
            f"not {method!r}."
        )
    check_count("num_chains", num_chains)
    check_count("num_draws", num_draws, least=8)
    check_count("max_thinning", max_thinning)
    problem = pose(model, params, ys, inputs, constraints, filter_options)
    target, first = Target(problem, log_prior), problem.space.unconstrain(problem.base)
    _check_prior(target, first)
    start_key, warm_key, key = jax.random.split(key, 3)
    starts, scales = Likelihood(start_key, problem, 256).scatter_starts(first, num_chains)
    chains = sampler.warm_up(warm_key, target, starts, scales)
    found, thinning, r_hat, size = _sample(key, target, chains, num_draws, max_thinning)
    doubt = _find_doubt(found, problem.space.names, r_hat, size)
    return Draws(
        params=problem.params(found.vectors),
        converged=doubt is None,
        message=f"Not converged: {doubt}" if doubt else "Converged.",
        names=problem.space.names,
        values=np.asarray(problem.space.constrain(found.vectors)),
        r_hat=r_hat,
        effective_draws=size,
        acceptance=found.acceptance,
        thinning=thinning,
        num_particles=chains.num_particles,
    )
