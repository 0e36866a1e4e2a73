"""Each method, from `fit` to a saved model, on images in which one pixel of four tells the class."""

import dataclasses
import pickle

import numpy as np
import pytest

import rafa_jax as rafa
from rafa_jax import methods
from rafa_jax._src.methods.registry import METHODS
from rafa_jax.methods import Schedule

RNG = np.random.default_rng(0)
Y = RNG.integers(2, size=360)
IMAGES = RNG.integers(100, size=(360, 2, 2), dtype=np.uint8)
IMAGES[:, 1, 0] += (150 * Y).astype(np.uint8)

BRIEF = Schedule(60, 32, 2e-2)
BARE = {"detector": methods.DetectorSettings(None, weights=(0, 0, 0))}
ON_MIXTURE = {"mixture": methods.MixtureSettings(2, 1, 5, 64), "surrogate": methods.MixtureOnly()} | BARE
ON_NETWORK = {"widths": (16,), "pieces": 1, "schedule": Schedule(400, 64, 2e-2)} | BARE
ACTOR = {"actor": methods.ActorSettings((8,)), "ppo": methods.PpoSettings(Schedule(3, 16, 1e-3), rollouts=2)}
MSMA = methods.DetectorSettings(Schedule(3, 16), Schedule(3, 16), width=8, ratio_weight=0)
TINY = {
    "auto": methods.Auto("greedy", "linear", **BARE),
    "protocol": methods.Protocol("greedy", "linear", **BARE),
    "robust": methods.Robust(**ON_MIXTURE | ACTOR | {"detector": MSMA}, stranger_prior=0),
    "gsmrl": methods.Gsmrl(
        **ON_MIXTURE,
        actor=ACTOR["actor"],
        warm_start=methods.WarmStartSettings(BRIEF, residual=False, priming=None),
        ppo=methods.PpoSettings(Schedule(0)),
    ),
    "lspi": methods.Lspi("naive_bayes", iteration=methods.IterationSettings(2), **BARE),
    "greedy": methods.Greedy(**ON_MIXTURE | {"surrogate": methods.MlpSettings(BRIEF, (8,))}, stranger_prior=0),
    "static": methods.Static(**ON_MIXTURE),
    "random": methods.Random(**ON_MIXTURE),
    "compiled": methods.Compiled(
        **ON_MIXTURE, compilation=methods.CompilationSettings(schedule=Schedule(2, 16), widths=(8,)), stranger_prior=0
    ),
    "gdfs": methods.Gdfs(**ON_NETWORK, joint=BRIEF, rounds=1),
    "dime": methods.Dime(**ON_NETWORK, joint=BRIEF, rounds=1),
    "sefa": methods.Sefa(**ON_NETWORK, warm_up=BRIEF, latent_size=2, training_samples=1, samples=8),
    "aaco": methods.Aaco(**ON_NETWORK, judge_widths=(16,), neighbours=8, sets=4),
    "wolpertinger": methods.Wolpertinger(**ON_MIXTURE, widths=(8,), ddpg=methods.DdpgSettings(BRIEF, 4, buffer=4)),
}


@pytest.mark.parametrize("name", [*METHODS, "wolpertinger"])
def test_it_finds_the_pixel_and_keeps_its_answers_when_saved(name):
    finds_it(name, IMAGES, method=TINY[name])


@pytest.mark.slow
@pytest.mark.parametrize("name", [name for name in TINY if name not in ("auto", "protocol")])
def test_it_finds_the_patch(name):
    method = TINY[name]
    if name in ("robust", "gsmrl", "greedy", "static", "random", "compiled"):
        method = dataclasses.replace(method, surrogate=methods.PatchSettings(Schedule(300, 32, 1e-2), BRIEF, 8, (16,)))
    finds_it(name, np.kron(IMAGES, np.ones((2, 2), np.uint8)), method=method, patch=2)


def finds_it(name, images, **options):
    model = rafa.fit(images[:260], Y[:260], budget=1, **options)
    result = pickle.loads(pickle.dumps(model)).acquire(images[260:], detect=False)
    found = result.order[:, 0] == 2
    assert found.mean() == (pytest.approx(0.25, abs=0.15) if name == "random" else 1)
    assert (result.prediction == Y[260:])[found].mean() > 0.95
