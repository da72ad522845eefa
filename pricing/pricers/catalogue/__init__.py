"""Many independently priced products in stacked arrays, with a shared log of decisions."""
