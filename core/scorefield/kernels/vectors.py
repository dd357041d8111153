"""Vectors of float32 as values in compiled loops, with +, −, * and / on them and on numbers.

LLVM maps each onto the registers that the processor has. So a loop is vector instructions by construction, however
short it is and whatever its arrays may overlap. Nothing here checks a bound.
"""

import operator
from collections.abc import Callable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.typing import NDArray

Vector = Any
"""The annotation of a vector."""
Memory = NDArray[np.float32]
"""A flat, contiguous array."""

LANES = 16
"""The width of a narrow vector, which fills a cache line."""
WIDE = 4 * LANES
"""The width of a wide one, whose four independent parts keep a processor's pipelines full."""

_FLOAT, _INDEX = ir.FloatType(), ir.IntType(32)


class _VectorType(types.Type):
    def __init__(self, width: int) -> None:
        self.width, self.in_llvm = width, ir.VectorType(_FLOAT, width)
        super().__init__(name=f"Vector{width}")


@register_model(_VectorType)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, kind: _VectorType) -> None:
        super().__init__(manager, kind, kind.in_llvm)  # type: ignore[no-untyped-call]


def aligned_zeros(size: int) -> Memory:
    """Zeros that start on a cache line, so that no vector straddles two."""
    memory = np.zeros(size + LANES, np.float32)
    return memory[-memory.ctypes.data // memory.itemsize % LANES :][:size]


def _instruction(typer: Callable[..., Any]) -> Any:
    """Turn a function from numba's types to a signature and its code into one that compiled loops can call."""
    return intrinsic(prefer_literal=True)(typer)


def _pointer(context: Any, builder: Any, kind: Any, array: Any, at: Any, to: Any) -> Any:
    return builder.bitcast(builder.gep(context.make_array(kind)(context, builder, array).data, [at]), to.as_pointer())


def _pick(builder: Any, first: Any, second: Any, lanes: Any) -> Any:
    return builder.shuffle_vector(first, second, ir.Constant(ir.VectorType(_INDEX, len(lanes)), list(lanes)))


def _spread(context: Any, builder: Any, value: Any, kind: Any, width: int) -> Any:
    """A vector as it is, and a number in every lane."""
    if isinstance(kind, _VectorType):
        return value
    empty = ir.Constant(ir.VectorType(_FLOAT, 1), ir.Undefined)
    single = builder.insert_element(empty, context.cast(builder, value, kind, types.float32), _INDEX(0))
    return _pick(builder, single, single, [0] * width)


def _call(builder: Any, name: str, result: Any, *values: Any, **flags: Any) -> Any:
    kind = ir.FunctionType(result, [value.type for value in values])
    function = cgutils.get_or_insert_function(builder.module, kind, f"llvm.{name}.v{values[-1].type.count}f32")
    return builder.call(function, values, **flags)


@_instruction
def load(_: Any, array: Any, at: Any, width: Any) -> Any:
    """The `width` numbers of a `Memory` from `at` on. The width must be a constant."""
    vector = _VectorType(width.literal_value)

    def code(context: Any, builder: Any, _: Any, values: Any) -> Any:
        return builder.load(_pointer(context, builder, array, values[0], values[1], vector.in_llvm), align=4)

    return vector(array, types.intp, width), code


@_instruction
def store(_: Any, array: Any, at: Any, vector: Any) -> Any:
    """The inverse of `load`."""

    def code(context: Any, builder: Any, _: Any, values: Any) -> None:
        builder.store(values[2], _pointer(context, builder, array, values[0], values[1], vector.in_llvm), align=4)

    return types.void(array, types.intp, vector), code


@_instruction
def prefetch(_: Any, array: Any, at: Any) -> Any:
    """Start to bring the cache line there into the second-level cache. Any place is safe, even past the end."""

    def code(context: Any, builder: Any, _: Any, values: Any) -> None:
        pointer = _pointer(context, builder, array, values[0], values[1], ir.IntType(8))
        kind = ir.FunctionType(ir.VoidType(), [pointer.type, _INDEX, _INDEX, _INDEX])
        function = cgutils.get_or_insert_function(builder.module, kind, "llvm.prefetch.p0")
        builder.call(function, [pointer, _INDEX(0), _INDEX(2), _INDEX(1)])  # to read, for a while, as data

    return types.void(array, types.intp), code


@_instruction
def zeros(_: Any, width: Any) -> Any:
    """A vector of zeros. The width must be a constant."""
    vector = _VectorType(width.literal_value)
    return vector(width), lambda *_: ir.Constant(vector.in_llvm, None)


@_instruction
def join(_: Any, first: Any, second: Any) -> Any:
    """Two vectors as one of twice the width."""
    both = _VectorType(2 * first.width)
    return both(first, second), lambda _, builder, __, values: _pick(builder, values[0], values[1], range(both.width))


@_instruction
def quarters(_: Any, wide: Any) -> Any:
    """The four narrow parts of a wide vector."""

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        parts = [_pick(builder, values[0], values[0], range(at, at + LANES)) for at in range(0, WIDE, LANES)]
        return context.make_tuple(builder, signature.return_type, parts)

    return types.UniTuple(_VectorType(LANES), 4)(wide), code


@_instruction
def total(_: Any, vector: Any) -> Any:
    """The sum over the lanes."""

    def code(_: Any, builder: Any, __: Any, values: Any) -> Any:
        return _call(builder, "vector.reduce.fadd", _FLOAT, _FLOAT(0), values[0], fastmath=("reassoc", "nsz"))

    return types.float32(vector), code


@_instruction
def partners(_: Any, vector: Any, distance: Any) -> Any:
    """The vector with lanes i and i ^ `distance` exchanged. The distance must be a constant."""
    lanes = [lane ^ distance.literal_value for lane in range(vector.width)]
    return vector(vector, distance), lambda _, builder, __, values: _pick(builder, values[0], values[0], lanes)


@_instruction
def square_root(_: Any, vector: Any) -> Any:
    return vector(vector), lambda _, builder, __, values: _call(builder, "sqrt", vector.in_llvm, values[0])


@_instruction
def negate_where_odd(_: Any, vector: Any, bits: Any) -> Any:
    """The vector with the opposite sign in each lane where the last bit of `bits` is set."""

    def code(_: Any, builder: Any, __: Any, values: Any) -> Any:
        whole = ir.VectorType(_INDEX, vector.width)
        own, other = (builder.bitcast(value, whole) for value in values)
        signs = builder.shl(other, ir.Constant(whole, [31] * vector.width))
        return builder.bitcast(builder.xor(own, signs), vector.in_llvm)

    return vector(vector, bits), code


def _define(operations: list[Any], emit: Callable[[Any, Any, Any], Any]) -> None:
    """Let Python's operations work lane by lane, on two vectors or on one and a number."""

    def typer(first: Any, second: Any) -> Any:
        return next((kind for kind in (first, second) if isinstance(kind, _VectorType)), None)

    def code(context: Any, builder: Any, signature: Any, values: Any) -> Any:
        pairs = zip(values, signature.args, strict=True)
        return emit(builder, *(_spread(context, builder, *pair, signature.return_type.width) for pair in pairs))

    for operation in operations:
        declare: Any = type_callable(operation)
        declare(lambda _: typer)
        for kinds in ((_VectorType, _VectorType), (_VectorType, types.Number), (types.Number, _VectorType)):
            lower_builtin(operation, *kinds)(code)


_define([operator.add, operator.iadd], lambda builder, *pair: builder.fadd(*pair, flags=["contract"]))
_define([operator.sub, operator.isub], lambda builder, *pair: builder.fsub(*pair, flags=["contract"]))
_define([operator.mul, operator.imul], lambda builder, *pair: builder.fmul(*pair, flags=["contract"]))
_define([operator.truediv], lambda builder, *pair: builder.fdiv(*pair))
_define([min], lambda builder, *pair: _call(builder, "minnum", pair[0].type, *pair))
_define([max], lambda builder, *pair: _call(builder, "maxnum", pair[0].type, *pair))
