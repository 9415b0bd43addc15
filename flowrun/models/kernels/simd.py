"""SIMD vectors for Numba, which can only vectorize innermost loops by itself.

A vector is an LLVM value of any number of float32 lanes. LLVM splits it into the registers of the host.
"""

from typing import Any

from llvmlite import ir
from numba.core import cgutils, types
from numba.extending import intrinsic, models, register_model


class VectorType(types.Type):
    def __init__(self, lane_count: int) -> None:
        super().__init__(f"Vector{lane_count}")
        self.llvm_type = ir.VectorType(ir.FloatType(), lane_count)


@register_model(VectorType)
class VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: VectorType) -> None:
        super().__init__(manager, vector, vector.llvm_type)


def get_vector_pointer(context: Any, builder: Any, matrix_type: Any, arguments: Any, vector: Any) -> Any:
    matrix = context.make_array(matrix_type)(context, builder, arguments[0])
    pointer = cgutils.get_item_pointer(context, builder, matrix_type, matrix, arguments[1:3])
    return builder.bitcast(pointer, vector.llvm_type.as_pointer())


@intrinsic(prefer_literal=True)
def load(typing_context: Any, matrix: Any, row: Any, column: Any, lane_count: Any) -> Any:
    """Return matrix[row, column : column + lane_count]."""
    vector = VectorType(lane_count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.load(get_vector_pointer(context, builder, matrix, arguments, vector), align=4)

    return vector(matrix, types.intp, types.intp, lane_count), generate


@intrinsic
def store(typing_context: Any, matrix: Any, row: Any, column: Any, vector: Any) -> Any:
    """Write `vector` into `row` of `matrix`, starting at `column`."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> None:
        builder.store(arguments[3], get_vector_pointer(context, builder, matrix, arguments, vector), align=4)

    return types.void(matrix, types.intp, types.intp, vector), generate


@intrinsic(prefer_literal=True)
def broadcast(typing_context: Any, value: Any, lane_count: Any) -> Any:
    vector = VectorType(lane_count.literal_value)

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        first_lane = builder.insert_element(vector.llvm_type(None), arguments[0], cgutils.int32_t(0))
        indices = ir.VectorType(cgutils.int32_t, lane_count.literal_value)(None)
        return builder.shuffle_vector(first_lane, first_lane, indices)

    return vector(types.float32, lane_count), generate


@intrinsic
def multiply_add(typing_context: Any, a: Any, b: Any, c: Any) -> Any:
    """Return a * b + c."""

    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        return builder.fadd(
            builder.fmul(*arguments[:2], flags=["contract"]), arguments[2], flags=["contract"]
        )

    return a(a, b, c), generate


@intrinsic
def sum_lanes(typing_context: Any, vector: Any) -> Any:
    def generate(context: Any, builder: Any, signature: Any, arguments: Any) -> Any:
        function_type = ir.FunctionType(ir.FloatType(), [ir.FloatType(), vector.llvm_type])
        name = f"llvm.vector.reduce.fadd.v{vector.llvm_type.count}f32"
        function = cgutils.get_or_insert_function(builder.module, function_type, name)
        return builder.call(function, [ir.FloatType()(-0.0), arguments[0]], fastmath=["reassoc"])

    return types.float32(vector), generate
