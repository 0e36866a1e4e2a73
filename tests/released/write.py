"""Wrote the files beside it, from synthetic rows. It runs only in a checkout of release c1dcaf1:

PYTHONPATH=. python <this file> <folder to write>
"""

import contextlib
import json
import shutil
import sys
from pathlib import Path

import jax
import jax.numpy as jnp
import numpy as np
from rafa_jax._src.data.levels import pixel_levels
from rafa_jax._src.descriptors import fit_descriptors
from rafa_jax._src.networks import convolutional, flow, score
from rafa_jax._src.networks.heads import SetNetwork
from rafa_jax._src.networks.partial_vae import PartialVaeNetwork
from rafa_jax._src.policies import actor, baselines, greedy, linear, wolpertinger
from rafa_jax._src.rules import Rules
from rafa_jax._src.schema import ImageSchema
from rafa_jax._src.surrogates import classic, ensemble, guided, masked, partial_vae, pooled, probed, reconstructor
from rafa_jax._src.tables.predictors import Predictors
from rafa_jax._src.tables.schema import fit_schema
from rafa_jax._src.training import boosting, mixture, tree
from rafa_jax._src.training import classic as fits
from rafa_jax._src.training.detector import unscaled_detector
from rafa_jax._src.training.driver import Driver
from rafa_jax._src.types import Layout

import rafa_jax as rafa
from experiments import _ablation, _afa, _air, _benchmark, _budget, _runner, _tables
from rafa_jax._src.detector.combined import Bounds
from rafa_jax._src.detector.msma import Msma, ScoreModel
from tests import clinic
from tests.helpers import driver, jittered

OUT = Path(sys.argv[1])
KEY = jax.random.key(0)
RNG = np.random.default_rng(0)
RUNS = {
    "afa": (
        _afa,
        "cube",
        "flow",
        "data.train=600 data.test=200 data.validation=64 data.calibration=64 budgets=2,3 policies=robust,gsmrl "
        "surrogate=flow flow.width=4 flow.schedule.steps=40 actor.widths=8 actor.groups=4 actor.wariness=0.02 "
        "distillation.schedule.steps=60 actor.priming.steps=10 ppo.schedule.steps=2 ppo.schedule.batch=16 "
        "detector.width=4 detector.scores.steps=4 detector.density.steps=4 detector.rollouts=64",
    ),
    "budget": (_budget, "orthants", "static_nonmyopic_logistic_mean", "train=400 iteration.iterations=4 points=2"),
}


def shaken(model, by=0.2):
    return model.replace(params=jax.tree.map(jnp.asarray, jittered(model.params, by)))


def normal(*shape):
    return jnp.asarray(RNG.normal(size=shape), jnp.float32)


def table_models():
    table, labels = clinic.patients(300)
    classes, y = np.unique(labels, return_inverse=True)
    schema, prices = fit_schema(table, clinic.COSTS, "illness")
    x = schema.encode(table)
    exact = Predictors(driver(), schema.layout, 3).mixture(x, y)
    follow = tree.fit_tree(prices, 28, None, x, y, 3)
    logistic = fits.untrained_logistic(fits.fit_imputer(x, gaussian=True), prices, 3).replace(weights=normal(1, 8, 3))
    mlp = shaken(masked.MaskedMlp.init(KEY, SetNetwork(schema.layout, (4, 4), 3)))
    members = (mlp, boosting.fit_boosting(x, y, 3, 2, 1, 0), follow.tree, logistic, fits.fit_naive_bayes(x, y, 3))
    averaged = guided.Guided(ensemble.Ensemble(members, jnp.full(5, 0.2), jnp.float32(1.2)), exact)
    senses = actor.Senses(posterior=True, account=True)
    learned = actor.Actor.init(KEY, schema.layout, np.arange(6)[None], 3, widths=(4,), senses=senses, stops=True)
    bounds = Bounds(jnp.full(7, -1.0), jnp.ones(7), jnp.full(7, 5.0))
    detector = unscaled_detector((0.0, 1.0, 0.5)).replace(bounds=bounds)
    base = rafa.Agent(prices, exact, rafa.Greedy(), jnp.log(np.bincount(y) / 300), 6, detector)
    others = {
        "fixed_panel": base.replace(policy=baselines.FixedOrder.of([0, 5, 2], 6)),
        "random": base.replace(policy=baselines.RandomOrder()),
        "everything": base,
    }
    agents = {
        "table_anchored": base.replace(policy=greedy.Anchored(jnp.arange(6) < 2), surrogate=averaged),
        "table_actor": base.replace(policy=shaken(learned)),
        "table_tree": base.replace(policy=follow),
        "table_linear": base.replace(policy=linear.LinearPolicy(normal(6, 15), jnp.asarray(28), True)),
    }
    for name, agent in agents.items():
        rules = Rules.of(classes.tolist(), 2.5, 30 if name == "table_actor" else None)
        extra = {"baselines": others, "info": {"policy": "anchored"}} if name == "table_anchored" else {}
        yield name, rafa.Model(agent, schema, classes.tolist(), rules, calibration=x[:40], **extra), None


def image_models():
    shape, layout, y = (4, 4, 1), Layout(16, pixels=True), np.arange(90, dtype=np.int32) % 3
    images = (RNG.integers(130, size=(90, 16)) + 120 * (np.arange(16) % 3 == y[:, None])).astype(np.uint8)
    levels, prior = pixel_levels(16, 4, 3), jnp.log(jnp.full(3, 1 / 3))
    exact = mixture.fit_mixture(driver(), mixture.MixtureConfig(2, steps=3, batch=30), levels, images, y, 3)

    def detector(network, logarithmic):
        density = score.NormDensity(16, width=10, gaussians=2)
        params = density.init(KEY, jnp.ones(10), rafa.Cells.empty(1))
        msma = Msma(shaken(ScoreModel.init(KEY, network)), params, jnp.zeros(10), jnp.ones(10), density, logarithmic)
        return unscaled_detector((0.3, 1.0, 0.3), msma)

    def learned(**options):
        members = np.arange(16).reshape(4, 4)
        return shaken(actor.Actor.init(KEY, layout, members, 3, widths=(4,), senses=actor.Senses(True), **options))

    def flow_of(network):
        return shaken(rafa.Flow.init(KEY, network, prior[: network.classes], True), 0.1)

    small = convolutional.ConvNetwork(shape, (4,), 24, channels=2)
    params = small.init(KEY, rafa.Cells.empty(1), jnp.zeros(6))
    convolving = shaken(learned(pooled=False).replace(network=small, params=params))
    mlp = shaken(masked.MaskedMlp.init(KEY, SetNetwork(layout, (4, 4), 3, greys=True)))
    resnet = shaken(masked.MaskedClassifier.init(KEY, convolutional.ResNet(shape, (2,), 3, blocks=(1,), patch=2)))
    both = pooled.Pooled(exact.without_steady_columns(0.01), mlp, jnp.array([[0.5, 0.7]]))
    vae = shaken(partial_vae.PartialVae.init(KEY, PartialVaeNetwork(layout, 3, 4, 2), 2))
    base = rafa.Agent(rafa.make_prices([1] * 16), exact, rafa.Greedy(), prior, 3)
    agents = {
        "image_robust": base.replace(
            surrogate=guided.Guided(flow_of(flow.FlowNetwork(16, 3, 4, 2)), exact),
            policy=learned(),
            detector=detector(score.ScoreNetwork(layout, 4), False),
        ),
        "image_convolutional": base.replace(
            surrogate=flow_of(flow.ConvFlowNetwork(16, 3, 2, 2, shape=shape, blocks=1)),
            policy=convolving,
            detector=detector(score.ConvScoreNetwork(layout, 2, shape=shape, blocks=1), True),
        ),
        "image_probed": base.replace(surrogate=probed.Probed.of(both, levels, 3)),
        "image_wary": base.replace(policy=greedy.Wary(jnp.float32(0.3))),
        "image_wolpertinger": base.replace(
            surrogate=ensemble.Ensemble((both.replace(network=resnet), vae), jnp.full(2, 0.5), jnp.float32(1)),
            policy=shaken(wolpertinger.Wolpertinger.init(KEY, layout, normal(16, 2), (4,), 3)),
        ),
        "image_reconstructing": base.replace(
            surrogate=reconstructor.Reconstructor(flow_of(flow.FlowNetwork(16, 1, 4, 2)), exact),
            policy=greedy.MostUncertain(jnp.eye(16), jnp.zeros(16)),
            log_prior=jnp.zeros(1),
        ),
    }
    for name, agent in agents.items():
        classes = [None] if agent.reconstructs else [0, 1, 2]
        yield name, rafa.Model(agent, ImageSchema(shape), classes, Rules(3.0), calibration=images[:40]), images[-6:]
    scenes = (RNG.integers(60, size=(18, 64, 64)) + 60 * y[:18, None, None]).astype(np.uint8)
    schema, x = fit_descriptors(("histogram",), scenes, y[:18])
    surrogate = classic.ImputedProbabilities(classic.Imputer(jnp.asarray(x.mean(0))))
    prices = rafa.make_prices([1], columns=[[0, 1, 2]])
    agent = rafa.Agent(prices, surrogate, baselines.FixedOrder.of([0], 1), prior, 1)
    yield "descriptors", rafa.Model(agent, schema, [0, 1, 2], Rules(1.0), calibration=x), scenes[:2]


def write_models():
    answers, inputs = {}, {}
    for name, model, rows in [*table_models(), *image_models()]:
        model.save(OUT / "models" / name)
        result = model.acquire(clinic.patients(6, seed=1)[0] if rows is None else rows)
        answers[name] = {field: value.tolist() for field, value in vars(result).items() if value is not None}
        inputs |= {} if rows is None else {name: rows}
    case = rafa.load(OUT / "models/table_anchored").start(known={"age": 61}).skip("ward").observe("salt", 0.25)
    (OUT / "case.json").write_text(case.to_json())
    answers["case"] = {"next_feature": case.next_feature, "probabilities": case.probabilities.tolist()}
    np.savez_compressed(OUT / "images.npz", **inputs)
    return answers


def write_run(name, module, config, last_stage, assignments):
    """A folder that stopped half-way through `last_stage`, and the results that finishing it gives."""
    experiment, folder, feed = module.EXPERIMENT, OUT / "work_folders" / name, Driver.feed
    flags = [f"--config={config}", *(f"--set={assignment}" for assignment in assignments.split())]

    def interrupting(self, stage, step, data):
        if stage.name == last_stage and step == stage.steps // 2:
            raise KeyboardInterrupt
        return feed(self, stage, step, data)

    Driver.feed = interrupting
    assert experiment.execute(experiment.parse([*flags, f"--workdir={folder}", "--checkpoint_seconds=0"])) == 130
    Driver.feed = feed
    shutil.rmtree(folder / "compiled", ignore_errors=True)
    with contextlib.suppress(FileNotFoundError):
        (folder / ".lock").unlink()
    for stage in filter(Path.is_dir, (folder / "checkpoints").iterdir()):
        shutil.rmtree(min(stage.iterdir(), key=lambda step: int(step.name)))
    finished = shutil.copytree(folder, OUT / "finished")
    assert experiment.execute(experiment.parse([*flags, f"--workdir={finished}"])) == 0
    curves = json.loads((finished / "results.json").read_text())["policies"]
    shutil.rmtree(finished)
    kept = ("accuracy", "auroc", "area")
    return {"flags": flags, "policies": {p: {k: c[k] for k in kept if k in c} for p, c in curves.items()}}


def recipes():
    experiments = [module.EXPERIMENT for module in (_afa, _air, _ablation, _budget, _tables, _benchmark)]
    return {f"{e.name} {name}": _runner._flat(config) for e in experiments for name, config in e.configs.items()}


def write_json(name, entries):
    lines = ",\n".join(f"{json.dumps(key)}: {json.dumps(value)}" for key, value in entries.items())
    (OUT / name).write_text(f"{{\n{lines}\n}}\n")


write_json("answers.json", write_models() | {name: write_run(name, *run) for name, run in RUNS.items()})
write_json("recipes.json", recipes())
