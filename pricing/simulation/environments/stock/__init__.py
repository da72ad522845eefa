"""Scenarios of a season with limited stock or shared resources."""
