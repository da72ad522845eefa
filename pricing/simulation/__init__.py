"""Scenario files, their simulated environments, and the Monte Carlo runner."""
