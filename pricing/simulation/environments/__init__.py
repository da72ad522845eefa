"""The simulated markets, one subpackage for each family of scenario kinds."""
