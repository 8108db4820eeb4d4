"""`fit` and `plan`."""

import functools
import os
import sys
import warnings
from typing import Any

import flax.linen as nn

from compsmc.modular.fitted import FittedModel
from compsmc.modular.fitting.checkpoints import remember_beginning
from compsmc.modular.fitting.grow import plan_growth, take_new_data
from compsmc.modular.fitting.options import Options, check_options
from compsmc.modular.fitting.part_selection import choose_parts
from compsmc.modular.fitting.plan import Beginning, Plan, train_model
from compsmc.modular.fitting.preparation import Data, prepare_data
from compsmc.modular.fitting.schedules import choose_stages
from compsmc.modular.model.gates import Gate
from compsmc.modular.starts import Start
from compsmc.training.devices import hold_blas_to_one_thread, on_host


@on_host()
@hold_blas_to_one_thread()
def _make_plan(
    data: Data, options: Options, label: str | None, plan: Plan | None = None
) -> tuple[Plan, Beginning]:
    if plan is not None:
        return plan, plan.begin(data, plan.search(data, label))
    chosen, found = choose_parts(data, options, label)
    begun = chosen.begin(data, found)
    return choose_stages(chosen, data, begun, options), begun


def plan(
    ys: Any,
    *,
    inputs: Any = None,
    lengths: Any = None,
    groups: Any = None,
    anchors: Any = None,
    grow: FittedModel | None = None,
    progress: bool = True,
    **options: Any,
) -> Plan:
    """Returns what `fit` would do with the same arguments, and why. It runs the starts to tell.

    With a model to `grow`, it is what `compsmc.grow` would do, and takes the arguments of that.
    """
    options.pop("checkpoint_dir", None)  # where a fit is kept is no part of its plan
    checked, label = check_options(Options(**options)), "plan" if progress else None
    if grow is None:
        data = prepare_data(ys, inputs, lengths, groups, anchors, checked)
        return _make_plan(data, checked, label)[0]
    if anchors is not None or options.keys() - {"seed", "num_steps"}:
        raise ValueError("A plan to `grow` takes no options but `seed` and `num_steps`.")
    return plan_growth(take_new_data(grow, ys, inputs, lengths, groups), checked, label)[0]


def _report(model: FittedModel, asked: float | None, progress: bool) -> FittedModel:
    """Says what was chosen, and warns of spare modules and of segments shorter than `asked`."""
    if progress:
        choices = ", ".join(f"{name}={value!r}" for name, value in model.choices.items())
        print("fit chose", choices, file=sys.stderr)
    if unused := model.choices["unused_modules"]:
        text = f"The fit has no use for {len(unused)} of the {model.config.num_modules} modules."
        text += f" These are never used: {', '.join(map(str, unused))}."
        warnings.warn(text, RuntimeWarning, stacklevel=3)
    if asked and 4 * model.segment_length < asked:
        text = f"Segments last {model.segment_length:.1f} steps, where {asked:g} were asked for."
        advice = "Try another `feedback`, a lower `tempering`, or fewer modules."
        warnings.warn(f"{text} {advice}", RuntimeWarning, stacklevel=3)
    return model


def fit(
    ys: Any,
    *,
    inputs: Any = None,
    lengths: Any = None,
    groups: Any = None,
    num_modules: int | None = None,
    segment_length: float | None = None,
    demonstrations: bool = False,
    objects: Any = None,
    effector: Any = None,
    emission: Any = None,
    gate: str | Gate | None = None,
    module_cell: str | nn.RNNCellBase | None = None,
    feedback: int | None = None,
    start: str | Start | None = None,
    noise: str | None = None,
    tempering: float | None = None,
    restarts: int | None = None,
    anchors: Any = None,
    reset: bool | None = None,
    transitions: str | None = None,
    method: str = "expand",
    seed: int = 0,
    num_steps: int | None = None,
    plan: Plan | None = None,
    checkpoint_dir: str | os.PathLike[str] | None = None,
    progress: bool = True,
) -> FittedModel:
    """Learns modules, and the gate that joins them, from unlabelled episodes.

    Where an option is None, `fit` picks it from the data. `plan` says what it would take, and why.
    An option that could have no effect is refused.

    Args:
        ys: `Recordings`, DataFrames, a list of [T, D] arrays, or one [B, T, D] array; NaN where
            unobserved.
        inputs: laid out as `ys`, with no NaN inside an episode; or None.
        lengths: [B] the number of real steps of each episode, if they are padded.
        groups: [B] each episode's animal or session. Each group gets its own offset and scale.
            `Recordings` may bring their own, and a DataFrame's column may be named.
        num_modules: how many modules to learn, of which any that would be twins stay unused; or
            None to find out, up to 32.
        segment_length: a rough idea of how many steps a module lasts, or None to find out.
        demonstrations: whether `ys` are actions and `inputs` states. Modules are then skills that
            each run until their own end, for `infer_task` and `perform`.
        objects: groups of columns of `inputs`, by number or name, that each describe one thing in
            the same way. A module is then a skill and its object, and `num_modules` bounds the
            skills.
        effector: the columns of the place that actions move. Each object then begins with its
            place, and a task follows the shown path wherever no skill would.
        emission: "gaussian", "student_t", "categorical", "bernoulli", "poisson" or an `Emission`;
            a list with one for each column; or a dictionary for some columns. None takes
            all for real values, with Gaussian or Student-t noise.
        gate: "markov", "segment", "attention", "rnn" or a `Gate`.
        module_cell: "linear", or a Flax recurrent cell.
        feedback: how many past outputs the modules see, from 0 to 16.
        start: "ar_hmm", "levels", "windows", "templates", "motifs", "effects", "likelihood",
            "labels" for the anchors, "scratch" for random weights, or a `Start`.
        noise: for Gaussian or Student-t outputs. "module_full" or "module_diagonal", a covariance
            for each module, suits recordings; "diagonal", one for all, suits the paper's tasks.
        tempering: the factor on the log-density of y under which labels are found, above 0 and at
            most 1.
        restarts: how many times to search for the modules afresh.
        anchors: a [T] array for each episode, or None for one without: a module's number or a name
            where a step's module is known, and -1 or "" elsewhere. If they show every
            module and 20 switches, the modules are fitted to them alone.
        reset: True for modules that start afresh at a switch and play out a sequence of their own,
            as motor skills do. False for modules that act on the previous y.
        transitions: "learned" or "durations", as in `modular.Config`. None chooses "durations" if
            nothing in many short episodes predicts which module comes next in a new task.
        method: the filter in training: "expand", or the paper's "guided".
        seed: the same seed and data give the same model.
        num_steps: the budget of optimiser steps. None is 3,000, if the model needs any.
        plan: from `plan`, in place of all options from `num_modules` on but `anchors`.
        checkpoint_dir: a folder for checkpoints. After an interruption the same call goes on from
            there, and ends with the same model.
        progress: whether to show progress bars, and the choices.

    Raises:
        TrainingDiverged: if the loss stops being finite. Its `last_good` is a usable model.
    """
    arguments, label = locals(), "fit" if progress else None
    options = check_options(Options(**{name: arguments[name] for name in Options._fields}))
    options = options if plan is None else plan.replace_options(options)
    data = prepare_data(ys, inputs, lengths, groups, anchors, options)
    search = functools.partial(_make_plan, data, options, label, plan)
    chosen, begun = remember_beginning(search, checkpoint_dir, data, options, plan)
    model = train_model(chosen, data, begun, checkpoint_dir, label)
    return _report(model, chosen.segment_length, progress)
