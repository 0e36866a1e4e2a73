"""Dynamic feature selection on a budget: least-squares policy iteration over priced features."""
