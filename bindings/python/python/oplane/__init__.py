"""SIMD tensor kernels for NumPy arrays, forward and backward.

Arrays are NumPy's (bfloat16 through ``ml_dtypes``) or any CPU DLPack producer's, and are read in
place with any strides. An operator's data share one dtype, which a Python number among them takes.

``out`` receives the result and is returned; without it the result is a new NumPy array. The output
dtype is ``out``'s, else ``dtype``, else the input's. A backward function overwrites ``out``, or
adds to it with ``accumulate=True``.

Bad values raise ``ValueError``, unsupported dtypes ``TypeError``, and a failed allocation
``MemoryError``. A call that raises has written nothing.
"""

import typing as _typing

from . import _native
from ._composed import stack as stack
from ._native import *

# These are not in __all__, so that `import *` hides none of Python's own.
from ._native import abs as abs
from ._native import max as max
from ._native import min as min
from ._native import pow as pow
from ._native import round as round
from ._native import sum as sum

# A type checker follows only the import, and at run time the list must be a copy.
if _typing.TYPE_CHECKING:
    from ._native import __all__ as __all__
else:
    __all__ = list(_native.__all__)
__all__ += ["stack"]
