"""Posterior distributions over the rewards of a bandit."""
