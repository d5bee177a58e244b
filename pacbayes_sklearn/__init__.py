"""Models for scikit-learn that come with a guarantee.

The public names are in ``__init__.pyi``. Each is imported on first use, so that bounds and
certificates can be read without torch.
"""

import lazy_loader as _lazy_loader

from ._compat import names as _stored_names  # noqa: F401  (lets pickle find classes that moved)

__getattr__, __dir__, __all__ = _lazy_loader.attach_stub(__name__, __file__)
