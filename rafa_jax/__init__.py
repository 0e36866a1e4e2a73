"""Active feature acquisition in JAX. The names in `__all__`, here and in its three modules, are the public surface."""

import lazy_loader as _lazy_loader

from rafa_jax._src.support import process as _process  # noqa: F401  It watches for a fork from now on.

# `__init__.pyi` lists the names.
__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
