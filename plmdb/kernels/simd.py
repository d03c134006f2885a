"""A vector type for Numba and the few primitives that every kernel is written over.

This is the only file that knows instruction sets. It follows Numba's target, so
NUMBA_CPU_NAME and NUMBA_CPU_FEATURES force one, and the cache keeps them apart.
Offsets count elements from the start of a C-contiguous array and are not checked.
"""

import operator
from collections.abc import Callable
from typing import Any

import numba
from llvmlite import ir
from numba import types
from numba.core import cgutils, codegen, config
from numba.extending import intrinsic, models, overload, register_model

from plmdb.kernels.caching import KernelCache


def _instruction_set() -> str:
    listed = config.CPU_FEATURES
    features = set((codegen.get_host_cpu_features() if listed is None else listed).split(","))
    if {"+avx512vnni", "+avx512bw"} <= features:
        return "avx512-vnni"
    if "+avx2" in features:
        return "avx2-vnni" if "+avxvnni" in features else "avx2"
    return "portable"


INSTRUCTION_SET = _instruction_set()
_REGISTER_LANES = 16 if INSTRUCTION_SET == "avx512-vnni" else 8
# With 32 registers, a vector of two lets each broadcast serve two products.
LANES = 32 if INSTRUCTION_SET == "avx512-vnni" else 8

# Kernels never allocate, so they can do without reference counts.
_OPTIONS = {"nogil": True, "error_model": "numpy", "_nrt": False, "no_cfunc_wrapper": True}
helper: Callable[..., Any] = numba.jit(no_cpython_wrapper=True, **_OPTIONS)
inline: Callable[..., Any] = numba.jit(no_cpython_wrapper=True, forceinline=True, **_OPTIONS)
primitive: Callable[..., Any] = intrinsic


def kernel(function: Callable[..., Any], nogil: bool = True) -> Any:
    """A function of this folder that Python calls. It is compiled on first use, and cached."""
    dispatcher = numba.jit(**_OPTIONS | {"nogil": nogil})(function)
    dispatcher._cache = KernelCache(function)
    return dispatcher


def brief_kernel(function: Callable[..., Any]) -> Any:
    """One that takes less time than handing the GIL to another thread and waiting to get it back."""
    return kernel(function, nogil=False)


class Vector(types.Type):
    def __init__(self, dtype: Any) -> None:
        self.dtype = dtype
        super().__init__(f"Vector({dtype})")


INTS, FLOATS, BYTES = Vector(types.int32), Vector(types.float32), Vector(types.int8)
BYTE_LANES = 64  # on every instruction set; narrower ones take several registers
TABLE_WORDS = 32  # that `look_up` chooses among
_I8, _I16, _I32 = ir.IntType(8), ir.IntType(16), ir.IntType(32)
_INTS, _FLOATS = ir.VectorType(_I32, LANES), ir.VectorType(ir.FloatType(), LANES)
_BYTES = ir.VectorType(_I8, BYTE_LANES)


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector) -> None:
        super().__init__(manager, vector, {FLOATS: _FLOATS, INTS: _INTS, BYTES: _BYTES}[vector])


def _vector_of(scalar: Any) -> Vector:
    return FLOATS if isinstance(scalar, types.Float) else INTS


def _shuffle(builder: Any, first: Any, second: Any, picks: Any) -> Any:
    picks = list(picks)
    return builder.shuffle_vector(first, second, ir.VectorType(_I32, len(picks))(picks))


def _broadcast(builder: Any, scalar: Any) -> Any:
    one = builder.insert_element(ir.VectorType(scalar.type, 1)(None), scalar, _I32(0))
    return _shuffle(builder, one, one, [0] * (BYTE_LANES if scalar.type == _I8 else LANES))


def _call(builder: Any, name: str, result: Any, *args: Any) -> Any:
    signature = ir.FunctionType(result, [arg.type for arg in args])
    return builder.call(cgutils.get_or_insert_function(builder.module, signature, name), args)


def _lanewise(result: Any, operands: tuple[Any, ...], emit: Callable[..., Any]) -> Any:
    """An intrinsic's definition in which scalar operands are broadcast first."""
    kind = next((t for t in operands if isinstance(t, Vector)), None) or _vector_of(operands[0])

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        vectors = [
            value if isinstance(given, Vector) else _broadcast(builder, context.cast(builder, value, given, kind.dtype))
            for value, given in zip(args, signature.args, strict=True)
        ]
        return emit(builder, *vectors)

    return (result or kind)(*operands), generate


def _operator(function: Any, on_ints: str, on_floats: str = "") -> None:
    @primitive
    def apply(_: Any, a: Any, b: Any) -> Any:
        name = on_floats if FLOATS in (a, b) else on_ints
        return _lanewise(None, (a, b), lambda builder, x, y: getattr(builder, name)(x, y))

    @overload(function, jit_options={"forceinline": True})
    def on_vectors(a, b):  # type: ignore[no-untyped-def]  # Numba compares both signatures
        if isinstance(a, Vector) or isinstance(b, Vector):
            return lambda a, b: apply(a, b)
        return None


_operator(operator.add, "add", "fadd")
_operator(operator.sub, "sub", "fsub")
_operator(operator.mul, "mul", "fmul")
_operator(operator.truediv, "", "fdiv")
_operator(operator.lshift, "shl")
_operator(operator.and_, "and_")
_operator(operator.or_, "or_")
_operator(operator.xor, "xor")


def _compare(builder: Any, relation: str, a: Any, b: Any) -> Any:
    return (builder.fcmp_ordered if a.type == _FLOATS else builder.icmp_signed)(relation, a, b)


@primitive
def splat(_: Any, scalar: Any) -> Any:
    return _lanewise(None, (scalar,), lambda builder, x: x)


@primitive
def splat_bytes(_: Any, scalar: Any) -> Any:
    return BYTES(types.int8), lambda context, builder, signature, args: _broadcast(builder, args[0])


@primitive
def maximum(_: Any, a: Any, b: Any) -> Any:
    return _lanewise(None, (a, b), lambda ir_, x, y: ir_.select(_compare(ir_, ">", x, y), x, y))


@primitive
def minimum(_: Any, a: Any, b: Any) -> Any:
    return _lanewise(None, (a, b), lambda ir_, x, y: ir_.select(_compare(ir_, "<", x, y), x, y))


@primitive
def multiply_add(_: Any, a: Any, b: Any, c: Any) -> Any:
    name = f"llvm.fmuladd.v{LANES}f32"
    return _lanewise(FLOATS, (a, b, c), lambda builder, *xs: _call(builder, name, _FLOATS, *xs))


@primitive
def square_root(_: Any, a: Any) -> Any:
    name = f"llvm.sqrt.v{LANES}f32"
    return _lanewise(FLOATS, (a,), lambda builder, x: _call(builder, name, _FLOATS, x))


@primitive
def to_floats(_: Any, a: Any) -> Any:
    return _lanewise(FLOATS, (a,), lambda builder, x: builder.sitofp(x, _FLOATS))


@primitive
def reinterpret(_: Any, a: Any) -> Any:
    """The same bits as the other kind of vector."""
    result, llvm = (INTS, _INTS) if a == FLOATS else (FLOATS, _FLOATS)
    return _lanewise(result, (a,), lambda builder, x: builder.bitcast(x, llvm))


@primitive
def greater_lanes(_: Any, a: Any, b: Any) -> Any:
    """An integer with a bit for each lane in which a > b."""

    def emit(builder: Any, x: Any, y: Any) -> Any:
        return builder.zext(builder.bitcast(_compare(builder, ">", x, y), ir.IntType(LANES)), ir.IntType(64))

    return _lanewise(types.int64, (a, b), emit)


@primitive
def lowest_bit(_: Any, bits: Any) -> Any:
    return types.int64(types.int64), lambda context, builder, signature, args: builder.cttz(args[0], ir.IntType(1)(0))


@primitive
def largest(_: Any, a: Any) -> Any:
    """The largest lane."""

    def emit(builder: Any, x: Any) -> Any:
        for bit in range(x.type.count.bit_length() - 1):
            other = _shuffle(builder, x, x, (lane ^ (1 << bit) for lane in range(x.type.count)))
            x = builder.select(_compare(builder, ">", x, other), x, other)
        return builder.extract_element(x, _I32(0))

    return _lanewise(a.dtype, (a,), emit)


@primitive
def first_lanes(_: Any, a: Any, count: Any) -> Any:
    """`a` with zeros from lane `count` on."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        limit = _broadcast(builder, context.cast(builder, args[1], count, types.int32))
        kept = builder.icmp_signed("<", _INTS(list(range(LANES))), limit)
        return builder.select(kept, args[0], args[0].type(None))

    return a(a, count), generate


def _shift(builder: Any, x: Any, fill: Any, by: int) -> Any:
    return _shuffle(builder, fill, x, range(LANES - by, 2 * LANES - by))


@primitive
def shift_in(_: Any, a: Any, first: Any) -> Any:
    """Move every lane up by one and put `first` in lane 0."""
    return _lanewise(None, (a, first), lambda builder, x, fill: _shift(builder, x, fill, 1))


@primitive
def rotate(_: Any, a: Any) -> Any:
    """Move every lane up by one, and the last to lane 0."""
    return _lanewise(None, (a,), lambda ir_, x: _shuffle(ir_, x, x, [x.type.count - 1, *range(x.type.count - 1)]))


@primitive
def add_saturated(_: Any, a: Any, b: Any) -> Any:
    """For BYTES."""
    return _lanewise(
        BYTES, (a, b), lambda builder, x, y: _call(builder, f"llvm.sadd.sat.v{BYTE_LANES}i8", _BYTES, x, y)
    )


@primitive
def decaying_maximum(_: Any, a: Any, decay: Any) -> Any:
    """Lane i becomes the maximum over j <= i of a[j] - (i - j) * decay, for decay >= 0."""

    def emit(builder: Any, x: Any, step: Any) -> Any:
        for bit in range(LANES.bit_length() - 1):
            earlier = _shuffle(builder, x, x, (max(i - (1 << bit), 0) for i in range(LANES)))
            # The lowest lanes have nothing that far back: they see lane 0, decayed too much.
            earlier = builder.sub(earlier, step)
            x = builder.select(_compare(builder, ">", x, earlier), x, earlier)
            step = builder.add(step, step)
        return x

    return _lanewise(INTS, (a, decay), emit)


def _address(context: Any, builder: Any, signature: Any, args: Any, pointee: Any) -> Any:
    data = context.make_array(signature.args[0])(context, builder, args[0]).data
    offset = context.cast(builder, args[1], signature.args[1], types.intp)
    return builder.bitcast(builder.gep(data, [offset]), pointee.as_pointer())


def _load(result: Vector, array: Any, offset: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        llvm = context.get_value_type(result)
        return builder.load(_address(context, builder, signature, args, llvm), align=1)

    return result(array, offset), generate


@primitive
def load(_: Any, array: Any, offset: Any) -> Any:
    """LANES 32-bit words, whatever the width of the array's elements."""
    return _load(_vector_of(array.dtype), array, offset)


@primitive
def load_bytes(_: Any, array: Any, offset: Any) -> Any:
    return _load(BYTES, array, offset)


@primitive
def load_one(_: Any, array: Any, offset: Any) -> Any:
    """One 32-bit word in every lane."""
    result = _vector_of(array.dtype)

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        llvm = context.get_value_type(result.dtype)
        word = builder.load(_address(context, builder, signature, args, llvm), align=1)
        return _broadcast(builder, word)

    return result(array, offset), generate


@primitive
def store(_: Any, array: Any, offset: Any, vector: Any) -> Any:
    """Write one element per lane, narrowed to the array's type."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        llvm = ir.VectorType(context.get_value_type(array.dtype), LANES)
        value = args[2] if llvm == args[2].type else builder.trunc(args[2], llvm)
        builder.store(value, _address(context, builder, signature, args, llvm), align=1)

    return types.none(array, offset, vector), generate


@primitive
def prefetch(_: Any, array: Any, offset: Any) -> Any:
    """Start fetching a cache line. The offset may lie past the array's end."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        line = _address(context, builder, signature, args, _I8)
        _call(builder, "llvm.prefetch.p0", ir.VoidType(), line, _I32(0), _I32(2), _I32(1))

    return types.none(array, offset), generate


def _per_register(builder: Any, emit: Callable[..., Any], *vectors: Any) -> Any:
    parts = [
        emit(*(_shuffle(builder, v, v, range(start, start + _REGISTER_LANES)) for v in vectors))
        for start in range(0, LANES, _REGISTER_LANES)
    ]
    return parts[0] if len(parts) == 1 else _shuffle(builder, *parts, range(LANES))  # type: ignore[call-arg]


def _look_up(builder: Any, table: Any, indices: Any) -> Any:
    register = ir.VectorType(ir.FloatType(), _REGISTER_LANES)
    if INSTRUCTION_SET == "portable":
        found = register(None)
        for lane in map(_I32, range(_REGISTER_LANES)):
            word = builder.load(builder.gep(table, [builder.extract_element(indices, lane)]))
            found = builder.insert_element(found, word, lane)
        return found
    starts = range(0, TABLE_WORDS, _REGISTER_LANES)
    parts = [
        builder.load(builder.bitcast(builder.gep(table, [_I32(at)]), register.as_pointer()), align=1) for at in starts
    ]
    if INSTRUCTION_SET == "avx512-vnni":
        return _call(builder, "llvm.x86.avx512.vpermi2var.ps.512", register, parts[0], indices, parts[1])
    found = register(None)
    for start, part in zip(starts, parts, strict=True):
        is_reached = builder.icmp_signed(">=", indices, indices.type([start] * _REGISTER_LANES))
        found = builder.select(is_reached, _call(builder, "llvm.x86.avx2.permps", register, part, indices), found)
    return found


@primitive
def look_up(_: Any, array: Any, offset: Any, indices: Any) -> Any:
    """In each lane, the float32 that lies its index, which is below TABLE_WORDS, after `offset`."""

    def generate(context: Any, builder: Any, signature: Any, args: Any) -> Any:
        table = _address(context, builder, signature, args, ir.FloatType())
        return _per_register(builder, lambda part: _look_up(builder, table, part), args[2])

    return FLOATS(array, offset, indices), generate


def _split(builder: Any, words: Any, element: Any) -> Any:
    return builder.bitcast(words, ir.VectorType(element, words.type.count * 32 // element.width))


def _field(builder: Any, words: Any, index: int, bits: int, signed: bool) -> Any:
    """The index-th `bits`-wide field of each element, extended to the element's width."""
    width, count = words.type.element.width, words.type.count
    top = builder.shl(words, words.type([width - bits * (index + 1)] * count))
    return (builder.ashr if signed else builder.lshr)(top, words.type([width - bits] * count))


def _vnni(builder: Any, name: str, element: Any, total: Any, a: Any, b: Any) -> Any:
    import llvmlite.binding

    if llvmlite.binding.llvm_version_info[0] >= 22:  # which typed these operands by element
        a, b = _split(builder, a, element), _split(builder, b, element)
    return _call(builder, f"llvm.x86.avx512.{name}.{32 * _REGISTER_LANES}", total.type, total, a, b)


def _dot2(builder: Any, total: Any, a: Any, b: Any) -> Any:
    if INSTRUCTION_SET.endswith("vnni"):
        return _vnni(builder, "vpdpwssd", _I16, total, a, b)
    if INSTRUCTION_SET == "avx2":
        halves = _split(builder, a, _I16), _split(builder, b, _I16)
        return builder.add(total, _call(builder, "llvm.x86.avx2.pmadd.wd", total.type, *halves))
    for half in range(2):
        product = builder.mul(_field(builder, a, half, 16, True), _field(builder, b, half, 16, True))
        total = builder.add(total, product)
    return total


def _dot4(builder: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    if INSTRUCTION_SET.endswith("vnni"):
        return _vnni(builder, "vpdpbusd", _I8, total, unsigned, signed)
    halves = ir.VectorType(_I16, 2 * _REGISTER_LANES)
    if INSTRUCTION_SET == "avx2":
        operands = _split(builder, unsigned, _I8), _split(builder, signed, _I8)
        pairs = _call(builder, "llvm.x86.avx2.pmadd.ub.sw", halves, *operands)
    else:
        u, s = builder.bitcast(unsigned, halves), builder.bitcast(signed, halves)
        pairs = builder.add(
            *(builder.mul(_field(builder, u, i, 8, False), _field(builder, s, i, 8, True)) for i in (0, 1))
        )
    ones = total.type([0x00010001] * _REGISTER_LANES)
    return _dot2(builder, total, builder.bitcast(pairs, total.type), ones)


def _accumulate(dot: Callable[..., Any], *operands: Any) -> Any:
    def emit(builder: Any, *vectors: Any) -> Any:
        return _per_register(builder, lambda *parts: dot(builder, *parts), *vectors)

    return _lanewise(INTS, operands, emit)


@primitive
def dot2(_: Any, total: Any, a: Any, b: Any) -> Any:
    """Add to each lane the dot product of its two int16 values in `a` and in `b`."""
    return _accumulate(_dot2, total, a, b)


@primitive
def dot4(_: Any, total: Any, unsigned: Any, signed: Any) -> Any:
    """Add to each lane the dot product of its four uint8 and its four int8 values.

    Exact on every instruction set if no two neighbouring products sum past int16,
    which holds when the int8 values lie within +-64.
    """
    return _accumulate(_dot4, total, unsigned, signed)
