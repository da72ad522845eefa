"""Scenarios in which several products are priced together, under joint rules."""
