"""Speed, memory and communication of the compiled path."""

from experiments import _benchmark

if __name__ == "__main__":
    _benchmark.EXPERIMENT.main()
