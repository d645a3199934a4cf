"""Ask several classification APIs at once and learn, without labels, whom to trust.

`__init__.pyi` lists the whole public interface. Submodules are internal. Each name is imported on
first use, so that a program loads only the parts that it needs.
"""

import lazy_loader

__getattr__, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
