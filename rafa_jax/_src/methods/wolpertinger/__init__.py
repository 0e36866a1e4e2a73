"""Wolpertinger DDPG (Dulac-Arnold et al., 2015)."""
