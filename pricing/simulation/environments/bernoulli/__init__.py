"""Scenarios with Bernoulli rewards."""
