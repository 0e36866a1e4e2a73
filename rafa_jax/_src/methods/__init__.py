"""One file for each method: its settings, and its stages in order."""
