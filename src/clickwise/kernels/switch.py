"""Choosing among routines by number. Numba would call those of a tuple by their addresses, which it cannot cache."""

from collections.abc import Sequence
from typing import Any

import numba
from numba.core import cgutils

from clickwise.kernels.jit import intrinsic


def switch(routines: Sequence[Any]) -> Any:
    """A function by which a kernel runs `routines[number](*arguments)`. They return nothing."""

    def call(typer: Any, number: Any, arguments: Any) -> Any:
        cases = [(kind, kind.get_call_type(typer, arguments.types, {})) for kind in map(numba.typeof, routines)]

        def build(context: Any, builder: Any, signature: Any, args: Any) -> Any:
            chosen, values = args
            for index, case in enumerate(cases):
                with builder.if_then(builder.icmp_signed("==", chosen, chosen.type(index))):
                    context.get_function(*case)(builder, cgutils.unpack_tuple(builder, values))

        return numba.void(number, arguments), build

    return intrinsic(call)
