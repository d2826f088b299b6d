"""The pipeline of `ogive.numerics.jit`, which optimises a kernel and its callees once, as one LLVM module.

By default, Numba optimises each function and generates its machine code, and repeats both in every caller.
"""

import gc
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cached_property, partial
from types import BuiltinFunctionType, CodeType
from typing import Any

from llvmlite import binding as llvm
from numba import types
from numba.core import compiler, compiler_machinery, ir, typed_passes, untyped_passes
from numba.core.codegen import JITCodeLibrary
from numba.core.environment import lookup_environment
from numba.core.extending import _Intrinsic

from ogive.numerics.lowering import CONTAINER_TYPES, KernelLower, disable_reference_counts

_SCALAR_TYPES = types.Number, types.Boolean, types.NoneType, types.RangeType


class KernelCompiler(compiler.Compiler):
    def compile_extra(self, function: Any) -> Any:
        # These also cover Numba's own implementations that `function` calls. The compiler lock is held.
        codegen, typing_context = self.state.targetctx.codegen(), self.state.typingctx
        resolve_call = _memoize_resolution(typing_context)
        with (
            _replace_attribute(codegen, "_library_class", _DeferredLibrary),
            _replace_attribute(typing_context, "resolve_function_type", resolve_call),
            _pause_garbage_collection(),
        ):
            return super().compile_extra(function)

    def define_pipelines(self) -> list[Any]:
        [pipeline] = super().define_pipelines()
        has_closures = any(isinstance(each, CodeType) for each in self.state.func_id.code.co_consts)
        pipeline.passes = [
            (_REPLACED_PASSES.get(step, step), description)
            for step, description in pipeline.passes
            if has_closures or step is not untyped_passes.InlineClosureLikes
        ]
        pipeline.finalize()
        return [pipeline]


@contextmanager
def _replace_attribute(owner: Any, name: str, value: Any) -> Iterator[None]:
    previous = getattr(owner, name)
    setattr(owner, name, value)
    try:
        yield
    finally:
        setattr(owner, name, previous)


@contextmanager
def _pause_garbage_collection() -> Iterator[None]:
    was_enabled = gc.isenabled()
    gc.disable()
    try:
        yield
    finally:
        if was_enabled:
            gc.enable()


def _memoize_resolution(typing_context: Any) -> Any:
    """Type inference resolves every call again in each of its iterations."""
    resolve = partial(type(typing_context).resolve_function_type, typing_context)
    signatures: dict[Any, Any] = {}

    def resolve_call(function: Any, arguments: Any, keywords: Any) -> Any:
        if keywords or not isinstance(function, BuiltinFunctionType | types.Function):
            return resolve(function, arguments, keywords)
        key = function, *arguments
        if (signature := signatures.get(key)) is None:
            signature = resolve(function, arguments, keywords)
            # Resolving also selects an implementation, which for an array depends on the caller's options.
            if signature and isinstance(signature.return_type, _SCALAR_TYPES):
                signatures[key] = signature
        return signature

    return resolve_call


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _SelectOwnership(typed_passes.NopythonRewrites):
    """Omit reference counts from a function that only borrows arrays. They can be most of its code."""

    _name = "ogive_select_ownership"

    def run_pass(self, state: Any) -> bool:
        if _may_own_memory(state):
            return super().run_pass(state)  # fuses array expressions, which a borrower does not have
        state.targetctx = disable_reference_counts(state.targetctx)
        return False


def _may_own_memory(state: Any) -> bool:
    owned_types = [state.return_type]
    for node, signature in state.calltypes.items():
        if isinstance(node, ir.Expr) and not node.op.endswith("getitem"):
            if not _is_borrowing_call(node, state.typemap):
                owned_types.append(signature.return_type)
        elif signature:  # an array as the index or as the assigned value may need a copy
            owned_types += signature.args[1:]
    owned_types += [each for each in state.typemap.values() if isinstance(each, CONTAINER_TYPES)]
    return any(state.targetctx.data_model_manager[each].contains_nrt_meminfo() for each in owned_types)


def _is_borrowing_call(node: Any, typemap: Any) -> bool:
    """Whether `node` calls one of ogive's intrinsics, none of which allocates memory."""
    callee = getattr(typemap[node.func.name], "typing_key", None) if node.op == "call" else None
    return isinstance(callee, _Intrinsic) and callee.__module__.startswith("ogive.")


@compiler_machinery.register_pass(mutates_CFG=True, analysis_only=False)
class _KernelLowering(typed_passes.NativeLowering):
    _name = "ogive_lowering"
    lowering_class = KernelLower


@compiler_machinery.register_pass(mutates_CFG=False, analysis_only=True)
class _InsertDeletions(typed_passes.IRLegalization):
    _name = "ogive_insert_deletions"

    def run_pass(self, state: Any) -> bool:
        return state.targetctx.enable_nrt and super().run_pass(state)  # a deletion only releases a reference


_REPLACED_PASSES = {
    typed_passes.NopythonRewrites: _SelectOwnership,
    typed_passes.IRLegalization: _InsertDeletions,
    typed_passes.NativeLowering: _KernelLowering,
}


class _DeferredLibrary(JITCodeLibrary):
    """A function's unoptimised IR. Machine code is generated only if the function's address is requested."""

    entry_name: str | None = None  # of the function that has machine code
    _environment_name: str | None = None

    @property
    def codegen(self) -> Any:
        return self  # intercepts `set_env`, which would write to a variable that has no address

    def set_env(self, name: str, _: Any) -> None:
        self._environment_name = name

    def add_llvm_module(self, module: Any) -> None:
        if _has_function(module, "NRT_incref"):  # reference counts must be pruned before loops are vectorised
            for function in module.functions:
                if not function.is_declaration:
                    manager, pass_builder = self._codegen._function_pass_manager()
                    manager.run(function, pass_builder)
        self._final_module.link_in(module)

    def finalize(self) -> None:
        self._finalized = True

    def _get_module_for_linking(self) -> Any:
        """Return the module with all of its callees, for a caller that Numba's own pipeline compiles."""
        return self._link_callees(self._own_module.clone())

    @cached_property
    def _own_module(self) -> Any:
        return super()._get_module_for_linking()

    def _link_callees(self, module: Any) -> Any:
        for library in reversed(_list_callees(self, {})):
            is_deferred = isinstance(library, _DeferredLibrary)
            module.link_in(
                library._own_module if is_deferred else library._get_module_for_linking(), preserve=True
            )
        return module

    def get_pointer_to_function(self, name: str) -> int:
        self.finalize()
        if self.entry_name is None and _has_function(self._final_module, name):
            self._generate_machine_code(name)
        return super().get_pointer_to_function(name)

    def serialize_using_object_code(self) -> Any:
        # No kernel links to a cached library, so its bitcode only has to name the entry point.
        symbols = llvm.parse_assembly(f'@"{self.entry_name}" = global i8 0')
        return self.name, "object", (self._get_compiled_object(), symbols.as_bitcode())

    def _generate_machine_code(self, entry_name: str) -> None:
        self._own_module  # noqa: B018  Copies the module for any later caller.
        self.entry_name, module = entry_name, self._link_callees(self._final_module)
        for function in module.functions:
            if not function.is_declaration and function.name != entry_name:
                function.linkage = "internal"  # LLVM may then drop its unused arguments and error paths
        for variable in module.global_variables:
            if variable.name != self._environment_name and lookup_environment(variable.name) is not None:
                variable.linkage = "linkonce_any"  # dropped if unused, since loading it imports its module
        manager, pass_builder = self._codegen._module_pass_manager()
        manager.run(module, pass_builder)
        self._finalize_final_module()
        for variable in module.global_variables:
            if (environment := lookup_environment(variable.name)) is not None:
                self._codegen.set_env(variable.name, environment)


def _list_callees(library: Any, visited: dict[Any, None]) -> list[Any]:
    """Add each callee to `visited` after its own callees: LLVM links a function only after a caller."""
    for callee in library._linking_libraries if isinstance(library, _DeferredLibrary) else ():
        if callee not in visited:
            _list_callees(callee, visited)
            visited[callee] = None
    return list(visited)


def _has_function(module: Any, name: str) -> bool:
    try:
        module.get_function(name)
    except NameError:
        return False
    return True
