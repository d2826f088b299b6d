"""The design of a refit, whose transformations and groups are learnt from its training rows."""

from collections.abc import Iterable, Iterator
from contextlib import suppress
from dataclasses import replace

import numpy as np

from ogive.design.design import Block, Design
from ogive.design.group_means import GroupMeans, compute_group_state
from ogive.errors import OgiveError
from ogive.formula.expression import Expression, GroupMean, Smooth, StatefulCall, States
from ogive.formula.formula import list_variables
from ogive.formula.transforms import TRANSFORMS, State, translate_transform_errors
from ogive.formula.weighted_values import WeightedValues
from ogive.numerics import Array
from ogive.numerics.partitions import InMemoryPartition
from ogive.results.result import Result
from ogive.tables.cases import Cases
from ogive.tables.columns import Column


def relearn_design(result: Result, block: Block, weight: Array) -> tuple[Design, Block]:
    """Return the design for the training `weight` of each row of `block`, and all the rows coded by it.

    The levels of the outcome and of each factor are kept, as the priors cover those that the training rows
    lack. Both results are the originals if the design is unchanged.
    """
    design, cases = result.design, block.cases
    assert cases is not None
    group_levels = design.group_levels | {
        grouping.name: tuple(labels.names[code] for code in np.flatnonzero(np.bincount(labels.codes, weight)))
        for grouping, (labels, _) in zip(design.groupings, block.groups, strict=True)
        if not grouping.structure  # whose levels without rows get effects from their neighbours
    }
    nodes = _list_learnt_nodes(design)
    if not nodes and group_levels == design.group_levels:
        return design, block
    states, bases, rows = dict(design.states), dict(design.bases), np.flatnonzero(weight)
    for node in nodes:
        training = replace(cases.select_rows(rows), weight=weight[rows])
        if isinstance(node, GroupMean):
            states[node.label], means = _learn_group_mean(design, node, training, cases, states)
            cases = replace(cases, columns=cases.columns | {node.label: means})
            continue
        with suppress(OgiveError):  # with too few distinct training values, the fit's own state is kept
            states[node.label] = _learn_transform(node, training, states)
        if node.label in bases:
            bases[node.label] = tuple(node.apply_transform(np.empty(0), states))
    with suppress(OgiveError):  # a held-out value may leave a function's domain, as in sqrt(x - min(x))
        relearnt = replace(design, states=states, bases=bases, group_levels=group_levels)
        return relearnt, relearnt.build_observed_block(cases, result.family)
    # Only group means can involve the outcomes.
    states = design.states | {x.label: states[x.label] for x in nodes if isinstance(x, GroupMean)}
    design = replace(design, states=states, group_levels=group_levels)
    return design, design.build_observed_block(cases, result.family)


def _list_learnt_nodes(design: Design) -> list[StatefulCall | GroupMean]:
    """Return the predictors' transformations, each after those that it depends on.

    Those of the outcome and of the grouping factors are excluded: they define what every fold predicts.
    """
    formula = design.formula

    def walk_nodes(roots: Iterable[Expression]) -> Iterator[Expression]:
        for node in (node for root in roots for node in root.walk_nodes()):
            yield from walk_nodes([node.argument] if isinstance(node, GroupMean) else [])
            yield node

    fixed = set(walk_nodes([*filter(None, formula.left), *(x for group in formula.groups for x in group.by)]))
    nodes = dict.fromkeys(walk_nodes(formula.list_inputs()))
    return [node for node in nodes if isinstance(node, StatefulCall | GroupMean) and node not in fixed]


def _learn_transform(node: StatefulCall, training: Cases, states: States) -> State:
    if (
        isinstance(node, Smooth) and node.is_process
    ):  # its basis only approximates a prior that no row changes
        return states[node.label]
    data = WeightedValues.from_arrays(node.evaluate_arguments(training, states), training.weight)
    with translate_transform_errors(node.label):
        return TRANSFORMS[node.transform].learn(data, **node.settings)


def _learn_group_mean(
    design: Design, node: GroupMean, training: Cases, cases: Cases, states: States
) -> tuple[State, Column]:
    """Return the state of `node`, and its value in each of `cases`.

    A held-out group gets the mean of its own rows, as in `predict`, unless that would reveal its outcomes.
    """
    unlearnt = {label: state for label, state in states.items() if label != node.label}
    state = compute_group_state(node, InMemoryPartition(training), unlearnt)
    if set(node.argument.variables).isdisjoint(list_variables(design.formula.left.observed_expressions)):
        state = compute_group_state(node, InMemoryPartition(cases), unlearnt | {node.label: state})
    return state, GroupMeans((node,), unlearnt | {node.label: state}).add_columns(cases).columns[node.label]
