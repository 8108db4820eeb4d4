"""A user's program, the same for any number of devices and processes. It writes what it found."""

import os
import re
import signal
import sys
from pathlib import Path

import jax
import numpy as np

import compsmc
from compsmc import recomp
from compsmc.data.episodes import gather
from compsmc.experiments.quick_recipe import MarginalLikelihood, Recipe
from compsmc.modular.fitting.checkpoints import remember_beginning
from compsmc.modular.fitting.options import Options
from compsmc.modular.fitting.plan import Beginning
from compsmc.modular.fitting.preparation import Data
from compsmc.training import loop
from compsmc.training.files import write_json
from compsmc.training.steps import advance, begin, loss_and_gradient
from tests.modular.tiny import CONFIG, KEY, random_model
from tests.training import toy

TOY = toy.Centre(batch_size=9)  # not test_loop.py's, which must be compiled with optimisations


def figures(folder):
    """Seven episodes a batch and five to infer divide among neither 2 devices nor 8."""
    rng, model = np.random.default_rng(0), random_model()
    ys, xs = np.float32(rng.normal(size=(5, 4, 2))), np.float32(rng.normal(size=(5, 4, 1)))
    objective = MarginalLikelihood(CONFIG, Recipe(batch_size=7, num_particles=3), 4, 2)
    step = jax.jit(loss_and_gradient, static_argnums=(0, 5))
    loss, gradient = jax.device_get(step(objective, model.params, KEY, 0, gather(ys, xs), 64))
    compsmc.save(model, folder / "model")
    results = compsmc.infer(compsmc.load(folder / "model"), ys, inputs=xs, method="merge")
    results += compsmc.infer(model, ys, inputs=xs, num_particles=3)
    untrained = recomp.fit(ys, "aaaaa", improved=False, num_steps=0)
    return {
        "loss": float(loss),
        "gradient": np.concatenate([x.ravel() for x in jax.tree.leaves(gradient)]).tolist(),
        "smoothed": [result.smoothed.tolist() for result in results],
        "paths": [result.path.tolist() for result in results],
        "drawn": np.array(recomp.draw(recomp.learn(untrained, ys, "vwxyz", num_steps=2))).tolist(),
    }


def messages():
    """Returns the kind and the number of values of each collective in the compiled step."""
    objective = MarginalLikelihood(CONFIG, Recipe(batch_size=7, num_particles=3), 4, 2)
    data = gather(np.ones((5, 4, 2)), np.ones((5, 4, 1)))
    progress = begin(objective, random_model().params, KEY)
    text = advance.lower(objective, progress, KEY, data, np.int32(1)).compile().as_text()
    kinds = r"all-reduce|all-gather|all-to-all|collective-\w+|reduce-scatter|send|recv"
    return [
        [kind, int(np.prod([int(size) for size in shape.split(",") if size]))]
        for shapes, kind in re.findall(rf" = (.*?) ({kinds})(?:-start)?\(", text)
        for shape in re.findall(r"\[([\d,]*)\]", shapes)
    ]


def train(folder, killed):
    loop._SECONDS_BETWEEN_SAVES, calls = 0, []

    def monitor(params):
        calls.append(params)
        if killed and len(calls) == 5 and jax.process_index() == 1:
            os.kill(os.getpid(), signal.SIGKILL)
        return {}

    found = None, Beginning(random_model(), np.int32([killed]), True, False)
    data = Data(found[1].model, (), (), np.zeros(1))
    begun = remember_beginning(lambda: found, folder / "checkpoints", data, Options(), None)[1]
    assert begun.labels[0] or jax.process_count() == 1, "the first run's search was lost"
    params, log = toy.train(TOY, checkpoint_dir=folder / "checkpoints/toy", monitor=monitor)
    return {"centre": params["centre"].tolist(), "log": log, "entries_made": len(calls)}


if __name__ == "__main__":
    jax.config.update("jax_disable_most_optimizations", True)
    task, out = sys.argv[1], Path(sys.argv[2])
    found = train(out, killed=task == "kill") | figures(out) | {"devices": jax.device_count()}
    write_json(out / "found.json", found | ({"messages": messages()} if task == "look" else {}))
