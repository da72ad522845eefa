"""Numerical building blocks: LDL factorizations, random streams and segment reductions."""
