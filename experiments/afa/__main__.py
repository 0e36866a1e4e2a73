from experiments.afa.run import EXPERIMENT

EXPERIMENT.main()
