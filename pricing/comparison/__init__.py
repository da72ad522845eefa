"""Benchmarks of the solvers' back ends and methods, on generated or recorded problems."""
