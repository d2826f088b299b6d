"""Words for the terms that take a matrix: gr(cov=) and car()."""

from collections.abc import Callable, Collection, Iterator

import numpy as np

from ogive.design.design import Design, Grouping
from ogive.design.matrices import Matrix
from ogive.structures.car import Adjacency
from ogive.text import format_count, format_list, format_number


def describe_matrices(design: Design) -> str:
    return "; ".join(f"{name} {_describe_matrix(matrix)}" for name, matrix in design.matrices.items())


def _describe_matrix(matrix: Matrix) -> str:
    if isinstance(matrix, Adjacency):
        sizes = np.bincount(matrix.components)
        parts = [
            format_count(len(matrix.labels), "area"),
            f"{format_count(matrix.weights.nnz // 2, 'pair')} of neighbours",
        ]
        parts += [f"{(sizes > 1).sum():,} connected sets"] * int((sizes > 1).sum() > 1)
        parts += [format_count((sizes == 1).sum(), "island")] * int(sizes.min() == 1)
        return f"has {format_list(parts)}"
    if matrix.is_pedigree:
        return f"relates {len(matrix.labels):,} individuals by their pedigree"
    variance = format_number(matrix.reference_variance)
    return f"relates {len(matrix.labels):,} labels, with a mean variance of {variance}"


def list_matrix_sentences(
    design: Design, grouping: Grouping, shown: Collection[str], format_parameter: Callable[[str], str]
) -> Iterator[str]:
    """Yield what follows the sentences on the sds of `grouping`."""
    assert grouping.spec and grouping.structure
    matrix = design.matrices[name := grouping.spec.matrix]
    if isinstance(matrix, Adjacency):
        if (rho := grouping.structure.parameters[0].name) in shown:
            # The sd of a level against the first combines two parts, each with its own rho.
            is_difference = (
                design.has_reference_predictor and grouping.predictor < len(design.predictor_names) - 1
            )
            subject = "that level's own part of the variance" if is_difference else "that variance"
            yield (
                f"The spatial share of {subject}, which is correlated between neighbours in {name}, is "
                f"{format_parameter(rho)}."
            )
    elif any(sd in shown for sd in grouping.sd_names):
        text = f"Those effects are correlated as in {name}"
        if factor := _format_sd_factor(matrix):
            text += f", whose scale makes a typical effect's SD {factor} times as large"
        yield f"{text}."


def list_sd_scale_sentences(design: Design, shown: Collection[str]) -> Iterator[str]:
    """Yield a sentence for each matrix that scales a group sd among the parameters `shown`."""
    for name, matrix in design.matrices.items():
        sd_names = (sd for x in design.groupings if x.spec and x.spec.matrix == name for sd in x.sd_names)
        if (factor := _format_sd_factor(matrix)) and any(sd in shown for sd in sd_names):
            yield (
                f"The SD of effects correlated by {name} is for a variance of 1 in {name}: multiply it by "
                f"{factor} for a typical effect's SD."
            )


def _format_sd_factor(matrix: Matrix) -> str:
    """Return the ratio of a typical effect's sd to the sd parameter, or an empty string if it is near 1."""
    factor = 1.0 if isinstance(matrix, Adjacency) else np.sqrt(matrix.reference_variance)
    # Within 2%, the difference hardly shows in two digits.
    return format_number(factor) if abs(factor - 1) > 0.02 else ""


def describe_variance_share(design: Design, grouping: Grouping) -> str:
    """Return a sentence for the caption of the ICC."""
    assert grouping.spec
    if isinstance(matrix := design.matrices[grouping.spec.matrix], Adjacency):
        return f" That of {grouping.name} includes both its spatial and its independent part."
    if matrix.is_pedigree:
        return f" That of {grouping.name} is the heritability, among the pedigree's founders."
    return (
        f" That of {grouping.name} is the phylogenetic signal (Pagel's λ) if {grouping.spec.matrix} is a "
        "phylogeny, and the heritability if it holds genetic relationships."
    )
