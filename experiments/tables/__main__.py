from experiments.tables.run import EXPERIMENT

EXPERIMENT.main()
