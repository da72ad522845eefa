"""The saved-state format of the pricers."""
