from experiments.ablation.run import EXPERIMENT

EXPERIMENT.main()
