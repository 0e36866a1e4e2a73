from experiments.budget.run import EXPERIMENT

EXPERIMENT.main()
