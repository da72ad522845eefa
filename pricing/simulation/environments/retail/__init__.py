"""A simulated retailer whose prices are set each week by `pricing.recommend`."""
