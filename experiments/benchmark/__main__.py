from experiments.benchmark.run import EXPERIMENT

EXPERIMENT.main()
