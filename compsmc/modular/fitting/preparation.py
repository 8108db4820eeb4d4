"""Takes a user's episodes to the units of a model that does not exist yet."""

import functools
import warnings
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from compsmc.data.annotations import anchor_rows
from compsmc.data.columns import warn_of_idle_columns
from compsmc.data.episodes import Episodes, gather
from compsmc.data.frames import as_recordings
from compsmc.data.recordings import Recordings
from compsmc.data.sentinels import find_sentinels
from compsmc.data.symbols import coded
from compsmc.modular import scaling
from compsmc.modular.fitted import FittedModel, check_values, hide_sentinels, scale_episodes
from compsmc.modular.fitting.options import Options, list_emissions, symbol_columns
from compsmc.modular.model.config import MAX_MODULES, Config
from compsmc.modular.model.emissions.categorical import Categorical
from compsmc.modular.model.emissions.gaussian import Gaussian
from compsmc.modular.model.emissions.student_t import StudentT
from compsmc.modular.model.scene import check_scene
from compsmc.modular.model.servo import fit_servo

_LARGEST_COUNT = 256


class Data(NamedTuple):
    """S rows of B episodes, checked.

    Attributes:
        blank: a model with only what the data settle: emissions, scalings, layout and names.
        given, episodes: in the data's units, and in the model's.
        known: [S] each step's module if that is given, else -1.
        groups: [B] the episodes' groups, or None.
    """

    blank: FittedModel
    given: Episodes
    episodes: Episodes
    known: np.ndarray
    groups: list[str] | None = None


def _suggest_emission(ys: np.ndarray, names: tuple[str, ...] | None, actions: bool) -> None:
    """Warns if a column of `ys` [S, D] holds only choices or counts."""
    seen = np.ma.masked_invalid(ys)
    low, high, whole = seen.min(axis=0), seen.max(axis=0), np.all(seen % 1 == 0, axis=0)
    coded = np.ma.filled(whole & (low >= 0) & (low < high) & (high <= _LARGEST_COUNT), False)
    if not coded.any():
        return
    flags, place = coded & np.ma.filled(high == 1, False), int(coded.argmax())
    name = repr(names[place]) if names else place
    if flags.sum() > 1 and np.all(seen[:, flags].sum(axis=1) == 1):
        text = f"The columns {np.flatnonzero(flags).tolist()} are one choice, coded one-hot"
        advice = "their argmax as one column, with emission='categorical'"
    elif flags[place]:
        text, advice = f"Column {name} holds only 0 and 1", "emission='bernoulli'"
    else:
        text = f"Column {name} holds only small whole numbers"
        advice = "emission=" + "'poisson' or " * (not actions) + "'categorical'"
    text += f", which a Gaussian describes badly. Pass {advice}, or 'gaussian' to keep it."
    warnings.warn(text, RuntimeWarning, stacklevel=4)


def _set_scene(blank: FittedModel, given: Episodes, options: Options) -> FittedModel:
    """Adds the inputs' scaling, the objects, and how actions move the effector."""
    names = blank.layout.inputs if blank.layout else ()
    if (options.objects, options.effector) != (None, None) and not options.demonstrations:
        raise ValueError("`objects` and `effector` go only with `demonstrations=True`.")
    if options.demonstrations and not given.inputs.size:
        raise ValueError("`demonstrations=True` needs the states, as `inputs`.")
    scene = check_scene(options.objects, options.effector, given.inputs.shape[1], names)
    if (count := scene.count * (options.num_modules or 1)) > MAX_MODULES:
        raise ValueError(f"Skills times objects can be {MAX_MODULES}, not {count:,}.")
    servo, real = None, blank.config.real
    if scene.effector:
        servo = fit_servo(scene.locate(given.inputs)[0], given.ys * real, given.first)
    if scene.effector and servo is None:
        text = "No linear law tells how real-valued actions move the `effector`"
        warnings.warn(f"{text}, so no shown path can be followed.", RuntimeWarning, stacklevel=4)
    inputs = scaling.fit_input_scaling(given.inputs, scene.list_alike())
    return replace(blank, input_scaling=inputs, scene=scene, servo=servo)


def prepare_data(
    ys: Any, inputs: Any, lengths: Any, groups: Any, anchors: Any, options: Options
) -> Data:
    """Checks those arguments of `fit`, under the emission and the count of `options`."""
    emission, column = options.emission, groups if isinstance(groups, str) else None
    reading: Any = {"symbols": symbol_columns(emission), "groups": column, "emission": emission}
    if lengths is None and (framed := as_recordings(ys, inputs, **reading)):
        ys, inputs, groups = framed, None, None if column else groups
    groups = ys.groups if groups is None and isinstance(ys, Recordings) else groups
    layout = ys.layout if isinstance(ys, Recordings) else None
    names = layout.columns if layout else None
    noise = StudentT() if options.demonstrations else Gaussian()  # a policy makes some large errors
    asked = functools.cache(lambda count: list_emissions(emission, count, names, noise))
    numbers, symbols = coded(ys, lambda place, count: isinstance(asked(count)[place], Categorical))
    given = gather(numbers, inputs, lengths)
    if np.isnan(given.ys).all():
        raise ValueError("`ys` is empty of observations: every value is NaN.")
    size = given.ys.shape[1]
    for name, vocabulary in layout.symbols if layout else ():
        if names and name in names:
            symbols[place := names.index(name)] = vocabulary
            if not isinstance(asked(size)[place], Categorical):
                raise ValueError(
                    f"Column {name!r} holds symbols, so it needs emission='categorical'."
                )
    each = tuple(
        x.adapted(y[~np.isnan(y)], symbols.get(place, ()))
        for place, (x, y) in enumerate(zip(asked(size), given.ys.T, strict=True))
    )
    check_values(each, given, ys)
    real = np.array([x.standardised for x in each])
    # An action may well be exactly 0, or at its limit.
    sentinels = None if options.demonstrations else find_sentinels(given.ys, real)
    given = hide_sentinels(sentinels, given, ys)
    known, module_names = anchor_rows(anchors, given.lengths, options.num_modules or MAX_MODULES)
    warn_of_idle_columns(given.ys, names)
    if emission is None:
        _suggest_emission(given.ys, names, options.demonstrations)

    usual = scaling.fit_output_scaling(given.ys, real)
    if groups is not None:
        groups = scaling.name_groups(groups, len(given.lengths))
        usual = scaling.fit_usual_scaling(given, groups, real)
    law = each[0] if len(set(each)) == 1 else each
    config = Config(num_modules=1, output_size=size, input_size=given.inputs.shape[1], emission=law)
    blank = _set_scene(FittedModel(config, {}, usual, layout=layout), given, options)
    taken = scale_episodes(blank, given, groups)
    blank = replace(blank, module_names=module_names, sentinels=sentinels, groups=taken.groups)
    return Data(blank, given, taken.episodes, known, groups)
