import gc
import sys
from collections import namedtuple

import numba
import numpy as np
import pytest

from ogive.numerics.jit import FunctionPointer, compile_kernel, compile_routine

POINTER = FunctionPointer(numba.float64[::1])
call_pointer = POINTER.call
# Only named tuples from ogive's modules are passed by address.
Pair = namedtuple("Pair", "first second", module="ogive.example")
Nested = namedtuple("Nested", "is_swapped pair weight", module="ogive.example")


@pytest.fixture(autouse=True)
def empty_cache(tmp_path, monkeypatch):
    monkeypatch.setattr(numba.config, "CACHE_DIR", str(tmp_path))


def increment_first(x):
    x[0] += 1


def call_address(address, x):
    call_pointer(address, (x,))


def get_tail(x):
    return x[1:]


def sum_tail_and_draw(x, rng):
    return TAIL(x)[0] + rng.random()


def sum_temporaries(x):
    return (x + x)[0]


TAIL = compile_kernel(get_tail)


def test_second_compilation_loads_from_the_cache(monkeypatch):
    x = np.zeros(1)
    compile_kernel(call_address)(POINTER.compile_to_address(increment_first), x)
    monkeypatch.delattr("ogive.numerics.compiler.KernelCompiler.define_pipelines")
    monkeypatch.delattr("numba.core.compiler.Compiler.define_pipelines")
    compile_kernel(call_address)(POINTER.compile_to_address(increment_first), x)
    assert x[0] == 2


def test_reference_counts_are_balanced():
    x, rng = np.arange(3.0), np.random.default_rng(1)
    kernel, counts = compile_kernel(sum_tail_and_draw), (sys.getrefcount(x), sys.getrefcount(rng))
    assert 1 < kernel(x, rng) < 2 and not TAIL.overloads
    assert compile_kernel(sum_temporaries)(x[1:]) == 2
    tail = TAIL(x)
    assert tail.tolist() == [1, 2] and sys.getrefcount(x) > counts[0]
    del tail
    gc.collect()  # compilation leaves reference cycles
    assert (sys.getrefcount(x), sys.getrefcount(rng)) == counts


@compile_routine
def subtract_pair(pair):
    return pair.first[0] - pair.second[0]


def sum_differences(nested):
    pair, total = nested.pair, subtract_pair(nested.pair)
    for _ in range(2):
        if nested.is_swapped:
            pair = Pair(pair.second, pair.first)
        total = nested.weight * total + subtract_pair(pair)
    return total


def test_named_tuples_are_passed_nested_and_rebuilt():
    kernel, pair = compile_kernel(sum_differences), Pair(np.array([3.0]), np.array([1.0]))
    assert kernel(Nested(False, pair, 10.0)) == 200 + 20 + 2
    assert kernel(Nested(True, pair, 10.0)) == 200 - 20 + 2
