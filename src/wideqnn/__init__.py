"""Forecast and train wide quantum neural networks, exactly."""

import lazy_loader

# The public names are listed in __init__.pyi, and load on first use so that `--help` is quick.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__version__ = "0.2.0"
