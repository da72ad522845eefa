"""Bandit policies and their confidence radii."""
