"""Demand estimation from a sales history."""
