"""Towards Robust Active Feature Acquisition."""
