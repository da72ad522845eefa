"""Scenarios of linear bandits with finitely many arms."""
