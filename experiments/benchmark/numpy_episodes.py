"""Episodes in plain NumPy: the benchmark's baselines."""

import itertools
from typing import Any

import numpy as np


def linear(agent: Any, x: np.ndarray, budget: int) -> tuple[np.ndarray, np.ndarray]:
    """The purchases, and the answer after each, of a dynamic linear policy with one-column features, row by row."""
    policy = np.asarray(agent.policy.weights)
    classifier = np.asarray(agent.surrogate.weights[0])
    mean = np.asarray(agent.surrogate.imputer.mean)
    cost = np.asarray(agent.prices.cost)
    orders = []
    answers = []
    for row in x:
        known = np.zeros(len(row), bool)
        spent = 0
        order = []
        path = []
        while (legal := ~known & (cost <= budget - spent)).any():
            state = np.concatenate([known, np.where(known, row, 0), [spent / budget, 1]])
            action = np.argmax(np.where(legal, policy @ state, -np.inf))
            known[action], spent = True, spent + cost[action]
            logits = np.append(np.where(known, row, mean) - mean, 1) @ classifier
            probabilities = np.exp(logits - logits.max())
            order.append(action)
            path.append(np.argmax(probabilities / probabilities.sum()))
        orders.append(order)
        answers.append(path)
    return np.array(orders), np.array(answers)


def dense_layers(*sizes: int) -> list[np.ndarray]:
    rng = np.random.default_rng(0)
    return [
        rng.normal(0, inputs**-0.5, (inputs, outputs)).astype(np.float32)
        for inputs, outputs in itertools.pairwise(sizes)
    ]


def _forward(layers: list[np.ndarray], hidden: np.ndarray) -> np.ndarray:
    for layer in layers[:-1]:
        hidden = np.maximum(hidden @ layer, 0)
    return hidden @ layers[-1]


def dense(selector: list[np.ndarray], predictor: list[np.ndarray], x: np.ndarray, budget: int) -> np.ndarray:
    """The answers for a batch, when a dense network reads `[values * mask, mask]` at every step, as in GDFS."""
    rows, size = x.shape
    every = np.arange(len(x))
    state = np.zeros((rows, 2 * size), np.float32)
    for _ in range(budget):
        action = (_forward(selector, state) - 1e6 * state[:, size:]).argmax(1)
        state[every, action] = x[every, action]
        state[every, size + action] = 1
    return _forward(predictor, state).argmax(1)
