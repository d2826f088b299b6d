"""Changes to Numba's lowering for `ogive.numerics.jit`, which leave LLVM less code to optimise.

Numba passes a tuple as one argument for each scalar in it, and an array has at least seven. Here, ogive's
named tuples of arrays are passed by address, and a callee loads only the fields that it uses.
"""

import operator
from collections import Counter
from typing import Any

from numba import types
from numba.core import cgutils, ir, lowering
from numba.core.datamodel import default_manager, models
from numba.core.pythonapi import NativeValue, PythonAPI

CONTAINER_TYPES = types.List, types.Set, types.ListType, types.DictType  # these always need reference counts
_ARITHMETIC = {getattr(operator, name) for name in ("add", "sub", "mul", "truediv", "lt", "gt", "eq")}


class _PassedByAddress:
    """A mixin for a tuple's data model. A value that is in memory has the attribute `tuple_address`."""

    get_value_type: Any

    def get_argument_type(self) -> Any:
        return cgutils.voidptr_t

    def as_argument(self, builder: Any, value: Any) -> Any:
        address = getattr(value, "tuple_address", None) or cgutils.alloca_once_value(builder, value)
        return builder.bitcast(address, cgutils.voidptr_t)

    def from_argument(self, builder: Any, address: Any) -> Any:
        return _load_with_address(builder, builder.bitcast(address, self.get_value_type().as_pointer()))


def _load_with_address(builder: Any, address: Any) -> Any:
    value = builder.load(address)
    value.tuple_address = address
    return value


def _register_tuple_model(tuple_class: type, default_model: type) -> None:
    model_by_address = type(default_model.__name__, (_PassedByAddress, default_model), {})

    def create_model(manager: Any, tuple_type: Any) -> Any:
        is_ours = tuple_type.instance_class.__module__.startswith("ogive.")
        has_arrays = any(manager[field].contains_nrt_meminfo() for field in tuple_type)
        return (model_by_address if is_ours and has_arrays else default_model)(manager, tuple_type)

    default_manager.register(tuple_class, create_model)


_register_tuple_model(types.NamedTuple, models.TupleModel)
_register_tuple_model(types.NamedUniTuple, models.UniTupleModel)


class KernelLower(lowering.Lower):
    context: Any

    def init(self) -> None:
        super().init()
        # A variable whose only assignment is in the entry block needs no stack slot, and keeps its address.
        counts = Counter(
            each.target.name for block in self.blocks.values() for each in block.find_insts(ir.Assign)
        )
        names = (each.target.name for each in self.blocks[self.firstblk].find_insts(ir.Assign))
        self._singly_assigned_vars |= {name for name in names if counts[name] == 1}

    def extract_function_arguments(self) -> Any:
        values = super().extract_function_arguments()
        for value in values:
            if address := getattr(value, "tuple_address", None):  # these let LLVM hoist loads out of loops
                [argument] = address.operands
                argument.add_attribute("noalias")
                argument.add_attribute("captures(none)")
                argument.attributes.dereferenceable = self.context.get_abi_sizeof(value.type)
                argument.attributes.align = self.context.get_abi_alignment(value.type)
        return values

    def lower_expr(self, result_type: Any, expression: Any) -> Any:
        if expression.op == "getattr":
            tuple_type = self.typeof(expression.value.name)
            if isinstance(tuple_type, types.BaseNamedTuple) and expression.attr in tuple_type.fields:
                index = tuple_type.fields.index(expression.attr)
                address = getattr(self.loadvar(expression.value.name), "tuple_address", None)
                if address and tuple_type[index] == result_type:
                    value = _load_with_address(
                        self.builder, cgutils.gep_inbounds(self.builder, address, 0, index)
                    )
                    self.incref(result_type, value)
                    return value
        return super().lower_expr(result_type, expression)

    def lower_binop(self, result_type: Any, expression: Any, operation: Any) -> Any:
        """For numbers, use the signature from type inference. The base class resolves it again."""
        signature, context = self.fndesc.calltypes[expression], self.context
        if operation not in _ARITHMETIC or not all(isinstance(each, types.Number) for each in signature.args):
            return super().lower_binop(result_type, expression, operation)
        operands = list(map(self._cast_var, (expression.lhs, expression.rhs), signature.args, strict=True))
        value = context.get_function(operation, signature)(self.builder, operands)
        return context.cast(self.builder, value, signature.return_type, result_type)

    def create_cpython_wrapper(self, release_gil: bool = False) -> None:
        returns_memory = self.context.data_model_manager[self.fndesc.restype].contains_nrt_meminfo()
        if not returns_memory and not any(isinstance(each, CONTAINER_TYPES) for each in self.fndesc.argtypes):
            context = self.context = disable_reference_counts(self.context)
            context.get_python_api = lambda builder: _BorrowingAPI(context, builder)
        super().create_cpython_wrapper(release_gil)


def disable_reference_counts(context: Any) -> Any:
    context = context.subtarget(enable_nrt=False)
    vars(context).pop("nrt", None)  # a cached property that depends on `enable_nrt`
    return context


class _BorrowingAPI(PythonAPI):
    """Unboxes arguments without reference counts, since the Python caller keeps them alive."""

    def nrt_meminfo_new_from_pyobject(self, *_: Any) -> Any:
        return cgutils.voidptr_t(None)

    def to_native_value(self, numba_type: Any, source: Any) -> Any:
        if not isinstance(numba_type, types.Array | types.BaseTuple):
            return super().to_native_value(numba_type, source)
        address = cgutils.alloca_once(self.builder, self.context.get_value_type(numba_type))
        is_error = self._unbox_to_address(numba_type, source, address)
        return NativeValue(_load_with_address(self.builder, address), is_error)

    def _unbox_to_address(self, numba_type: Any, source: Any, address: Any) -> Any:
        """Return whether unboxing failed. The dispatcher has already checked sizes and element types."""
        builder = self.builder
        if isinstance(numba_type, types.Array):
            status = self.numba_array_adaptor(source, builder.bitcast(address, cgutils.voidptr_t))
            return cgutils.is_not_null(builder, status)
        if not isinstance(numba_type, types.BaseTuple):
            native = super().to_native_value(numba_type, source)
            builder.store(native.value, address)
            return native.is_error
        is_error = cgutils.false_bit
        for index, field in enumerate(numba_type):
            field_address = cgutils.gep_inbounds(builder, address, 0, index)
            failed = self._unbox_to_address(field, self.tuple_getitem(source, index), field_address)
            is_error = builder.or_(is_error, failed)
        return is_error
