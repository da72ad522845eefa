"""The validation checks. Each repairs rows, skips them, holds their series or refuses the file."""
