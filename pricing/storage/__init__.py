"""Stores for a catalogue's products and decision log: in memory, or in SQL through SQLAlchemy."""
