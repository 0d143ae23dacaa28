"""Strips of 16 numbers, which numba kernels keep in vector registers.

Left to itself, the compiler passes sums through memory and handles the ends of short rows one
number at a time. LLVM maps a strip to whatever vectors the processor has. Indices are flat and unchecked.
"""

from typing import Any

from llvmlite import ir
from numba import extending, types
from numba.core import cgutils
from numba.extending import models, register_model

WIDTH = 16
intrinsic: Any = extending.intrinsic  # its annotation keeps the first argument, which callers leave out


class Strip(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Strip({dtype})")


@register_model(Strip)
class _StripModel(models.PrimitiveModel):
    def __init__(self, manager: Any, strip: Strip) -> None:
        super().__init__(manager, strip, ir.VectorType(manager.lookup(strip.dtype).get_value_type(), WIDTH))


def _address(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, arguments[0]).data
    strip = context.get_value_type(Strip(signature.args[0].dtype))
    return builder.bitcast(builder.gep(data, [arguments[1]]), strip.as_pointer())


@intrinsic
def load(typing: Any, array: Any, index: Any) -> Any:
    """array.flat[index : index + WIDTH]"""
    return Strip(array.dtype)(array, types.intp), lambda *call: call[1].load(_address(*call), align=4)


@intrinsic
def store(typing: Any, array: Any, index: Any, strip: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[2], _address(context, builder, signature, arguments), align=4)

    return types.void(array, types.intp, strip), build


@intrinsic
def repeat(typing: Any, number: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        blank = context.get_value_type(signature.return_type)(None)
        first = builder.insert_element(blank, arguments[0], cgutils.int32_t(0))
        return builder.shuffle_vector(first, blank, ir.VectorType(cgutils.int32_t, WIDTH)(None))

    return Strip(number)(number), build


@intrinsic
def multiply_add(typing: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c"""

    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(builder.fmul(*arguments[:2], flags=["contract"]), arguments[2], flags=["contract"])

    return a(a, b, c), build


@intrinsic
def total(typing: Any, strip: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        (value,) = arguments
        for half in 8, 4, 2, 1:
            halves = (ir.VectorType(cgutils.int32_t, half)(list(range(k, k + half))) for k in (0, half))
            value = builder.fadd(*[builder.shuffle_vector(value, value, lanes) for lanes in halves])
        return builder.extract_element(value, cgutils.int32_t(0))

    return strip.dtype(strip), build
