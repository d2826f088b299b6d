"""Annotations are evaluated lazily, so only introspection shows that one names the wrong object."""

import inspect
import typing
from collections.abc import Iterator
from functools import cached_property

import ogive
from ogive.sklearn import BayesianClassifier, BayesianRegressor


def iterate_functions(owner: type) -> Iterator[object]:
    """Yield the functions behind the methods and properties that ogive defines for the class."""
    for base in (base for base in owner.__mro__ if base.__module__.startswith("ogive")):
        for member in vars(base).values():
            match member:
                case property():
                    yield member.fget
                case cached_property():
                    yield member.func
                case classmethod() | staticmethod():
                    yield member.__func__
                case _ if inspect.isfunction(member):
                    yield member


def test_public_annotations_can_be_evaluated():
    """It covers the exported names, and every class of ogive's that one of them returns."""
    objects = [*(getattr(ogive, name) for name in ogive.__all__), BayesianClassifier, BayesianRegressor]
    for each in objects:  # the list grows as it is traversed
        # For a class, `get_type_hints` would also evaluate the annotations of its bases in pandas.
        get_hints = inspect.get_annotations if inspect.isclass(each) else typing.get_type_hints
        return_type = get_hints(each).get("return")
        if inspect.isclass(each):
            objects += [function for function in iterate_functions(each) if function not in objects]
        if not (inspect.isclass(each) and issubclass(each, Exception)):  # built-in constructors have none
            inspect.signature(each)
        if inspect.isclass(return_type) and return_type.__module__.startswith("ogive"):
            objects += [return_type] * (return_type not in objects)
    assert {"Evidence", "Loo", "Check", "Comparison", "ModelTable"} <= {each.__name__ for each in objects}
