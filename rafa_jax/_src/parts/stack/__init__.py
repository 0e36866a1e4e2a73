"""Predictors in combination."""
