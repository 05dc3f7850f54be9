"""The Python API of the CLI commands.

``__init__.pyi`` lists the names. Each is imported on first use, since some do not need torch.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
