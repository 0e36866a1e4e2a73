"""What `rafa.fit` claims by default, beside what its model then does on new cases."""

from experiments import _promises

if __name__ == "__main__":
    _promises.EXPERIMENT.main()
