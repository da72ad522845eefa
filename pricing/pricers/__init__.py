"""The online pricers and their saved state."""
