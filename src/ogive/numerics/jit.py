"""Numba compilation, with a disk cache that an edit to any kernel invalidates."""

import hashlib
from collections.abc import Callable
from contextlib import suppress
from functools import cache, cached_property
from pathlib import Path
from types import FunctionType
from typing import Any

import numba
from numba.core import cgutils, event
from numba.core.caching import FunctionCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys
from numba.extending import intrinsic

from ogive import progress
from ogive.numerics.compiler import KernelCompiler

# Neither set assumes finite values: infinities and NaN must pass through.
_FMA_FLAGS = {"contract"}
_REASSOCIATION_FLAGS = {"contract", "reassoc", "nsz"}


@cache
def compile_scalar(function: Callable[..., Any], **overrides: Any) -> Any:
    """Compile a branch-free function of numbers, to be inlined into a kernel's vectorised loop."""
    return _compile_function(
        function, overrides, fastmath=_FMA_FLAGS, forceinline=True, no_cpython_wrapper=True
    )


def compile_kernel(function: Callable[..., Any], **overrides: Any) -> Any:
    """Compile a loop over arrays. It releases the GIL, and may reorder its sums.

    `overrides` replace the function's globals, so that one template serves many row functions.
    A closure would do the same, but Numba cannot cache it.
    """
    return _enable_disk_cache(
        _compile_function(function, overrides, fastmath=_REASSOCIATION_FLAGS, nogil=True)
    )


class _Dispatcher(CPUDispatcher):
    def __init__(self, function: Callable[..., Any], local_types: Any, options: dict[str, Any]) -> None:
        super().__init__(function, local_types, options, KernelCompiler)

    @cached_property
    def _numba_type_(self) -> Any:
        """The type that compiled callers see. They get a copy with no wrapper, and so no machine code."""
        if self.targetoptions.get("no_cpython_wrapper"):
            return self._type
        self._callee = _Dispatcher(self.py_func, {}, self.targetoptions | {"no_cpython_wrapper": True})
        return self._callee._type

    def get_call_template(self, types: Any, keywords: Any) -> Any:
        # By default, Numba compiles a copy for each literal argument.
        return super().get_call_template(tuple(map(numba.types.unliteral, types)), keywords)


class _FaultTolerantCache(FunctionCache):
    """Numba's disk cache, except that a corrupt entry is recompiled and a failed write is ignored."""

    def load_overload(self, signature: Any, context: Any) -> Any:
        # The base class first loads all of Numba's implementations, which machine code does not need.
        rtsys.initialize(context)
        try:
            return self._load_overload(signature, context)
        except Exception:  # unpickling corrupt data raises errors of too many types to list
            with suppress(OSError):
                self.flush()
            return None

    def save_overload(self, signature: Any, result: Any) -> None:
        if result.library.entry_name is None:  # no wrapper for Python has requested machine code
            result.library.get_pointer_to_function(result.fndesc.llvm_func_name)
        with suppress(Exception):
            super().save_overload(signature, result)


def compile_routine(function: Callable[..., Any], **overrides: Any) -> Any:
    """Compile a subroutine that allocates no arrays. It skips reference counts, which threads would share."""
    return _compile_function(function, overrides, _nrt=False, no_cpython_wrapper=True)


class FunctionPointer:
    """A signature for compiled loops, which a kernel invokes with `call(address, arguments)`.

    The kernel is then compiled once, and not once for each loop. The loops need no wrapper for Python,
    which takes as long to compile as they do.
    """

    def __init__(self, *arguments: Any) -> None:
        self._arguments = arguments

        def emit(context: Any, builder: Any, signature: Any, values: Any) -> None:
            function_type = context.call_conv.get_function_type(numba.void, arguments)
            callee, actual = builder.inttoptr(values[0], function_type.as_pointer()), values[1]
            context.call_conv.call_function(
                builder, callee, numba.void, arguments, cgutils.unpack_tuple(builder, actual)
            )

        def resolve_signature(context: Any, address: Any, actual: Any) -> Any:
            expected = numba.types.Tuple(arguments)
            # Without this check, Numba would read a strided array as a contiguous one.
            return (numba.void(numba.intp, expected), emit) if context.can_convert(actual, expected) else None

        self.call = intrinsic(resolve_signature)

    def compile_to_address(self, function: Callable[..., Any], **overrides: Any) -> int:
        """Compile a loop that raises no errors, and return its address, which is valid until exit."""
        compiled = _enable_disk_cache(
            _compile_function(function, overrides, fastmath=_REASSOCIATION_FLAGS, no_cpython_wrapper=True)
        )
        compiled.compile(numba.void(*self._arguments))
        [result] = compiled.overloads.values()
        with global_compiler_lock:
            return result.library.get_pointer_to_function(result.fndesc.llvm_func_name)


def _enable_disk_cache(compiled: Any) -> Any:
    with suppress(RuntimeError):  # no writable cache directory: compile in each process
        compiled._cache = _FaultTolerantCache(compiled.py_func)
    return compiled


def _compile_function(function: Callable[..., Any], overrides: dict[str, Any], **options: Any) -> Any:
    options |= {"nopython": True, "error_model": "numpy", "no_cfunc_wrapper": True}
    return _Dispatcher(_specialize_function(function, overrides), {}, options)


def _specialize_function(function: Callable[..., Any], overrides: dict[str, Any]) -> Any:
    scope = function.__globals__ | overrides if overrides else function.__globals__
    copy = FunctionType(function.__code__, scope, function.__name__)
    variant = repr([getattr(value, "__qualname__", value) for value in overrides.values()])
    key = hashlib.sha256(f"{_hash_kernel_sources()}{function.__module__}{variant}".encode()).hexdigest()[:12]
    copy.__qualname__ = f"{function.__name__}_{key}"
    return copy


@cache
def _hash_kernel_sources() -> str:
    """A digest of all kernel sources: Numba alone misses an edit to a callee in another file."""
    texts = (path.read_bytes() for path in sorted(Path(__file__).parents[1].rglob("*.py")))
    return hashlib.sha256(
        b"".join(text for text in texts if b"ogive.numerics.jit" in text or b"@intrinsic" in text)
    ).hexdigest()


class _CompilationListener(event.Listener):
    def __init__(self) -> None:
        self._context_stack: list[Any] = []  # Numba's compiler lock keeps starts and ends nested

    def on_start(self, _: event.Event) -> None:
        self._context_stack.append(progress.temporary_stage("Compiling, once for this machine"))
        self._context_stack[-1].__enter__()

    def on_end(self, _: event.Event) -> None:
        self._context_stack.pop().__exit__(None, None, None)


event.register("numba:compile", _CompilationListener())
