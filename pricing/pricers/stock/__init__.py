"""Pricing under inventory constraints, by Thompson sampling and a re-solved linear program."""
