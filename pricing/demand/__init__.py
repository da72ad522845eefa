"""Demand curves, likelihoods and their online estimation. No rules, pricers or files."""
