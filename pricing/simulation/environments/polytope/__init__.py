"""Scenarios in which an action is a point of a polytope, and its reward is linear."""
