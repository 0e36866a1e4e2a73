"""The mixture, in which every conditional is exact, and the greedy teacher that it gives."""
