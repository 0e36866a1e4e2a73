"""Policies that need no training of their own."""
