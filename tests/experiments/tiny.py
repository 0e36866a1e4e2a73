"""Overrides that shrink the default `afa` recipe to seconds. `SHORT` suits any surrogate that trains."""

SHORT = [
    f"--set={assignment}"
    for assignment in (
        "budgets=3,6",
        "held_out_classes=0",
        "data.calibration=400",
        "method.mixture.steps=8",
        "method.surrogate.schedule.steps=150",
        "method.actor.widths=32",
        "method.warm_start.schedule.steps=80",
        "method.warm_start.priming.steps=80",
        "method.ppo.schedule.steps=4",
        "method.ppo.schedule.batch=32",
        "method.detector.width=8",
        "method.detector.scores.steps=20",
        "method.detector.density.steps=10",
        "method.detector.rollouts=256",
    )
]
TINY = [*SHORT, "--set=method.surrogate.width=16"]
