"""What a run of `afa` or `air` did and found, in a few plain sentences."""

from experiments.afa.recipes import Recipe
from experiments.common.tasks import Task
from rafa_jax._src.evaluation.metrics import Figures

_RIVALS = {"static": "the best fixed order", "random": "random buying"}


def noun(task: Task) -> str:
    """What is bought, in the plural."""
    problem = task.problem
    return "features" if not problem.layout.pixels else "pixels" if problem.patch == 1 else "patches"


def done(recipe: Recipe, task: Task) -> str:
    problem = task.problem
    cases = "images" if problem.layout.pixels else "rows"
    aim = "fills in the rest" if problem.reconstructs else f"says which of {len(problem.classes)} classes it is"
    return (
        f"A model was trained on {len(problem.train.y):,} {cases} of {recipe.data.name}, and scored on "
        f"{len(task.test.y):,} others. It buys {recipe.budgets[-1]} of each one's {problem.prices.features:,} "
        f"{noun(task)}, one at a time, and {aim}."
    )


def found(task: Task, results: Figures) -> list[str]:
    """At the last budget."""
    curves = results["policies"]
    own = curves["robust"]
    measure = "mse" if task.problem.reconstructs else "accuracy"

    def shown(name: str) -> str:
        return format(curves[name][measure][-1], ".4f" if task.problem.reconstructs else ".1%").replace("%", " %")

    line = f"Its {'mean squared error' if task.problem.reconstructs else 'accuracy'} is {shown('robust')}"
    rivals = " and ".join(f"{shown(name)} for {words}" for name, words in _RIVALS.items() if name in curves)
    lines = [f"{line}, against {rivals}." if rivals else f"{line}."]
    if "auroc" in own:
        strangers = results["ood_sets"][0]
        lines.append(
            f"Its alarm is tried on {strangers}, which it never saw. One of those looks more unusual than an ordinary "
            f"case {100 * own['auroc'][-1]:.1f} % of the time; the best simple statistic of the same purchases manages "
            f"{100 * own[f'auroc_statistics/{strangers}'][-1]:.1f} %."
        )
        lines.append(
            f"The alarm also rings for {100 * own['false_alarms'][-1]:.1f} % of the ordinary cases, and is set for "
            f"{100 * task.problem.false_alarm_rate:g} %."
        )
    return lines
