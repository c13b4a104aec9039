"""Make any object detector more accurate without retraining it. See docs/python.md."""

import lazy_loader

# The names in __init__.pyi are imported on first use, so that `odgcn --help` loads no numerical library.
__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
