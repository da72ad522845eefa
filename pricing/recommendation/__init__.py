"""The coming period's prices, from a demand fit and business rules."""
