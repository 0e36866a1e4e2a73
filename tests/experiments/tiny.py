"""Overrides that shrink the default `afa` recipe to seconds."""

TINY = [
    f"--set={assignment}"
    for assignment in (
        "budgets=3,6",
        "held_out_classes=0",
        "data.calibration=400",
        "mixture.steps=8",
        "flow.width=16",
        "flow.schedule.steps=150",
        "actor.widths=32",
        "distillation.schedule.steps=80",
        "actor.priming.steps=80",
        "ppo.schedule.steps=4",
        "ppo.schedule.batch=32",
        "detector.width=8",
        "detector.scores.steps=20",
        "detector.density.steps=10",
        "detector.rollouts=256",
    )
]
