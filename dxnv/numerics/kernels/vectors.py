"""SIMD vectors for compiled loops, which keep sums in registers where LLVM alone would not.

A *buffer* is a C-ordered array whose rows are `VECTOR_BYTES` long, and so one vector each. Vectors
take `+`, `-`, `*` and `/`, with each other or with a number on the right. LLVM splits them into
whatever registers the processor has.
"""

import operator
from collections.abc import Callable, Iterable
from typing import Any

import numpy as np
from llvmlite import ir
from numba import types
from numba.core import cgutils, config
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic, lower_builtin, models, register_model, type_callable
from numpy.polynomial import Chebyshev, Polynomial
from numpy.typing import DTypeLike

from dxnv.numerics.matrices import Array, aligned

_FEATURES = get_host_cpu_features() if config.CPU_FEATURES is None else config.CPU_FEATURES
VECTOR_BYTES = 128 if "+avx512f" in _FEATURES else 64
"""Two of the widest x86 registers, so that four vectors of sums keep the processor busy."""

_FIRST = cgutils.intp_t(0)


def new_buffer(n_vectors: int, dtype: DTypeLike) -> Array:
    """A buffer of zeros, of shape (n_vectors, n_lanes)."""
    return aligned((n_vectors, VECTOR_BYTES // np.dtype(dtype).itemsize), dtype)


class _Vector(types.Type):
    def __init__(self, dtype: Any, n_lanes: int) -> None:
        self.dtype, self.n_lanes = dtype, n_lanes
        super().__init__(f"Vector({dtype} x {n_lanes})")

    @classmethod
    def of(cls, buffer: Any) -> "_Vector":
        return cls(buffer.dtype, 8 * VECTOR_BYTES // buffer.dtype.bitwidth)


@register_model(_Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: _Vector) -> None:
        element = manager.lookup(vector.dtype).get_value_type()
        super().__init__(manager, vector, ir.VectorType(element, vector.n_lanes))


def _from_lanes(builder: Any, lanes: list[Any]) -> Any:
    vector = ir.Constant(ir.VectorType(lanes[0].type, len(lanes)), ir.Undefined)
    for number, lane in enumerate(lanes):
        vector = builder.insert_element(vector, lane, cgutils.int32_t(number))
    return vector


def _as_vector(context: Any, builder: Any, value: Any, given: Any, wanted: _Vector) -> Any:
    """A vector as it is, or a number in every lane."""
    if isinstance(given, _Vector):
        return value
    first = _from_lanes(builder, [context.cast(builder, value, given, wanted.dtype)])
    zeros = ir.Constant(ir.VectorType(cgutils.int32_t, wanted.n_lanes), None)
    return builder.shuffle_vector(first, first, zeros)


def _binary(name: Any, build: Callable[[Any, Any, Any], Any]) -> None:
    """Define the function `name` for a vector, and another or a number."""

    @type_callable(name)
    def result_type(_: Any) -> Any:
        return lambda left, right: left if isinstance(left, _Vector) else None

    @lower_builtin(name, _Vector, types.Any)
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        left, right = signature.args
        return build(builder, arguments[0], _as_vector(context, builder, arguments[1], right, left))


def _call(builder: Any, name: str, vector: Any) -> Any:
    """One of LLVM's own functions, of each lane."""
    full_name = f"llvm.{name}.v{vector.type.count}{vector.type.element.intrinsic_name}"
    signature = ir.FunctionType(vector.type, [vector.type])
    function = cgutils.get_or_insert_function(builder.module, signature, full_name)
    return builder.call(function, [vector])


def _unary(name: str) -> Any:
    def typed(_: Any, vector: Any) -> Any:
        return vector(vector), lambda _, builder, __, arguments: _call(builder, name, arguments[0])

    return intrinsic(typed)


def if_nan(vector: Any, replacement: Any) -> Any:
    """`vector` with `replacement` in place of NaN. It exists only in compiled code."""
    raise NotImplementedError


_binary(operator.add, ir.IRBuilder.fadd)
_binary(operator.iadd, ir.IRBuilder.fadd)
_binary(operator.sub, ir.IRBuilder.fsub)
_binary(operator.mul, ir.IRBuilder.fmul)
_binary(operator.truediv, ir.IRBuilder.fdiv)
_binary(np.minimum, lambda builder, a, b: builder.select(builder.fcmp_ordered("<", a, b), a, b))
_binary(np.maximum, lambda builder, a, b: builder.select(builder.fcmp_ordered(">", a, b), a, b))
_binary(if_nan, lambda builder, a, b: builder.select(builder.fcmp_ordered("==", a, a), a, b))
absolute = _unary("fabs")
floor = _unary("floor")
sqrt = _unary("sqrt")


@intrinsic
def if_less(_: Any, left: Any, right: Any, then: Any, otherwise: Any) -> Any:
    """For each lane of four vectors: `then if left < right else otherwise`."""

    def generate(_: Any, builder: Any, __: Any, arguments: Any) -> Any:
        return builder.select(builder.fcmp_ordered("<", *arguments[:2]), *arguments[2:])

    return then(left, right, then, otherwise), generate


def interpolant(function: Callable[[Array], Array], degree: int, low: float, high: float) -> Array:
    """The coefficients, constant first, of the Chebyshev interpolant of `function`."""
    return Chebyshev.interpolate(function, degree, domain=[low, high]).convert(kind=Polynomial).coef


def exp2_coefficients(bits: int) -> Array:
    """The polynomial for 2 ** -t with |t| up to 1/2, about as exact as a float of so many bits."""
    if bits == 32:
        return interpolant(lambda t: 0.5**t, degree=5, low=-0.5, high=0.5)
    # An interpolant would be no more exact than its own rounding, so this is Taylor's series.
    return np.cumprod([1, *(-np.log(2) / np.arange(1, 13))])


@intrinsic
def exp2_negative(_: Any, t: Any) -> Any:
    """2 ** -t, for t in [0, 100]: a polynomial in its fraction, with the rest off its exponent."""
    bits = t.dtype.bitwidth

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        floats = arguments[0].type
        integers = ir.VectorType(ir.IntType(bits), t.n_lanes)
        whole = _call(builder, "rint", arguments[0])
        fraction = builder.fsub(arguments[0], whole)
        total, *others = map(floats, exp2_coefficients(bits)[::-1].tolist())
        for coefficient in others:
            total = builder.fadd(builder.fmul(total, fraction), coefficient)
        power = builder.fptosi(whole, ir.VectorType(cgutils.int32_t, t.n_lanes))
        power = builder.zext(power, integers) if bits > 32 else power
        power = builder.shl(power, integers(int(np.finfo(str(t.dtype)).nmant)))
        return builder.bitcast(builder.sub(builder.bitcast(total, integers), power), floats)

    return t(t), generate


def _address(context: Any, builder: Any, array_type: Any, array: Any, indices: list[Any]) -> Any:
    structure = context.make_array(array_type)(context, builder, array)
    return cgutils.get_item_pointer(context, builder, array_type, structure, indices)


@intrinsic
def zeros(_: Any, buffer: Any) -> Any:
    """A vector of zeros, like those of `buffer`."""
    vector = _Vector.of(buffer)
    return vector(buffer), lambda context, *_: context.get_constant_null(vector)


def _loader(count: int) -> Any:
    def typed(_: Any, buffer: Any, number: Any) -> Any:
        vector = _Vector(buffer.dtype, count * _Vector.of(buffer).n_lanes)

        def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
            address = _address(context, builder, buffer, arguments[0], [arguments[1], _FIRST])
            return builder.load(_pointer(builder, address, context.get_value_type(vector)), align=4)

        return vector(buffer, types.intp), generate

    return intrinsic(typed)


load = _loader(1)
"""`load(buffer, number)` is the vector `buffer[number]`."""
load_two = _loader(2)
"""That and the next, as one vector. A long chain of operations on it overlaps their latencies."""


@intrinsic
def store(_: Any, buffer: Any, number: Any, vector: Any) -> Any:
    """Write `vector` to `buffer`, from `buffer[number]` on."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address = _address(context, builder, buffer, arguments[0], [arguments[1], _FIRST])
        value = arguments[2]
        builder.store(value, _pointer(builder, address, value.type), align=4)
        return context.get_dummy_value()

    return types.void(buffer, types.intp, vector), generate


@intrinsic
def entry(_: Any, matrix: Any, row: Any, column: Any) -> Any:
    """`matrix[row, column]`, without the test for negative indices that slows an inner loop."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.load(_address(context, builder, matrix, arguments[0], list(arguments[1:])))

    return matrix.dtype(matrix, types.intp, types.intp), generate


@intrinsic
def prefetch(_: Any, X: Any, row: Any, column: Any) -> Any:
    """Start to bring `X[row, column]` into cache. It may lie outside `X`."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        address = _address(context, builder, X, arguments[0], list(arguments[1:]))
        signature = ir.FunctionType(ir.VoidType(), [cgutils.voidptr_t, *[cgutils.int32_t] * 3])
        function = cgutils.get_or_insert_function(builder.module, signature, "llvm.prefetch.p0")
        hints = map(cgutils.int32_t, (0, 2, 1))
        builder.call(function, [builder.bitcast(address, cgutils.voidptr_t), *hints])
        return context.get_dummy_value()

    return types.void(X, types.intp, types.intp), generate


def _shuffled(builder: Any, first: Any, second: Any, lanes: Iterable[int]) -> Any:
    """These lanes of `first` and `second` laid end to end."""
    numbers = list(lanes)
    mask = ir.VectorType(cgutils.int32_t, len(numbers))(numbers)
    return builder.shuffle_vector(first, second, mask)


def _pointer(builder: Any, address: Any, vector_type: Any) -> Any:
    return builder.bitcast(address, vector_type.as_pointer())


@intrinsic
def transpose(_: Any, X: Any, top: Any, left: Any, out: Any, lane: Any) -> Any:
    """`out[left:, lane:][:4, :8] = X[top:, left:][:8, :4].T`, for two matrices of one type."""

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        source, row, column, target, place = arguments
        four = ir.VectorType(context.get_value_type(X.dtype), 4)
        rows = []
        for down in range(8):
            address = _address(
                context, builder, X, source, [builder.add(row, row.type(down)), column]
            )
            rows.append(builder.load(_pointer(builder, address, four), align=4))
        # Each half of a vector is a 4 x 4 transposition, as processors shuffle within halves.
        a, b, c, d = (_shuffled(builder, rows[i], rows[i + 4], range(8)) for i in range(4))
        for pair in 0, 2:
            zipped = [half + pair + lane for half in (0, 4) for lane in (0, 8, 1, 9)]
            upper, lower = _shuffled(builder, a, b, zipped), _shuffled(builder, c, d, zipped)
            for one in 0, 1:
                joined = [half + 2 * one + lane for half in (0, 4) for lane in (0, 1, 8, 9)]
                vector = _shuffled(builder, upper, lower, joined)
                number = builder.add(column, column.type(pair + one))
                address = _address(context, builder, out, target, [number, place])
                builder.store(vector, _pointer(builder, address, vector.type), align=4)
        return context.get_dummy_value()

    return types.void(X, types.intp, types.intp, out, types.intp), generate


@intrinsic
def load_row(_: Any, matrix: Any, row: Any, buffer: Any) -> Any:
    """`matrix[row]`, which has as many lanes as `buffer`, in the more precise of their types."""
    vector = _Vector(max(matrix.dtype, buffer.dtype), _Vector.of(buffer).n_lanes)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        given = ir.VectorType(context.get_value_type(matrix.dtype), vector.n_lanes)
        address = _address(context, builder, matrix, arguments[0], [arguments[1], _FIRST])
        values = builder.load(_pointer(builder, address, given), align=4)
        wanted = context.get_value_type(vector)
        return values if given == wanted else builder.fpext(values, wanted)

    return vector(matrix, types.intp, buffer), generate


@intrinsic
def widened(_: Any, vector: Any) -> Any:
    """A float32 `vector` in float64."""
    wide = _Vector(types.float64, vector.n_lanes)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        return builder.fpext(arguments[0], context.get_value_type(wide))

    return wide(vector), generate


@intrinsic
def rounded_for(_: Any, buffer: Any, vector: Any) -> Any:
    """`vector` in the type of `buffer`, which is no more precise."""
    wanted = _Vector.of(buffer)

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        if wanted == vector:
            return arguments[1]
        return builder.fptrunc(arguments[1], context.get_value_type(wanted))

    return wanted(buffer, vector), generate


@intrinsic
def interpolate(_: Any, table: Any, row: Any, steps: Any, fractions: Any) -> Any:
    """For each lane, the value that lies `fraction` of the way from `table[row, step]` to the next.

    `steps` are floats with whole values.
    """

    def generate(context: Any, builder: Any, _: Any, arguments: Any) -> Any:
        start = _address(context, builder, table, arguments[0], [arguments[1], _FIRST])
        floats = arguments[2].type
        indices = builder.fptosi(arguments[2], ir.VectorType(cgutils.int32_t, floats.count))
        # Two neighbours are loaded as one wide number, which halves the loads.
        wide = ir.DoubleType() if steps.dtype.bitwidth == 32 else ir.IntType(128)
        pairs = []
        for lane in range(floats.count):
            index = builder.extract_element(indices, cgutils.int32_t(lane))
            address = builder.gep(start, [builder.zext(index, cgutils.intp_t)])
            pairs.append(builder.load(_pointer(builder, address, wide), align=4))
        both = builder.bitcast(
            _from_lanes(builder, pairs), ir.VectorType(floats.element, 2 * floats.count)
        )
        low, high = (_shuffled(builder, both, both, range(i, both.type.count, 2)) for i in (0, 1))
        return builder.fadd(low, builder.fmul(arguments[3], builder.fsub(high, low)))

    return steps(table, types.intp, steps, steps), generate
