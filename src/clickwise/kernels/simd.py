"""Vectors of 64 bytes for kernels: 16 floats or 32 shorts. LLVM splits them on narrower processors.

Indices are flat offsets into C-contiguous arrays, and nothing checks them.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import lower_builtin, models, register_model, type_callable

from clickwise.kernels.jit import intrinsic

LANES = 16
SHORT_LANES = 32
WORD = ir.IntType(32)


class Vector(types.Type):
    def __init__(self, dtype: types.Type, machine_type: ir.VectorType) -> None:
        self.dtype, self.machine_type = dtype, machine_type
        super().__init__(f"Vector({dtype})")


@register_model(Vector)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, vector.machine_type)


FLOATS = Vector(types.float32, ir.VectorType(ir.FloatType(), LANES))
SHORTS = Vector(types.int16, ir.VectorType(ir.IntType(16), SHORT_LANES))
VECTOR_OF = {types.float32: FLOATS, types.int16: SHORTS}
LARGEST_FROM_HEAP = 32 << 20


def padded(size: int, multiple: int = LANES) -> int:
    return -(-size // multiple) * multiple


def aligned(size: int, dtype: Any = np.float32) -> np.ndarray:
    """Zeros that start on a cache line."""
    length = size * np.dtype(dtype).itemsize
    # `zeros` holds the GIL while it clears memory from the heap, and `full` does not. Larger blocks come cleared.
    memory = np.full(length + 64, 0, np.uint8) if length < LARGEST_FROM_HEAP else np.zeros(length + 64, np.uint8)
    start = -memory.ctypes.data % 64
    return memory[start : start + length].view(dtype)


def _address(context: Any, builder: Any, signature: Any, args: Any, pointee: ir.Type) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    index = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [index]), pointee.as_pointer())


def _spread(context: Any, builder: Any, value: Any, given: types.Type, vector: Vector) -> Any:
    if isinstance(given, Vector):
        return value
    blank = ir.Constant(vector.machine_type, ir.Undefined)
    first = builder.insert_element(blank, context.cast(builder, value, given, vector.dtype), WORD(0))
    return builder.shuffle_vector(first, blank, ir.Constant(ir.VectorType(WORD, vector.machine_type.count), None))


def _call(builder: Any, name: str, result: ir.Type, args: list[Any]) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


@intrinsic
def load(typer: Any, array: Any, index: Any) -> Any:
    vector = VECTOR_OF[array.dtype]

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return builder.load(_address(context, builder, signature, args, vector.machine_type), align=2)

    return vector(array, index), build


@intrinsic
def load_as_floats(typer: Any, shorts: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, ir.VectorType(ir.IntType(16), LANES))
        return builder.sitofp(builder.load(address, align=2), FLOATS.machine_type)

    return FLOATS(shorts, index), build


@intrinsic
def broadcast(typer: Any, array: Any, index: Any) -> Any:
    """One element of an array, in every lane."""
    vector = VECTOR_OF[array.dtype]

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        value = builder.load(_address(context, builder, signature, args, vector.machine_type.element))
        return _spread(context, builder, value, vector.dtype, vector)

    return vector(array, index), build


@intrinsic
def store(typer: Any, array: Any, index: Any, value: Any) -> Any:
    vector = VECTOR_OF[array.dtype]

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, vector.machine_type)
        builder.store(_spread(context, builder, args[2], signature.args[2], vector), address, align=2)

    return types.void(array, index, value), build


@intrinsic
def prefetch(typer: Any, array: Any, index: Any) -> Any:
    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        address = _address(context, builder, signature, args, ir.IntType(8))
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), [address, WORD(0), WORD(3), WORD(1)])

    return types.void(array, index), build


def _lanewise(vector: Vector, emit: Callable[..., Any]) -> Callable[..., Any]:
    """Code for an operation on vectors, where a scalar stands for itself in every lane."""

    def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        return emit(
            builder, *(_spread(context, builder, *arg, vector) for arg in zip(args, signature.args, strict=True))
        )

    return build


@intrinsic
def floats(typer: Any, value: Any) -> Any:
    return FLOATS(value), _lanewise(FLOATS, lambda builder, lanes: lanes)


@intrinsic
def shorts(typer: Any, value: Any) -> Any:
    return SHORTS(value), _lanewise(SHORTS, lambda builder, lanes: lanes)


@intrinsic
def fma(typer: Any, a: Any, b: Any, c: Any) -> Any:
    """a * b + c."""
    return FLOATS(a, b, c), _lanewise(
        FLOATS, lambda builder, *args: _call(builder, "llvm.fmuladd.v16f32", FLOATS.machine_type, list(args))
    )


@intrinsic
def sqrt(typer: Any, a: Any) -> Any:
    return FLOATS(a), _lanewise(FLOATS, lambda builder, x: _call(builder, "llvm.sqrt.v16f32", x.type, [x]))


@intrinsic
def if_greater(typer: Any, a: Any, b: Any, then: Any, otherwise: Any) -> Any:
    return FLOATS(a, b, then, otherwise), _lanewise(
        FLOATS, lambda builder, x, y, yes, no: builder.select(builder.fcmp_ordered(">", x, y), yes, no)
    )


@intrinsic
def total(typer: Any, a: Any) -> Any:
    """The lanes' sum, from first to last."""
    return types.float32(a), _lanewise(
        FLOATS,
        lambda builder, x: _call(builder, "llvm.vector.reduce.fadd.v16f32", ir.FloatType(), [ir.FloatType()(0), x]),
    )


@intrinsic
def split_leaf(typer: Any, leaves: Any, leaf: Any, values: Any, threshold: Any, new_leaf: Any) -> Any:
    """Move the lanes that are at `leaf`, and whose value is over the threshold, to `new_leaf`."""

    def emit(builder: Any, now: Any, at: Any, x: Any, limit: Any, new: Any) -> Any:
        moves = builder.and_(builder.icmp_signed("==", now, at), builder.icmp_signed(">", x, limit))
        return builder.select(moves, new, now)

    return SHORTS(leaves, leaf, values, threshold, new_leaf), _lanewise(SHORTS, emit)


def _define(operation: Callable[..., Any], instruction: str) -> None:
    type_callable(operation)(lambda context: lambda a, b: FLOATS if FLOATS in (a, b) else None)
    build = _lanewise(FLOATS, lambda builder, a, b: getattr(builder, instruction)(a, b))
    for operands in ((Vector, Vector), (Vector, types.Number), (types.Number, Vector)):
        lower_builtin(operation, *operands)(build)


_define(operator.add, "fadd")
_define(operator.sub, "fsub")
_define(operator.mul, "fmul")
_define(operator.truediv, "fdiv")
