"""The pricer for one product with a range of prices."""
