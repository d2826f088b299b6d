"""Read data, and fit or load a model."""

from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from ogive.design.design import infer_label_use
from ogive.design.imputed_columns import mark_imputed_uses
from ogive.design.without_outcome import DesignWithoutOutcome, is_outcome_absent, remove_outcome
from ogive.errors import OgiveError, create_unknown_name_error, emit_warning
from ogive.fitted import Fit, computation_context
from ogive.fitting import Request, run_fit
from ogive.numerics.partitions import InMemoryPartition
from ogive.output import PathLike
from ogive.priors import Prior
from ogive.results.model_rows import match_fitted_rows
from ogive.results.settings import as_list
from ogive.results.study_columns import is_likely_meta_analysis
from ogive.tables import ReadOptions, Source
from ogive.tables.partitioned import Data, PartitionedSource, list_paths, open_data
from ogive.tables.sampling import SamplingDesign
from ogive.tables.table import fold_case
from ogive.tables.table_list import TableList
from ogive.text import escape_controls, format_list, quote_value
lazy from ogive import storage
lazy from ogive.results.meta_analysis import record_studies
lazy from ogive.tables.arms import ArmSource


def fit(
    formula: str,
    data: Any,
    family: str | None = None,
    link: str | None = None,
    *,
    priors: Mapping[str, Prior | str] | None = None,
    event: object = None,
    order: Sequence[object] | None = None,
    weights: str | None = None,
    frequency_weights: str | None = None,
    sampling_weights: str | None = None,
    clusters: str | None = None,
    strata: str | None = None,
    matrices: Mapping[str, Any] | None = None,
    reference: Mapping[str, object] | None = None,
    complete: str | Sequence[str] | None = None,
    impute: bool | str | Sequence[str] = False,
    labels: Mapping[str, str] | None = None,
    randomised: str | Sequence[str] | None = None,
    draws: int = 4000,
    seed: int | None = None,
    method: str = "auto",
) -> Fit:
    """Draw from the exact posterior of a regression.

    Args:
        formula: Such as `"y ~ x + f"`, `"s | trials(n) ~ x"`, `"y ~ x + offset(log(t)) + (1 | g)"`,
            `"y ~ x; sigma ~ x"` or `"Surv(time, event) ~ x"`.
        data: A pandas, polars, Arrow or Dask table, a dict of columns, a path to a file or folder, a glob,
            or what [`read`][ogive.read] returns. A list of tables holds data that were imputed elsewhere:
            each is fitted, and the draws are pooled.
        family: `gaussian`, `bernoulli`, `binomial`, `poisson`, `negative_binomial`, `student_t`, `gamma`,
            `lognormal`, `weibull`, `cox`, `beta`, `beta_binomial`, `ordinal` or `categorical`;
            `zero_inflated_` or `hurdle_` before `poisson` or `negative_binomial`; `hurdle_gamma` or
            `hurdle_lognormal`. If omitted: binomial with `trials`, bernoulli for two values, and otherwise
            gaussian.
        link: For `bernoulli` and `binomial`: `logit`, `probit`, `cloglog`, `identity` for risk differences,
            or `log` for risk ratios. For `ordinal`: `logit` or `probit`. For `gaussian` and `student_t`:
            `identity` or `log`. If omitted, the first.
        priors: By parameter, term or `"slopes"`: objects such as `ogive.Normal(0, 1)`, or the same as text.
        event: The outcome's value that counts as 1. Not needed for 0/1, true/false, yes/no or y/n.
        order: An ordinal outcome's levels, from lowest to highest. For a categorical one, the reference
            comes first.
        weights: As `frequency_weights`, but refused where they could as well be survey weights.
        frequency_weights: A column of whole-number counts: exactly equal to repeating the rows.
        sampling_weights: A column of survey or inverse probability weights, on any scale. With this,
            `clusters` or `strata`, the result is a pseudo-posterior with design-based intervals.
        clusters: A column of primary sampling units, or of any groups whose rows are not independent.
        strata: A column of the strata within which clusters or rows were sampled.
        matrices: By the name in `gr(g, cov=A)` or `car(W, gr=g)`: a square table whose labels are those of
            `g`, a file, or `(matrix, labels)`, which may be sparse. `cov=` also takes a pedigree with the
            columns id, sire and dam, or a Newick tree. `car()` also takes two columns of adjacent pairs.
        reference: By factor, the level that the others are compared with, such as `{"arm": "placebo"}`.
        complete: Other columns in which a row must have a value, so that several models use the same rows.
        impute: Whether to sample missing predictors with the parameters, and so keep their rows. A list of
            further columns does the same, and adds those to the imputation model.
        labels: Words for columns and levels in sentences, pictures and tables, such as
            `{"sbp": "Blood pressure", "arm[0]": "Placebo"}`.
        randomised: Predictors that were assigned at random. Sentences lead with them, and omit the caveat
            about association for them.
        draws: How many draws to keep, over four chains.
        seed: Makes the draws reproducible, with any number of threads.
        method: `"auto"`, or one sampler: `"direct"`, `"independence"`, `"collapsed"`, `"blocked"`,
            `"mixture"`, `"hamiltonian"`, `"nuts"`, or `"gibbs"` for Albert and Chib's under the probit link.

    Raises:
        OgiveError: If the input is wrong. The message names the column, value and row.
    """
    request = Request(
        formula, family, link, priors, event, order, weights, frequency_weights, draws, seed, method
    )
    sampling = SamplingDesign.from_options(sampling_weights, clusters, strata)
    request = replace(request, sampling=sampling, matrices=matrices)
    if impute is not False and impute is not None:
        request = replace(request, impute=[] if impute is True else as_list(impute))
    return _run_request(request, data, labels, reference, complete, randomised)


def prior_predictive(
    formula: str,
    data: Any,
    family: str | None = None,
    link: str | None = None,
    *,
    priors: Mapping[str, Prior | str] | None = None,
    event: object = None,
    order: Sequence[object] | None = None,
    weights: str | None = None,
    frequency_weights: str | None = None,
    matrices: Mapping[str, Any] | None = None,
    reference: Mapping[str, object] | None = None,
    complete: str | Sequence[str] | None = None,
    labels: Mapping[str, str] | None = None,
    draws: int = 4000,
    seed: int | None = None,
) -> Fit:
    """A fit drawn from the priors alone, which predicts and plots like any other.

    The arguments are those of [`fit`][ogive.fit]. Default priors still take their scale from the outcome.
    If `priors` replaces those that do, `data` needs no outcome. The family is then gaussian unless it is
    named, and `order` gives the levels of an ordinal or categorical outcome.
    """
    request = Request(
        formula, family, link, priors, event, order, weights, frequency_weights, draws, seed, prior_only=True
    )
    return _run_request(replace(request, matrices=matrices), data, labels, reference, complete)


@computation_context()
def _run_request(
    request: Request,
    data: Any,
    labels: Mapping[str, str] | None,
    reference: Mapping[str, object] | None,
    complete: str | Sequence[str] | None,
    randomised: str | Sequence[str] | None = None,
) -> Fit:
    source, labels = (
        open_data(data),
        validate_column_mapping("labels", labels, "{'sbp': 'Blood pressure'}", str),
    )
    reference = validate_column_mapping("reference", reference, "{'arm': 'placebo'}", object)
    complete, columns = [] if complete is None else as_list(complete), set(map(fold_case, source.columns))
    try:
        for name in [*reference, *complete]:
            if not isinstance(name, str) or fold_case(name) not in columns:
                raise create_unknown_name_error("column", name, source.columns)
        result = run_fit(replace(request, reference=reference, complete=complete), source)
    except OgiveError as error:
        if isinstance(source, Source):  # its notes may name the cause, such as the sheet or encoding
            error.args = (" ".join([str(error), *source.notes]),)
        raise
    if isinstance(cases := result.recorded_data.cases, InMemoryPartition):
        result = result.with_labels(cases.partition.table.labels)  # labels stored in a Stata or SPSS file
    result = result.with_labels(labels).with_randomised([] if randomised is None else as_list(randomised))
    # `labels` may be shared by several models, so a key for a column outside this formula is valid.
    other_columns = columns - set(map(fold_case, result.design.formula.variables))
    unmatched_keys = (
        key for key in labels if not result.resolve_label_key(key) and fold_case(key) not in columns
    )
    unknown_keys = [
        quote_value(key) for key in unmatched_keys if fold_case(key.partition("[")[0]) not in other_columns
    ]
    notes = [f"There is no column or level to label called {format_list(unknown_keys, max_items=5)}."] * bool(
        unknown_keys
    )
    emit_warning(result.record.notes + notes)
    return Fit(record_studies(result) if is_likely_meta_analysis(result) else result)


def validate_column_mapping(
    argument_name: str, mapping: Mapping[str, Any] | None, example: str, value_type: type
) -> Mapping[str, Any]:
    mapping = {} if mapping is None else mapping
    if not isinstance(mapping, Mapping) or not all(
        isinstance(k, str) and isinstance(v, value_type) for k, v in mapping.items()
    ):
        raise OgiveError(f"{argument_name} takes a dict of text by column, such as {example}.")
    return mapping


def read(
    data: Any,
    *,
    sheet: str | int | None = None,
    decimal: str | None = None,
    delimiter: str | None = None,
    encoding: str | None = None,
    header: int | None = None,
    missing: str | float | Sequence[str | float] | None = None,
    dayfirst: bool | None = None,
    arms: Mapping[str, Sequence[str]] | None = None,
) -> Data:
    """Attach reading options to a file or table. The result can be passed wherever data are expected.

    Args:
        data: A path, or any other table.
        sheet: A sheet's name, or its number counted from 1.
        decimal: The decimal mark, `"."` or `","`.
        delimiter: The character between cells, or `"tab"` or `"space"`.
        encoding: Such as `"cp1252"`.
        header: The line that holds the column names, counted from 1.
        missing: The spellings of a missing value, in place of the usual ones.
        dayfirst: Whether a date such as 01/02/2024 has the day first, where the others leave it open.
        arms: For a table with a row for each study: by new column, the columns of the treated and the control
            arm, such as `{"events": ("tpos", "cpos")}`. Each row becomes two, in which `arm` is 1 and 0.
    """
    source = open_data(data, ReadOptions(sheet, decimal, delimiter, encoding, header, missing, dayfirst))
    return source if arms is None else ArmSource(source, arms)


@computation_context()
def load(path: PathLike, data: Any = None) -> Fit:
    """Open a saved fit. Loading runs no code from the file.

    Args:
        path: A `.ogive` file.
        data: The table that was fitted, which `effects`, `check`, `loo` and the like need. It is verified.
    """
    result = storage.load_result(path)
    if data is None:
        return Fit(result)
    source, design = open_data(data), result.design
    formula, available_columns = design.formula, set(map(fold_case, source.columns))
    if result.record.prior_only and is_outcome_absent(formula, source.columns):
        formula = remove_outcome(formula)
        result = replace(result, design=DesignWithoutOutcome.from_design(design, design.formula))
    uses = design.get_uses(formula.table_variables)
    sampling_columns = result.sampling_design.columns.values() if result.sampling_design else ()
    if (imputation := result.imputation) and not imputation.table_count:
        uses = mark_imputed_uses(uses, formula, imputation.auxiliary)
    if imputation and imputation.table_count != len(source.sources if isinstance(source, TableList) else ()):
        expected = f"a list of {imputation.table_count} tables" if imputation.table_count else "one table"
        raise OgiveError(f"These are not the data that were fitted, which are {expected}.")
    if imputation and isinstance(source, PartitionedSource):
        raise OgiveError("A fit with imputed values needs its table in memory, but this one is partitioned.")
    if missing_columns := [
        name
        for name in filter(None, [*uses, design.weights, *result.record.complete, *sampling_columns])
        if fold_case(name) not in available_columns
    ]:
        raise OgiveError(
            "These are not the data that were fitted: they lack "
            f"{format_list(map(quote_value, missing_columns))}."
        )
    if result.family.levels and design.formula.outcome.label in uses:
        uses[design.formula.outcome.label] = infer_label_use(result.family.levels)
    if (match := match_fitted_rows(result, source, uses)) is None:
        raise OgiveError(
            f"These are not the data that were fitted for {escape_controls(Path(path).name)}: "
            "they have more or fewer complete rows, or some value differs."
        )
    return Fit(replace(result, fitted_data=match[0], input_paths=result.input_paths + list_paths(source)))
