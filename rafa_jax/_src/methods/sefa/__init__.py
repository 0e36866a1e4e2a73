"""SEFA (Norcliffe et al., 2025)."""
