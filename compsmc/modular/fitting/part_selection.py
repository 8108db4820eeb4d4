"""Picks the parts that `fit` was not given, to suit the start's labels."""

from dataclasses import replace
from operator import attrgetter

import flax.linen as nn
import numpy as np

from compsmc.modular.fitting.options import Options, name_of
from compsmc.modular.fitting.plan import GIVEN, Plan
from compsmc.modular.fitting.preparation import Data
from compsmc.modular.fitting.regressions import Design, Labelled, Trial
from compsmc.modular.fitting.rules import RULES
from compsmc.modular.fitting.start_selection import select_start
from compsmc.modular.fitting.task_order import successors_matter
from compsmc.modular.model.cells import Elman, FeedForward, Linear
from compsmc.modular.model.emissions.gaussian import Gaussian
from compsmc.modular.model.emissions.student_t import StudentT
from compsmc.modular.model.gates import Ending, Markov
from compsmc.modular.starts import STARTS, FromLikelihood
from compsmc.modular.starts.base import Found
from compsmc.modular.starts.frames import mean_segment, select_frames

_MOST_COVARIANCES, _MOST_FED_BACK = 2**21, 1024
_ALL_ALIKE = 1e12  # pseudo-frames; enough after any discount
_NATS = attrgetter("nats")


def _list_noises(labelled: Labelled, options: Options, feedback: int) -> list[Design]:
    """Returns a design for each law and shape of the noise that the options leave open."""
    number, size = options.num_modules or labelled.found.number, labelled.episodes.ys.shape[1]
    if not (room := number * size**2 <= _MOST_COVARIANCES) and options.noise == "module_full":
        raise ValueError(
            f"With noise='module_full', modules times columns squared can be at most "
            f"{_MOST_COVARIANCES:,}. Use 'module_diagonal'."
        )
    shapes = [False, True][: 1 + (room and labelled.size > 1)]
    if options.noise or labelled.projection.rotates:
        shapes = [room and options.noise != "module_diagonal"]
    laws = [labelled.emission, StudentT()][: 1 + (options.emission is None)]
    return [Design(law, feedback, full=full) for law in laws for full in shapes]


def _select_design(labelled: Labelled, options: Options, levels: bool = False) -> Trial:
    """Returns the likeliest design, held out, among those that find the labels again."""
    found, emission, cell = labelled.found, labelled.emission, options.module_cell or Linear()
    feedback = found.feedback if options.feedback is None else options.feedback
    if not isinstance(emission, Gaussian):
        design = Design(emission, feedback, cell, False)
        trials = labelled.try_designs([design], RULES.discrete_priors)
        return max(trials, key=_NATS)._replace(tempering=found.tempering)

    def pick(trials: list[Trial]) -> Trial:
        least = max(x.agreement for x in trials) - RULES.slack / (1 + labelled.given)
        return max((x for x in trials if x.agreement >= least), key=_NATS)

    noises, memories = _list_noises(labelled, options, feedback), [(feedback, cell)]
    noise = max(labelled.try_designs(noises, RULES.priors[1:2]), key=_NATS).design
    if options.feedback is None:
        memories = labelled.list_memories()
        if options.module_cell:
            memories = [(x, cell) for x, own in memories if own == Linear()]
    designs = [noise._replace(feedback=lags, cell=own) for lags, own in memories]
    trials = labelled.try_designs(designs, RULES.priors, decode=True)
    laws = dict.fromkeys(x.emission for x in noises if x.emission != noise.emission)
    designs = [pick(trials).design._replace(emission=law) for law in laws]
    trials += labelled.try_designs(designs, RULES.priors, decode=True)
    if found.probabilities is None:
        return pick(trials)
    # Guessed labels must beat one module. EM saw the held-out frames too, which is worth half a nat
    # a parameter, and more on a narrow lead. Untempered EM then runs again without them.
    # `levels` that were sought as such face a single level, since feedback would hide them.
    lags = memories[: 2 - levels][-1][0]
    designs = [x._replace(feedback=lags, cell=cell) for x in noises]
    alike = max(labelled.try_designs(designs, (_ALL_ALIKE,)), key=_NATS)
    width = labelled.episodes.inputs.shape[1] + (found.feedback + 0.5) * labelled.size + 1
    leak = (found.number - 1) * labelled.size * width / 2 / len(labelled.path)
    if better := [x for x in trials if x.nats >= alike.nats + leak]:
        best = pick(better)
        if found.tempering < 1 or best.nats >= alike.nats + RULES.narrow_lead * leak:
            return best
        (again,) = labelled.try_designs([best.design], (best.design.pseudo_frames,), rounds=20)
        if again.nats >= alike.nats + leak:
            return best
    one = Found(1, found.feedback, path=np.minimum(found.path, 0))
    single = _select_design(replace(labelled, found=one), options).design
    return Trial(single._replace(pseudo_frames=_ALL_ALIKE), *alike[1:3])


def _are_tasks(labelled: Labelled, design: Design) -> bool:
    """Whether episodes are many, each a few precise operations, with one noise for all."""
    lengths, sees = labelled.episodes.lengths, design.feedback or labelled.episodes.inputs.size
    short = lengths.mean() <= RULES.most_segments * labelled.length
    many = short and len(lengths) >= RULES.fewest_tasks
    if labelled.given or not (isinstance(design.emission, Gaussian) and sees and many):
        return False
    # Where there is no noise, a usual prior would be all that the covariances show.
    covariances = labelled.fit_chain(design._replace(pseudo_frames=0.1)).covariance
    shares = labelled.weights.mean(axis=0)
    variances = shares @ covariances.diagonal(0, 1, 2)
    lost = np.log(variances).sum() - shares @ np.linalg.slogdet(covariances)[1]
    return max(variances.mean(), lost / 2 / len(variances)) <= RULES.task_noise


def _choose_networks(plan: Plan, data: Data, found: Found, options: Options, reason: str) -> Plan:
    """The paper's model: recurrent modules with one noise, and a recurrent gate."""
    units, activation = (32, "tanh") if plan.reset else (48, "half_tanh")
    cell = Elman(max(units, 4 * data.episodes.ys.shape[1]), activation, init_scale=0.3)
    plan = plan.choose(reason, noise="diagonal", module_cell=cell, gate=None)
    plan = plan.choose("The start's modules saw as many.", feedback=found.feedback)
    if found.path is None or options.gate or options.transitions:
        return plan
    frames = select_frames(data.episodes, found.path)
    if successors_matter(frames, plan.num_modules or found.number):
        return plan.choose("Something predicts the next module.", transitions="learned")
    reason = "Nothing predicts the next module in new tasks, which a learned order would rule out."
    return plan.choose(reason, transitions="durations")


def _choose_regressions(plan: Plan, data: Data, found: Found, options: Options) -> Plan:
    given = found.probabilities is None and data.known.max() >= 0
    labelled = Labelled(data.episodes, found, plan.emission, plan.project(data), given)
    levels = getattr(plan.start, "feedback", None) == 0
    design, *_, agreement, tempering = _select_design(labelled, options, levels)
    if not options.noise and _are_tasks(labelled, design):
        reason = "Episodes are many tasks, each of a few precise operations with a like noise."
        return _choose_networks(plan, data, found, options, reason)
    reason = "It is the likeliest on held-out frames, of those that find the start's labels again."
    if design.pseudo_frames == _ALL_ALIKE:
        reason = "No modules beat a single one on held-out frames, so all are made alike."
    noise = "module_full" if design.full else "module_diagonal"
    plan = plan.choose(reason, emission=design.emission, feedback=design.feedback, noise=noise)
    plan = plan.choose(reason, module_cell=design.cell, pseudo_frames=design.pseudo_frames)
    reason = f"About {agreement:.1%} of those labels are then found again."
    plan = plan.choose(reason if agreement else "The start needed as much.", tempering=tempering)
    if labelled.voting and (options.tempering or tempering) < 1:
        plan = plan.choose("A classifier of the last frames gets the other weight.", context=True)
    emissions, own = data.blank.config.emissions, bool(options.module_cell or plan.reset)
    discrete = not any(x.standardised for x in emissions)
    # The likelihood of real values would let one memory blur modules that no label holds.
    held = discrete or (data.known.min() >= 0 and len(data.known) >= RULES.fewest_for_memory)
    if held and not own and (design.feedback or data.episodes.inputs.size):
        cell = nn.GRUCell(16 if discrete and sum(x.size for x in emissions) == 1 else 48)
        reason = "The outputs or the labels hold the modules apart, so they can share one memory."
        plan = plan.choose(reason, module_cell=cell, feedback=max(plan.feedback, 1))
    return replace(plan, own_cells=own or plan.module_cell == Linear())


def _check_sharing(data: Data, options: Options) -> None:
    """Refuses what would keep the objects from sharing their skills."""
    names = "gate", "module_cell", "feedback", "noise", "reset", "transitions", "method", "start"
    allowed = None, 0, "expand", "module_diagonal"
    given = [x for x in names if getattr(options, x) not in allowed]
    kinds = Ending | FeedForward | FromLikelihood
    given = [x for x in given if not isinstance(getattr(options, x), kinds)]
    if given := given + ["anchors"] * bool(data.known.max() >= 0):
        raise ValueError(f"`{given[0]}` does not go with `objects`, whose skills share weights.")


def choose_parts(data: Data, options: Options, label: str | None) -> tuple[Plan, Found]:
    """Returns a plan that lacks only its stages, and what its start finds."""
    config = data.blank.config
    real, wanted = isinstance(config.emission, Gaussian), "one Gaussian or Student-t emission"
    if not real and options.noise:
        raise ValueError(f"`noise` goes only with {wanted} for all columns.")
    if options.objects:
        _check_sharing(data, options)
    if (seen := config.output_size * (options.feedback or 0)) > _MOST_FED_BACK:
        raise ValueError(f"`feedback` times the columns can be {_MOST_FED_BACK:,}, not {seen:,}.")
    plan, found = select_start(data, options, label)
    if options.restarts and (found.path is data.known or not hasattr(plan.start, "restarts")):
        name = name_of(plan.start, STARTS)
        raise ValueError(f"`restarts` would have no effect: the start {name!r} makes none here.")
    if found.path is not None:
        length = mean_segment(found.path, data.episodes.first)
        count = found.number // data.blank.scene.count
        plan = plan.choose(f"The start finds {count}.", num_modules=plan.num_modules)
        reason = f"The start's segments last {length:.1f} steps."
        plan = plan.choose(reason, segment_length=plan.segment_length)
    plan = replace(plan, reset=found.reset if options.reset is None else options.reset)
    reason = "It begins as the chain of the labels."
    plan = plan.choose(reason, gate=None if options.transitions else Markov())
    untaught = found.path is None or plan.reset  # no regression could stand for such modules
    if options.demonstrations:
        reason = "A policy acts on the present state, until that shows its end."
        plan = plan.choose(reason, module_cell=FeedForward(), feedback=0)
        plan = plan.choose(reason, gate=None if options.transitions else Ending())
    elif options.noise == "diagonal" or (real and not options.noise and untaught):
        plan = _choose_networks(plan, data, found, options, "This is the paper's model.")
    elif found.path is None:
        plan = replace(plan, module_cell=Elman(32, init_scale=0.3), feedback=found.feedback)
    else:
        plan = _choose_regressions(plan, data, found, options)
    if plan.pseudo_frames == _ALL_ALIKE and not plan.num_modules and found.number > 1:
        plan = plan.choose(f"The start finds {found.number}, which do not beat one.", num_modules=1)
        found = plan.search(data, label)
    given = options._asdict() | {"emission": options.emission and config.emission}
    names = vars(plan).keys() - {"start", "seed", "segment_length"}
    return plan.choose(GIVEN, **{x: given[x] for x in names if given.get(x) is not None}), found
