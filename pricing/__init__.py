"""A dynamic pricing optimizer that learns demand while it sells."""

import lazy_loader

# The exports listed in __init__.pyi load on first use, so `pricing --help` imports neither numba
# nor pandas.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
