"""Scenarios of independent products, one or a whole catalogue, each with a range of prices."""
