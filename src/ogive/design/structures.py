"""Learn and build the structures that a formula declares."""

from ogive.design.design import Design
from ogive.design.series import learn_series
from ogive.errors import OgiveError
from ogive.families import Family
from ogive.formula.structures import StructureSpec
from ogive.numerics.partitions import InMemoryPartition, Partitions
from ogive.tables.cases import Cases


def learn_structures(design: Design, family: Family, cases: Partitions[Cases]) -> Design:
    """Return `design` with what its structures need from the fitted rows."""
    for name, side in design.formula.right_sides.items():
        for spec in side.structures:
            if spec.time:
                design = learn_series(design, family, _require_in_memory(cases, spec), spec, not name)
    return design


def _require_in_memory(cases: Partitions[Cases], spec: StructureSpec) -> Cases:
    if not isinstance(cases, InMemoryPartition):
        raise OgiveError(f"{spec.kind}() needs the table in memory, but this one is partitioned.")
    return cases.partition
