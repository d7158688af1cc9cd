"""Matrix products inside compiled code, through the BLAS that SciPy ships."""

from typing import Any

import llvmlite.binding
from numba import float32 as f32
from numba import int32 as i32
from numba import types
from numba.core import cgutils
from numba.extending import get_cython_function_address

from rpvbnn.fused.cpu.scalar import ONE, internal, intrinsic

# A named symbol, unlike an address, lets the compiled code be cached on disk.
llvmlite.binding.add_symbol(
    "rpvbnn_sgemm", get_cython_function_address("scipy.linalg.cython_blas", "sgemm")
)
_sgemm = types.ExternalFunction("rpvbnn_sgemm", types.void(*[types.voidptr] * 13))
_PLAIN, _TRANSPOSED = ord("N"), ord("T")


@intrinsic
def _ref(typing_context: Any, value: Any) -> Any:
    """A pointer to an array's data or to a copy of a scalar: Fortran takes both by reference."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        if isinstance(value, types.Array):
            pointer = context.make_array(value)(context, builder, arguments[0]).data
        else:
            pointer = cgutils.alloca_once_value(builder, arguments[0])
        return builder.bitcast(pointer, cgutils.voidptr_t)

    return types.voidptr(value), generate


@internal
def matmul(m: int, n: int, k: int, a: Any, flip_a: int, b: Any, flip_b: int, c: Any) -> None:
    """C (m, n) += A (m, k) · B (k, n), on flat row-major arrays.

    A flipped operand is stored as its transpose.
    """
    # BLAS is column-major, so it is asked for Cᵀ = Bᵀ · Aᵀ.
    _sgemm(
        _ref(types.int8(_TRANSPOSED if flip_b else _PLAIN)),
        _ref(types.int8(_TRANSPOSED if flip_a else _PLAIN)),
        _ref(i32(n)),
        _ref(i32(m)),
        _ref(i32(k)),
        _ref(f32(ONE)),
        _ref(b),
        _ref(i32(k if flip_b else n)),
        _ref(a),
        _ref(i32(m if flip_a else k)),
        _ref(f32(ONE)),
        _ref(c),
        _ref(i32(n)),
    )
