"""Any list of methods on one task, over several seeds, with paired intervals."""

from experiments import _compare

if __name__ == "__main__":
    _compare.EXPERIMENT.main()
