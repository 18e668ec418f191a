"""The arrays of other libraries, and whatever else is not an argument as it is."""

import sys
from typing import Any

import numpy as np

from . import _values
from ._gk import Descriptor
from ._types import dtype_of

_CUDA_DEVICES = (2, 13)
_LEGACY_STREAM = 1
_VERSION = (1, 0)

# The capsule, the CUDA stream that it is ready on, what keeps that stream alive, whether it may be written, and
# whether its library works on that stream.
_Export = tuple[object, int | None, object, bool, bool]


def _capsule(array: Any, stream: int | None) -> object:
    try:
        return array.__dlpack__(stream=stream, max_version=_VERSION)
    except TypeError:
        return array.__dlpack__(stream=stream) if stream else array.__dlpack__()


def _from_torch(torch: Any, tensor: Any) -> _Export:
    """`__dlpack__` would cost more than a launch, and refuses the parameters of a model."""
    if tensor.is_conj() or tensor.is_neg():
        raise BufferError("its sign is not in its memory yet; call `resolve_conj()` or `resolve_neg()`")
    stream = torch._C._cuda_getCurrentRawStream(tensor.get_device()) if tensor.is_cuda else None
    return torch.utils.dlpack.to_dlpack(tensor), stream, None, True, True


def _from_dlpack(array: Any) -> _Export:
    kind, number = array.__dlpack_device__()
    library = type(array).__module__.partition(".")[0]
    is_mutable = library not in ("jax", "jaxlib")
    if kind not in _CUDA_DEVICES:
        return _capsule(array, None), None, None, is_mutable, True
    if library == "cupy":
        stream = sys.modules["cupy"].cuda.get_current_stream(number)
        return _capsule(array, stream.ptr or _LEGACY_STREAM), stream.ptr, stream, True, True
    return _capsule(array, _LEGACY_STREAM), _LEGACY_STREAM, None, is_mutable, False


def adapted(given: Any) -> tuple[_Export | None, object]:
    """Either an array's export, or what stands for `given`."""
    if (torch := sys.modules.get("torch")) and isinstance(given, torch.Tensor):
        return _from_torch(torch, given), None
    if isinstance(given, np.generic):
        # It is a copy, so what a kernel wrote to it would be lost.
        copy = np.array(given)
        copy.flags.writeable = False
        return None, copy
    if (value := _values.as_argument(given)) is not None:
        return None, value
    if hasattr(given, "__dlpack__"):
        return _from_dlpack(given), None
    try:
        return None, np.asarray(memoryview(given))
    except TypeError:
        raise TypeError(f"gk cannot take a `{type(given).__name__}`") from None


class _Lent:
    """The base of a NumPy array in gk's memory."""

    def __init__(self, loan: object, interface: dict[str, object]) -> None:
        self.loan, self.__array_interface__ = loan, interface


def view(
    loan: object,
    address: int,
    writable: bool,
    element: Descriptor,
    axes: list[tuple[int, int]],
    dtype: Any,
    copy: bool | None,
) -> np.ndarray[Any, Any]:
    shape, strides = zip(*axes, strict=True)
    data = (address, not writable)
    interface = {"version": 3, "data": data, "shape": shape, "strides": strides, "typestr": f"|V{element.size}"}
    array = np.asarray(_Lent(loan, interface)).view(dtype_of(element))
    if dtype is None or np.dtype(dtype) == array.dtype:
        return array.copy() if copy else array
    if copy is False:
        raise ValueError(f"an array of `{element}` must be copied to become `{dtype}`")
    return array.astype(dtype)
