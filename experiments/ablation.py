"""The ablations and Table 1 of the robust-acquisition paper."""

from experiments import _ablation

if __name__ == "__main__":
    _ablation.EXPERIMENT.main()
