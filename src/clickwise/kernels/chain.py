"""Running many bound kernels in one call from Python.

Their arguments are unboxed once, into frames. A run then gives up the interpreter only once, and so waits at most
once for another thread to hand it back.
"""

from collections.abc import Iterable, Iterator, Sequence
from functools import cache, partial
from itertools import groupby
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core.registry import cpu_target

from clickwise.kernels.jit import Bound, FixedKernel, fixed_kernel, intrinsic, kernel
from clickwise.kernels.prepared import Call

_DROPPED_RESULT = types.UniTuple(types.int64, 8)  # Room for the few numbers that a kernel may give.


def _frame_type(context: Any, arguments: Any) -> ir.LiteralStructType:
    """The address of a function that takes the frame, that of the kernel, and the kernel's arguments."""
    return ir.LiteralStructType([context.get_value_type(each) for each in (types.intp, types.intp, arguments)])


def _call_at(context: Any, builder: Any, address: Any, argument_types: Sequence[Any], arguments: Sequence[Any]) -> None:
    """Call a function that Numba compiled, and pass on any error of its."""
    convention = context.call_conv
    function = builder.inttoptr(address, convention.get_function_type(_DROPPED_RESULT, argument_types).as_pointer())
    status, _ = convention.call_function(builder, function, _DROPPED_RESULT, argument_types, arguments)
    with builder.if_then(status.is_error, likely=False):
        convention.return_status_propagate(builder, status)


def _define_caller(context: Any, module: ir.Module, argument_types: Any) -> ir.Function:
    convention = context.call_conv
    caller = ir.Function(module, convention.get_function_type(_DROPPED_RESULT, [types.intp]), "call_frame")
    caller.linkage, builder = "private", ir.IRBuilder(caller.append_basic_block())
    (address,) = convention.decode_arguments(builder, [types.intp], caller)
    frame = builder.load(builder.inttoptr(address, _frame_type(context, argument_types).as_pointer()))
    arguments = [builder.extract_value(frame, [2, at]) for at in range(len(argument_types))]
    _call_at(context, builder, builder.extract_value(frame, 1), argument_types, arguments)
    convention.return_value(builder, context.get_constant_null(_DROPPED_RESULT))
    return caller


@intrinsic
def _store(typer: Any, frame: Any, entry: Any, arguments: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        caller = builder.ptrtoint(_define_caller(context, builder.module, arguments), args[1].type)
        content = _frame_type(context, arguments)(ir.Undefined)
        for at, value in enumerate([caller, *args[1:]]):
            content = builder.insert_value(content, value, at)
        builder.store(content, builder.inttoptr(args[0], content.type.as_pointer()))

    return types.none(frame, entry, arguments), generate


@intrinsic
def _call(typer: Any, frame: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> None:
        _call_at(context, builder, builder.load(builder.inttoptr(args[0], args[0].type.as_pointer())), [frame], args)

    return types.none(frame), generate


@kernel
def _write_frame(frame: int, entry: int, arguments: tuple[Any, ...]) -> None:
    _store(frame, entry, arguments)


@fixed_kernel
def _run(frames: np.ndarray) -> None:
    for frame in frames:
        _call(frame)


def _leaves(nested: Any) -> Iterator[Any]:
    """Of values, or of their types. Numba passes a tuple as its members, and so a frame names no class of ours."""
    for each in nested:
        yield from _leaves(each) if isinstance(each, tuple | types.BaseTuple) else [each]


@cache
def _framing(of: FixedKernel) -> tuple[Any, int, int]:
    """What writes a frame for a kernel, the kernel's address, and the frame's size."""
    compiled, context = of.compiled, cpu_target.target_context
    arguments = types.Tuple(list(_leaves(compiled.signature.args)))
    entry = compiled.library.get_pointer_to_function(compiled.fndesc.llvm_func_name)
    size = context.get_abi_sizeof(_frame_type(context, arguments))
    return _write_frame.compile((types.intp, types.intp, arguments)), entry, size


class _Chain(partial[None]):
    held: Any  # The frames, and the arrays that they point into.


def _chain(calls: list[Bound]) -> Call:
    framings = [_framing(call.kernel) for call in calls]
    ends = np.cumsum([0, *(size for _, _, size in framings)])
    memory = np.empty(ends[-1], np.uint8)
    frames = ends[:-1] + memory.ctypes.data
    for call, (write, entry, _), frame in zip(calls, framings, frames.tolist(), strict=True):
        write(frame, entry, tuple(_leaves(call.args)))
    running = _run.bound(frames)
    chain = _Chain(running.func, *running.args)
    chain.held = memory, calls
    return chain


def chained(calls: Iterable[Call]) -> list[Call]:
    """Calls that do the same, with each run of kernels as one."""
    runs: Any = groupby(calls, lambda call: isinstance(call, Bound))
    return [call for are_kernels, run in runs for call in ([_chain(list(run))] if are_kernels else run)]
