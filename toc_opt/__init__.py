"""Optimization models for budgeted transfer of control: when should an agent ask a human?

`__init__.pyi` lists the public names. Each is imported on first use, so that a command loads only
what it needs.
"""

import lazy_loader

from toc_opt.support.arguments import with_checked_functions

_find, __dir__, __all__ = lazy_loader.attach_stub(__name__, __file__)
__getattr__ = with_checked_functions(__name__, _find)
