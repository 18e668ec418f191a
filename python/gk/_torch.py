"""gk's functions in PyTorch's autograd."""

import functools
import importlib
from collections.abc import Callable, Sequence
from typing import Any

from ._errors import refusal
from ._gk import Array, Function, swap_random_state
from ._module import compile


@functools.cache
def _pullback(wanted: tuple[bool, ...]) -> Any:
    """A function of `f`, its arguments and `dy`, which gives the gradient of each argument that is wanted."""
    numbers = range(len(wanted))
    chosen = [number for number in numbers if wanted[number]]
    types, params = ", ".join(f"A{n}" for n in numbers), ", ".join(f"a{n}: A{n}" for n in numbers)
    args = ", ".join(f"x.{chosen.index(n)}" if wanted[n] else f"a{n}" for n in numbers)
    x, gradients = ("".join(f"{stem}{n}, " for n in chosen) for stem in "aA")
    header = f"fn backward<{types}, Y>(f: fn({types}) -> Y, {params}, dy: Y) -> ({gradients})"
    return compile(f"{header} {{ vjp(|x| f({args}), ({x}), dy).1 }}", name="<torch_function>").backward


@functools.cache
def _autograd_function() -> Any:
    torch = importlib.import_module("torch")

    def tensor(value: object, like: Any) -> Any:
        if isinstance(value, Array):
            return torch.from_dlpack(value)
        if not isinstance(value, int | float):
            raise refusal("a function in PyTorch's autograd must give an array, a number, or a tuple of those")
        is_float = isinstance(value, float) and like is not None
        return like.new_tensor(value) if is_float else torch.tensor(value)

    def forward(context: Any, function: Function, *args: Any) -> Any:
        tensors = [arg for arg in args if torch.is_tensor(arg)]
        context.save_for_backward(*tensors)
        context.others = {number: arg for number, arg in enumerate(args) if not torch.is_tensor(arg)}
        context.function, context.random = function, swap_random_state(None)
        result = function(*(arg.detach() if torch.is_tensor(arg) else arg for arg in args))
        context.is_tuple = type(result) is tuple
        like = next((arg for arg in tensors if arg.is_floating_point()), None)
        outputs = tuple(tensor(part, like) for part in (result if context.is_tuple else [result]))
        return outputs if context.is_tuple else outputs[0]

    def backward(context: Any, *seeds: Any) -> Sequence[Any]:
        wanted, saved = context.needs_input_grad[1:], (tensor.detach() for tensor in context.saved_tensors)
        args = [context.others[number] if number in context.others else next(saved) for number in range(len(wanted))]
        dy = tuple(seed.detach().resolve_conj().resolve_neg() if seed.ndim else seed.item() for seed in seeds)
        later = swap_random_state(context.random)
        try:
            shares = iter(_pullback(wanted)(context.function, *args, dy if context.is_tuple else dy[0]))
        finally:
            swap_random_state(later)
        return None, *(
            tensor(next(shares), arg) if is_wanted else None for arg, is_wanted in zip(args, wanted, strict=True)
        )

    once = torch.autograd.function.once_differentiable
    methods = {"forward": staticmethod(forward), "backward": staticmethod(once(backward))}
    return type("Gk", (torch.autograd.Function,), methods)


def torch_function(function: Function) -> Callable[..., Any]:
    """`function` as a step of PyTorch's autograd. It takes its arguments by position, and gives tensors.

    The backward pass runs it again under `vjp`, with the same random numbers, so it may not write to its arguments.
    """
    if not isinstance(function, Function):
        raise refusal("`torch_function` takes a function of a module")
    apply = _autograd_function().apply

    @functools.wraps(function, updated=())
    def call(*args: Any) -> Any:
        return apply(function, *args)

    return call
