from experiments.detection.run import EXPERIMENT

EXPERIMENT.main()
