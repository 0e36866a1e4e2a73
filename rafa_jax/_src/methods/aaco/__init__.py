"""AACO (Valancius et al., 2024)."""
