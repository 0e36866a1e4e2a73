"""The public and generated data sets of the experiments, as NumPy arrays."""
