"""Goes on from a checkpoint folder of version 1, with the weights that it had reached."""

import dataclasses
from pathlib import Path
from typing import Any

import jax
import numpy as np

from compsmc.data.episodes import Episodes
from compsmc.modular.fitted import FittedModel
from compsmc.modular.fitting.cloning import NEVER, stack_skills
from compsmc.modular.fitting.plan import Beginning
from compsmc.modular.fitting.preparation import Data
from compsmc.modular.model.cells import Elman, FeedForward
from compsmc.modular.model.config import outputs_of
from compsmc.modular.model.emissions.gaussian import Gaussian
from compsmc.modular.model.emissions.student_t import StudentT
from compsmc.modular.model.gates import Ending
from compsmc.modular.model.outputs.kalman import make_matrices
from compsmc.modular.model.records import Params, PyTree
from compsmc.modular.posterior.decoders.merging import Merging
from compsmc.modular.starts import FromEffects
from compsmc.training.checkpoints import Checkpoints
from compsmc.training.devices import leaders_arrays


def restore_defaults(settings: dict[str, Any], data: Data) -> dict[str, Any]:
    """Returns `settings` with the defaults that version 1 filled in before it took their digest."""
    if settings["grown"]:
        steps = settings["num_steps"] or 3000
        return {"grown": settings["grown"], "seed": settings["seed"], "num_steps": steps}
    usual: dict[str, Any] = {"segment_length": 10.0, "num_steps": 3000}
    usual["num_modules"] = int(data.known.max()) + 1 if data.known.min() >= 0 else None
    given = {name: x for name, x in settings.items() if x not in (None, Gaussian())}
    if given.pop("demonstrations"):
        usual |= {"start": FromEffects(), "module_cell": FeedForward(), "emission": StudentT()}
        usual |= {"noise": "module_diagonal", "tempering": 1.0, "gate": Ending()}
    return usual | given


def _read_latest(folder: Path, phases: tuple[str, ...], like: PyTree) -> PyTree:
    """Returns what the last of the `phases` that began had trained; or `like`."""
    leaves, structure = jax.tree.flatten(like)
    for phase in (x for x in phases if (folder / x).is_dir()):
        if stored := Checkpoints(folder / phase, "").read_leaves()[1:]:
            leaves = [x.reshape(leaf.shape) for x, leaf in zip(stored, leaves, strict=False)]
    return leaders_arrays(jax.tree.unflatten(structure, leaves))


def _add_change(folder: Path, model: FittedModel, features: np.ndarray, frozen: int) -> Params:
    """Recordings trained a change from the AR-HMM: a shared part and each module's own.

    It was in units of the modules' noise, and of the whitened `features` [P, P].
    """
    config, params = model.config, model.params
    own = {name: params["modules"][name] for name in ("cell", "readout", "direct")}
    own["noise"] = {name: x for name, x in params["noise"].items() if name != "before"}
    like = {"gate": params["gate"], "own": own, "shared": jax.tree.map(lambda x: x[0], own)}
    change = _read_latest(folder, ("filter",), jax.tree.map(np.zeros_like, like))
    total = jax.tree.map(np.add, change["own"], change["shared"])
    for leaf in jax.tree.leaves(total):
        leaf[:frozen] = 0
    size = outputs_of(config).size
    whitening = units = np.eye(size)
    if linear := outputs_of(config).dynamics(params):
        noise = np.asarray(make_matrices(linear.noise))[:, :size, :size]
        whitening = np.linalg.inv(axes := np.linalg.cholesky(noise.mean(axis=0)).T)
        units = np.linalg.cholesky(whitening.T @ noise @ whitening).mT @ axes
    if isinstance(config.module_cell, Elman) and config.feedback:
        total["cell"]["input"][:, -size:] = whitening @ total["cell"]["input"][:, -size:]
    total["readout"] = {"kernel": total["readout"]["kernel"] @ units, "bias": 0}
    direct = np.concatenate([total["direct"]["kernel"], total["direct"]["bias"][:, None]], axis=1)
    direct = features @ direct @ units
    total["direct"] = {"kernel": direct[:, :-1], "bias": direct[:, -1]}
    if "lower" in total["noise"]:
        widening = np.exp(total["noise"]["log_scale"])[..., None]
        old, new = (np.eye(size) + np.tril(x["noise"]["lower"], -1) for x in (params, total))
        total["noise"]["lower"] = np.tril(old @ (widening * new) / widening - old, -1)
    gate, moved = jax.tree.map(
        lambda *x: np.float32(sum(x)), (params["gate"], own), (change["gate"], total)
    )
    noise = params["noise"] | moved.pop("noise")
    return {"gate": gate, "noise": noise, "modules": params["modules"] | moved}


def resume_version_1(
    folder: Path, model: FittedModel, found: dict[str, Any], data: Data
) -> Beginning:
    """Returns the `model` of `folder` as last trained, with the labels in the arrays `found`."""
    config, params = model.config, jax.tree.map(np.array, model.params)
    frozen, labels = data.blank.config.num_modules if data.blank.params else 0, data.known
    regressed, certain, replay = "window" in found, True, None
    if "path" in found:
        labels, rows = found["path"], slice(frozen, found["path"].max() + 1)
        like = jax.tree.map(lambda x: x[rows], stack_skills(params))
        skills = _read_latest(folder, ("skills1", "skills2", "skills3"), like)
        jax.tree.map(lambda whole, some: np.copyto(whole[rows], some), stack_skills(params), skills)
        params["gate"]["next"][rows.stop :] = NEVER
    elif not regressed:
        params = _read_latest(folder, ("start", "filter"), params)
    elif config.own_cells or frozen:
        params = _add_change(folder, model, found["features"], frozen)
    if regressed:
        certain = "known" in found and not frozen
        given = config, params, data.episodes, model.tempering
        labels = found["known"] if certain else Merging().find_path(*given)
    if part := next((x for x in ("labelled", "replay") if f"{x}/ys" in found), None):
        arrays = "ys", "inputs", "known", "lengths"
        ys, inputs, known, lengths = (found[f"{part}/{x}"] for x in arrays)
        real = np.arange(known.shape[1]) < lengths[:, None]
        replay = Episodes(ys[real], inputs[real], np.int32(lengths.cumsum() - lengths), lengths)
        labels = np.append(labels, known[real])
    names = "config", "tempering", "choices", "baselines", "segment_length"
    kept = {x: getattr(model, x) for x in names}
    model = dataclasses.replace(data.blank, params=params, **kept)
    return Beginning(model, labels.astype(np.int32), certain, regressed, replay)
