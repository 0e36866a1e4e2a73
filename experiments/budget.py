"""Dynamic feature selection on a budget: least-squares policy iteration over priced features."""

from experiments import _budget

if __name__ == "__main__":
    _budget.EXPERIMENT.main()
