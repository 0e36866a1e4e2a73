"""Models that turn evidence into a belief. Each `fit_` file trains the kind that it names."""
