"""Readers for tabular files, and parsers for their headings, numbers, labels and dates."""
