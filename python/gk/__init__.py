"""A small kernel language for GPUs and CPUs, on the memory of NumPy, PyTorch, CuPy and JAX.

>>> module = gk.compile("kernel double(a: &mut [f64; n]) for i in 0..n { a[i] *= 2.0; }")
>>> a = numpy.ones(3)
>>> module.double(a)
"""

from . import _process
from ._errors import Error, Location, Report, Warning
from ._gk import Array, Function, __version__, devices, shared, sync
from ._magic import load_ipython_extension
from ._module import Module, compile, load
from ._structs import struct
from ._torch import torch_function
from ._values import Struct

__all__ = [
    "Array",
    "Error",
    "Function",
    "Location",
    "Module",
    "Report",
    "Struct",
    "Warning",
    "__version__",
    "compile",
    "devices",
    "load",
    "load_ipython_extension",
    "shared",
    "struct",
    "sync",
    "torch_function",
]

_process.prepare()
