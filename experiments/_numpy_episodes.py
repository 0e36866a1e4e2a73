"""The budget paper's episode as a plain NumPy loop, one row at a time: the benchmark's baseline."""

from typing import Any

import numpy as np


def run(agent: Any, x: np.ndarray, budget: int) -> tuple[np.ndarray, np.ndarray]:
    """The purchases, and the answer after each, of a dynamic linear policy with one-column features."""
    policy, classifier = np.asarray(agent.policy.weights), np.asarray(agent.surrogate.weights[0])
    mean, cost = np.asarray(agent.surrogate.imputer.mean), np.asarray(agent.prices.cost)
    orders, answers = [], []
    for row in x:
        known, spent, order, path = np.zeros(len(row), bool), 0, [], []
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
