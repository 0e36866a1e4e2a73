from experiments.compare.run import EXPERIMENT

EXPERIMENT.main()
