"""Several products at once: demand with cross-price effects, and prices in a polytope of rules."""
