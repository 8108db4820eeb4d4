"""One small call for each route that `fit` and `grow` took in release 46f3908.

`stored/46f3908` holds what that release left of each: the model, its results, and the checkpoints
of the same call, interrupted half way through training.
"""

import numpy as np

import compsmc

# Whole numbers, so that their digest is the same on every machine.
TIMES = np.arange(240)
PHASE = TIMES // 10 % 2
YS = np.column_stack([TIMES**2 % 7 + 20 * PHASE, TIMES**3 % 11 - 9 * PHASE]).astype(float)
XS = (TIMES**2 % 5).astype(float)[:, None]
GAPPY = np.where(((TIMES % 17 == 3)[:, None] & [True, False]) | (TIMES == 40)[:, None], np.nan, YS)
NOVEL = YS + 90 * (TIMES // 20 % 3 == 1)[:, None] * [1, -1]
FITS = {
    "regressions": {
        "ys": YS.reshape(8, 30, 2),
        "inputs": XS.reshape(8, 30, 1),
        "noise": "diagonal",
    },
    "templates": {"ys": YS.reshape(8, 30, 2), "reset": True, "method": "guided"},
    "full": {"ys": GAPPY.reshape(2, 120, 2), "noise": "module_full", "restarts": 1},
    "anchored": {
        "ys": YS.reshape(2, 120, 2),
        "inputs": XS.reshape(2, 120, 1),
        "anchors": [np.where(TIMES[:120] < 30, np.array(["a", "b"])[PHASE[:120]], ""), None],
        "noise": "module_diagonal",
        "tempering": 0.5,
        "restarts": 1,
    },
}
GROWTHS = {"grown_regressions": "regressions", "grown_full": "full"}


def data(route):
    given = FITS[GROWTHS.get(route, route)]
    ys = NOVEL.reshape(given["ys"].shape) if route in GROWTHS else given["ys"]
    return {"ys": ys, "inputs": given.get("inputs")}


def run(route, stored, checkpoints):
    options = {"num_steps": 24, "checkpoint_dir": checkpoints, "progress": False}
    if route in GROWTHS:
        old = compsmc.load(stored / f"{GROWTHS[route]}.safetensors")
        return compsmc.grow(old, **data(route), **options)
    return compsmc.fit(**FITS[route], num_modules=2, segment_length=10, **options)


def results(route, model, seed=0):
    first = {name: None if x is None else x[:1] for name, x in data(route).items()}
    (found,), score = compsmc.infer(model, **first, seed=seed), compsmc.score(model, **first)
    drive = {"lengths": [5]} if first["inputs"] is None else {"inputs": first["inputs"][:, :5]}
    return {
        "path": found.path.tolist(),
        "log_likelihood": found.log_likelihood,
        "novelty": found.novelty,
        "smoothed": found.smoothed[::10].tolist(),
        "prediction": found.prediction[::10].tolist(),
        "score": [score.log_likelihood, score.ar1, score.ar_hmm],
        "sample": compsmc.sample(model, **drive)[0].ys.tolist(),
    }
