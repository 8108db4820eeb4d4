"""Every jitted function lowers for TPU and CUDA, in float32 and at full precision.

Lowering shows what a program asks of an accelerator. It does not show that the program runs there.
"""

import dataclasses
import functools
import importlib
import inspect
import pkgutil
import re

import jax
import jax.export
import jax.numpy as jnp
import numpy as np
import pytest

import compsmc
from compsmc import filter as smc
from compsmc import modular, recomp
from compsmc.data.episodes import gather
from compsmc.estimate import ascent, gibbs, iterated, marginal
from compsmc.estimate import likelihood as estimates
from compsmc.estimate import sampling as draws
from compsmc.estimate.chains import BLOCK, Target
from compsmc.estimate.problem import pose
from compsmc.experiments import models, motor, recomp_authors
from compsmc.experiments.baselines import adaptation, annealing, gru
from compsmc.experiments.benchmarks.device_jobs import training_step
from compsmc.modular import adaptation as adaptation_of_groups
from compsmc.modular.fitting import cloning, gate_training, joint_training, losses, stages
from compsmc.modular.model import markov
from compsmc.modular.model.cells import Linear
from compsmc.modular.model.config import gate_inputs, outputs_of
from compsmc.modular.model.gates import segments
from compsmc.modular.model.outputs import base as outputs
from compsmc.modular.model.outputs.columns import Columns
from compsmc.modular.model.records import Setup
from compsmc.modular.model.scene import Scene
from compsmc.modular.model.servo import Servo
from compsmc.modular.posterior import calibration, chunks, filling, sampling, unexplained
from compsmc.modular.posterior.decoders import exact, merging, whole
from compsmc.modular.starts import (
    chains,
    dictionary,
    gradient_steps,
    least_squares,
    semi_markov,
    templates,
)
from compsmc.modular.starts import likelihood as from_likelihood
from compsmc.modular.starts.frames import Frames
from compsmc.modular.tasks import inferring
from compsmc.recomp import drawing, fitting, generator, ink, learning, targets
from compsmc.training import steps
from compsmc.training.compiling import Compiled
from compsmc.training.steps import advance
from tests.modular.tasks import rail
from tests.modular.tiny import CONFIG, INPUTS, KEY, YS, random_params

JITTED = type(jax.jit(abs))
FULL = dataclasses.replace(CONFIG, feedback=True, noise="module_full", own_readouts=True)
KINDS = tuple(kind().adapted(np.arange(3), ()) for kind in modular.EMISSIONS.values())
OTHERS = dataclasses.replace(FULL, emission=(KINDS[2], KINDS[4]), gate=modular.GATES["markov"]())
BATCH = YS[None], INPUTS[None], np.int32([4])
STRETCHES = losses.Stretch(*BATCH[:2], np.zeros((1, 4), np.int32), np.ones((1, 4), bool))
ONE, COUNT = np.float32(1), np.int32(1)
STROKES = targets.gather(np.ones((2, 4, 2)))
PEN = recomp.Generator(4, 4, pen=True)
PLANE = smc.Model(
    init=lambda key, scale, u: jax.random.normal(key, (2,)),
    step=lambda key, scale, x, u: x + scale * jax.random.normal(key, (2,)),
    log_obs=lambda scale, x, y, u: smc.gaussian_log_density(y, x, scale * jnp.eye(2)),
    log_step=lambda scale, before, x, u: smc.gaussian_log_density(x, before, scale**2),
    log_init=lambda scale, x, u: smc.gaussian_log_density(x, 0.0, 1.0),
    sample_obs=lambda key, scale, x, u: x,
)


def filtering(**options):
    return jax.grad(lambda scale: smc.run(KEY, PLANE, scale, YS, 8, **options).log_likelihood)(ONE)


def smoothing():
    out = smc.run(KEY, PLANE, ONE, smc.simulate(KEY, PLANE, ONE, 4)[1], 8, history=True)
    found = smc.genealogy(out), smc.fixed_lag(out, 2), smc.backward_sample(KEY, PLANE, ONE, out, 2)
    state = smc.start(KEY, PLANE, ONE, YS[0], 8)[0]
    error = smc.log_likelihood_error(out)
    return [x.mean for x in found], smc.update(state, ONE, YS[0])[1].mean, error


def samplers():
    drawn = smc.poisson(KEY, ONE), smc.gamma(KEY, ONE), smc.binomial(KEY, COUNT, ONE)
    return drawn, smc.euler_multinomial(KEY, COUNT, YS[0], ONE)


def predictions():
    out = smc.run(KEY, PLANE, ONE, YS, 8, history=True, summary=smc.Quantiles([0.5]))
    past = smc.predict(KEY, PLANE, ONE, out, num_draws=4)
    return out.summary, past.residuals(KEY, YS), smc.forecast(KEY, PLANE, ONE, out, 2)


def estimation():
    problem, vectors = pose(PLANE, ONE, YS, None, "positive", None), np.zeros((2, 1), np.float32)
    target, root, steps = Target(problem, jnp.negative), np.ones((1, 1)), np.zeros(BLOCK, bool)
    proposal = marginal._Proposal(vectors[:1], root[None], ONE, steps, steps)
    climbers = ascent._Climbers(vectors, vectors, ascent._ADAM.init(vectors))
    return lambda: (
        estimates._run_batch(KEY, COUNT, problem, vectors, number=4),
        ascent._ascend(KEY, COUNT, problem, climbers, vectors[0], number=4, gradient="discounted"),
        iterated._iterate(KEY, COUNT, problem, np.zeros((2, 4, 1)), *vectors),
        marginal._advance(KEY, target, vectors, vectors[:, 0], proposal, number=4),
        gibbs._sweep(
            KEY, target, vectors, gibbs._draw_first_paths(KEY, problem, vectors), root, number=4
        ),
        draws._r_hat_and_size(*np.ones((2, 2, 8, 1))),
    )


def likelihood(config, **options):
    def value(params):
        drawn = modular.generate(config, params, np.arange(4) % 3, INPUTS).sum()
        return drawn + modular.log_likelihood(KEY, config, params, YS, INPUTS, **options)

    return jax.grad(value)(modular.init(KEY, config))


def trained(objective, params, data):
    return advance(objective, steps._begin(objective, params, KEY), KEY, data, COUNT)


def rule_training(recipe):
    objective, progress, _, data = training_step(0, recipe)
    return lambda: trained(objective, progress.params, data)


def descend(nats, params, stretches):
    """Traces a stage's training, and its measure of held-out stretches."""
    stretches, ones = jax.tree.map(jnp.asarray, stretches), jax.tree.map(jnp.ones_like, params)
    objective = stages._Objective(joint_training.Train(), nats, 2)
    data = stages._Data(params, ones, stretches, COUNT, ONE)
    return trained(objective, (params, params), data), stages._measure(nats, params, stretches)


def short_episodes():
    params, nats = random_params(), joint_training._Nats(losses.GivenLabels(0.5), CONFIG)
    return (
        descend(nats, params, STRETCHES),
        [
            whole._decode_batch(CONFIG, method, 4, KEY, params, ONE, *BATCH)
            for method in ("beam", "expand", "bootstrap")
        ],
        adaptation_of_groups._measure_misfit(
            CONFIG, False, params, jnp.zeros((2, 2)), COUNT, *BATCH[:2]
        ),
        calibration._score_steps(CONFIG, False, KEY, params, *BATCH[:2]),
    )


def recordings(config):
    params, chunk, keys = random_params(config), chunks.Chunk(*BATCH), KEY[None]
    memory, report = chunks.advance(
        chunks.Filter(config, "merge", 3, False), params, ONE, keys, None, chunk
    )
    slots = merging._trace(memory.state.num_steps, report.ancestors)[1]
    first, last = filling._begin(config, False, False, 1, params), jnp.zeros((1, 16), int)
    along = filling._forward(config, False, True, params, first, chunk, slots)[1]
    return (
        merging._smooth((memory.state.log_weights, last), jnp.zeros((4, 16)), report),
        filling._backward(config, params, None, along),
        sampling.draw(config, params, keys, BATCH[1]),
    )


def markov_chains():
    params, loss = random_params(FULL), losses.MarginalLikelihood(method="merge", num_particles=3)
    linear = dataclasses.replace(FULL, module_cell=Linear(), gate=OTHERS.gate)
    chain = jnp.ones((3, 2)), jnp.arange(4) == 0, jnp.asarray(YS)
    return (
        descend(joint_training._Nats(loss, FULL), params, STRETCHES),
        markov._smooth(*chain),
        markov._smooth(*chain[:2], jnp.zeros((4, 2, 2))),
        markov._viterbi(*chain),
        exact._score(linear, random_params(linear), chain[2], INPUTS[1:], jnp.arange(3)),
        outputs._feed_back(outputs_of(OTHERS), YS),
    )


def demonstrations():
    model, (moves, places) = rail.model(), map(np.float32, rail.demonstration([100, 80]))
    lessons = cloning.collect_lessons(
        gather([moves], [places]), np.arange(len(moves)) // 3, np.arange(3), np.ones((1, 1, 1))
    )
    run, given = compsmc.perform(model, [0]), (KEY, Setup(model.params), ONE, moves, places, COUNT)
    objective, params = cloning.Cloning(rail.CONFIG, 2), cloning.stack_skills(model.params)
    return lambda: (
        trained(objective, params, jax.tree.map(jnp.asarray, lessons)),
        inferring._trace_paths(rail.CONFIG, 4, *given),
        run.update(jnp.ones(1)).output,
        unexplained._predict(rail.CONFIG, model.params, moves, places, np.zeros(len(moves), int)),
    )


def tracking():
    servo = Servo(np.ones((2, 1), np.float32), np.ones(1, np.float32), ONE, ONE)
    model = dataclasses.replace(rail.model(), scene=Scene(effector=(0,)), servo=servo)
    task = compsmc.infer_task(model, [np.full((20, 1), 9.0)], inputs=[9.0 * np.c_[:20]])
    assert any(task.tracks)
    run = compsmc.perform(model, task)
    return lambda: run.update(jnp.ones(1)).output


def shared_skills():
    views = np.ones((2, 1, 1), np.float32)
    shown = from_likelihood._Steps(np.nan_to_num(YS), INPUTS, np.arange(4) == 0, np.full(4, -1))
    objective = from_likelihood._Likelihood(Columns((KINDS[0], KINDS[4]), 0), 40, 0.1)
    params = from_likelihood.FromLikelihood()._draw(KEY, objective.outputs, 1, 2)
    return lambda: (
        trained(objective, params, jax.tree.map(jnp.asarray, (views, shown, np.int32(4)))),
        from_likelihood._smooth(objective, params, views, shown),
    )


def first_call(module, name, call):
    """Returns a job that repeats the first call of a jitted function that `call` makes."""

    class Called(Exception):
        pass

    def stop(*arguments):
        raise Called(*arguments)

    with pytest.MonkeyPatch.context() as patch, pytest.raises(Called) as info:
        patch.setattr(module, name, stop)
        call()
    return lambda: getattr(module, name)(*info.value.args)


def first_guesses():
    rng = np.random.default_rng(0)
    ys = np.float32(rng.normal(size=(9, 8, 2)))
    steps = semi_markov.Steps(ys, np.full((9, 8), -1), np.full(9, 8))
    family = templates.Templates(rng, steps, 2)
    frames = Frames(YS, INPUTS, np.arange(4) == 0, np.zeros(4, int), np.full(4, -1), range(4))
    pose, halves = functools.partial(chains.pose_regression, KINDS[:2], frames, 1), np.ones((4, 2))
    real, other = chains.pose_regression(KINDS[1], frames, 1), pose()
    draw = functools.partial(real.draw_gaps, rng, real.fit(halves, 1), np.zeros(4, int))
    modules, shapes = other.fit(halves, 1), family._seed_template(ys[0, :2])
    jobs = [
        first_call(templates, "improve", lambda: family.draw_fresh(rng, 2)),
        first_call(least_squares, "_draw", draw),
        *(first_call(gradient_steps, name, pose) for name in ("_climb", "_differentiate")),
        first_call(gradient_steps, "_add_changes", lambda: other.build_chain(modules, halves)),
    ]
    return lambda: ([job() for job in jobs], semi_markov.drop_tails(shapes, ONE / 2))


def grammars():
    config = dataclasses.replace(
        OTHERS, gate=modular.GATES["attention"](4), own_readouts=True, own_cells=False
    )
    params, nats = modular.init(KEY, config), gate_training._Nats(config.gate, 3, 2)
    past = STRETCHES._replace(ys=jnp.zeros((1, 4, gate_inputs(config) - 1)))
    return (
        descend(nats, {"gate": params["gate"]}, past),
        dictionary.parse_symbols(jnp.zeros((2, dictionary.LONGEST), int), STRETCHES.labels),
        segments._init(config.gate, KEY, 2, 1),
    )


def handwriting():
    params, data = generator.initial_params(PEN, 2, KEY), jax.tree.map(jnp.asarray, STROKES)
    encoder, codes = jnp.zeros((17, 4)), params["concepts"]["kernel"]
    objective = fitting.Drawing(PEN, 2, 0.1, augment=True)
    return (
        trained(objective, params | {"encoder": encoder}, (data, jnp.arange(2))),
        learning.encode_batch(encoder, data),
        learning.descend(PEN, params, None, COUNT, ONE, (codes, data)),
        learning.descend(PEN, params, codes, COUNT, ONE, (jnp.eye(2), data)),
        recomp_authors._adapted(PEN, params, codes, data, COUNT),
        drawing.run(PEN, 4, True, params, codes),
        ink.maps(data.steps),
        jax.grad(recomp.dtw)(YS, YS),
    )


def experiments():
    config, params = dataclasses.replace(CONFIG, input_size=0), random_params()
    free, stream = modular.init(KEY, config), gru.Examples(YS[None], YS[None], np.int32([0]))
    rival = gru.init(KEY, 2, 3, units=4)
    return (
        models._repeat(CONFIG, params, INPUTS[None]),
        motor._before_feedback(config, free, YS, COUNT),
        annealing.anneal(KEY, CONFIG, params, ONE, stream._replace(inputs=INPUTS[None]), 2),
        adaptation.adapt("all", rival, adaptation.Rates(ONE, ONE), stream),
    )


def plain(job, *arguments, **options):
    return lambda: functools.partial(job, *arguments, **options)


# Each returns a function of no arguments, which is traced as one program.
PROGRAMS = {
    **{f"filter, {x}": plain(filtering, resample=x) for x in ("systematic", "residual")},
    "filter, soft": plain(filtering, gradient="soft", resample="multinomial", checkpoint=True),
    "filter, transport": plain(filtering, gradient="optimal_transport"),
    "smoothers": plain(smoothing),
    "samplers": plain(samplers),
    "predictions": plain(predictions),
    "estimation": estimation,
    "likelihood, guided": plain(likelihood, CONFIG, method="guided"),
    "likelihood, relaxed": plain(likelihood, CONFIG, method="guided", temperature=1.0),
    "default recipe": functools.partial(rule_training, "default"),
    "paper's recipe": functools.partial(rule_training, "paper"),
    "recordings": plain(recordings, FULL),
    "other emissions": plain(recordings, OTHERS),
    "demonstrations": demonstrations,
    "tracking": tracking,
    "shared skills": shared_skills,
    "first guesses": first_guesses,
    **{x.__name__: plain(x) for x in (short_episodes, markov_chains, grammars, handwriting)},
    "experiments": plain(experiments),
}
pytestmark = pytest.mark.xdist_group("lowering")


@functools.cache
def lowered(name):
    """Returns a program's text, and the code of every function that was traced for it."""
    job, traced = PROGRAMS[name](), set()
    with pytest.MonkeyPatch.context() as patch:
        for module, attribute, function in jitted_functions():

            def noting(*arguments, _function=function, **options):
                traced.add(inspect.unwrap(_function))
                return getattr(_function, "plain", _function)(*arguments, **options)

            patch.setattr(module, attribute, noting)
        patch.setitem(globals(), "advance", importlib.import_module(advance.__module__).advance)
        exported = jax.export.export(jax.jit(job), platforms=["tpu", "cuda"])()
    return exported.mlir_module(), traced


@functools.cache
def jitted_functions():
    roots = compsmc, compsmc.experiments  # an editable install keeps the second elsewhere
    names = {x.name for p in roots for x in pkgutil.walk_packages(p.__path__, f"{p.__name__}.")}
    modules = [importlib.import_module(name) for name in names if "__main__" not in name]
    return [
        (module, name, value)
        for module in modules
        for name, value in inspect.getmembers(module)
        if isinstance(value, JITTED | Compiled) and value.__module__.startswith("compsmc")
    ]


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_program_has_no_callback_no_float64_and_no_rounded_product(name):
    text = lowered(name)[0]
    assert not re.findall(r"custom_call @\w*callback|stablehlo\.(?:send|outfeed)|[<x]f64>", text)
    products = re.findall(r"stablehlo\.(?:dot_general|convolution).*", text)
    assert [line for line in products if "HIGHEST" not in line] == []


def test_those_programs_hold_every_jitted_function():
    traced = set().union(*(lowered(name)[1] for name in PROGRAMS))
    assert len(traced) > 30
    missed = {inspect.unwrap(x) for *_, x in jitted_functions()} - traced
    assert {f"{x.__module__}.{x.__name__}" for x in missed} == set()


def test_the_checks_can_see_what_they_look_for():
    def careless(x):
        jax.debug.callback(print, x)
        return x @ x

    text = jax.jit(careless).lower(np.eye(2)).as_text()
    assert re.search(r"custom_call @\w*callback", text)
    assert "HIGHEST" not in re.search(r"stablehlo\.dot_general.*", text)[0]
    assert "HIGHEST" in lowered("default recipe")[0]


def test_training_donates_its_state():
    text = advance.lower(*training_step(0, "default"), COUNT).as_text()
    assert re.search(r"tf\.aliasing_output|jax\.buffer_donor", text)
