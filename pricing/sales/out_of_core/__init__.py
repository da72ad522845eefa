"""The steps with which `open_history` reads a source that may exceed memory."""
