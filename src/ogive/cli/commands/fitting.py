"""Fit a model, and show a saved one."""

from functools import partial
from pathlib import Path
from typing import Any

import ogive
from ogive.cli.files import check_outputs, open_fit, open_table
from ogive.cli.options import (
    DEFAULT_INTERVAL_OPTIONS,
    DEFAULT_READING_OPTIONS,
    GroupChoice,
    IntervalOptions,
    OutputFormat,
    ReadingOptions,
    StringListOption,
    StringOption,
    parse_groups,
    parse_label_options,
    parse_matrix_options,
    parse_per_options,
    parse_prior_options,
    parse_reference_options,
    split_items,
    split_terms,
    validate_csv_output,
)
from ogive.cli.presentation import present_sections
from ogive.errors import OgiveError
from ogive.output import HTML_SUFFIXES, validate_suffix
lazy from ogive.cli import sections, validation


def fit(
    data: str,
    formula: str,
    /,
    *others: str,
    family: str | None = None,
    link: str | None = None,
    prior: list[str] | None = None,
    event: StringOption = None,
    order: StringListOption = None,
    weights: str | None = None,
    frequency_weights: str | None = None,
    sampling_weights: str | None = None,
    clusters: str | None = None,
    strata: str | None = None,
    matrix: list[str] | None = None,
    reference: list[str] | None = None,
    complete: list[str] | None = None,
    impute: bool = False,
    impute_with: list[str] | None = None,
    label: list[str] | None = None,
    randomised: list[str] | None = None,
    draws: int = 4000,
    seed: int | None = None,
    method: str = "auto",
    prior_only: bool = False,
    intervals: IntervalOptions = DEFAULT_INTERVAL_OPTIONS,
    explain: bool = False,
    ratios: bool = False,
    per: list[str] | None = None,
    group_effects: bool = False,
    sensitivity: bool = False,
    evidence: bool = False,
    save: Path | None = None,
    report: Path | None = None,
    format: OutputFormat = "table",
    reading: ReadingOptions = DEFAULT_READING_OPTIONS,
) -> None:
    """Fit a regression, and print its posterior.

    For example: ogive fit wells.csv "switch ~ arsenic" --save wells.ogive

    Args:
        data: A CSV, Excel, Parquet, Stata, SPSS or SAS file, a folder or quoted glob, or - for stdin.
        formula: Such as "y ~ x + g", "s | trials(n) ~ x", "y ~ x + offset(log(t))", "y ~ x + (1 | g)",
            "y ~ x; sigma ~ x" or "Surv(time, event) ~ x".
        others: To pool imputed tables, give several files before the formula.
        family: gaussian, bernoulli, binomial, poisson, negative_binomial, student_t, gamma, lognormal,
            weibull, cox, beta, beta_binomial, ordinal or categorical; zero_inflated_ or hurdle_ before
            poisson or negative_binomial; hurdle_gamma or hurdle_lognormal. If omitted, binomial with trials,
            bernoulli for two values, else gaussian.
        link: For bernoulli and binomial: logit, probit, cloglog, identity for risk differences, or log for
            risk ratios. For ordinal: logit or probit. For gaussian and student_t: identity or log. If
            omitted, the first.
        prior: Such as "age=normal(0, 1)", for a parameter, a term or "slopes". Repeat it for several.
        event: The outcome's value that counts as 1. Not needed for 0/1, true/false, yes/no or y/n.
        order: An ordinal outcome's levels from lowest to highest, such as low,mid,high. For a
            categorical one, the reference comes first.
        weights: As --frequency-weights, but refused where they could as well be survey weights.
        frequency_weights: A column of whole-number counts, exactly equal to repeating the rows.
        sampling_weights: A column of survey or inverse probability weights. With this, --clusters or
            --strata, the result is a pseudo-posterior with design-based intervals.
        clusters: A column of primary sampling units, or of any groups whose rows are not independent.
        strata: A column of the strata within which clusters or rows were sampled.
        matrix: The file for a name in gr(g, cov=A) or car(W, gr=g), such as A=pedigree.csv: a square table, a
            pedigree, a Newick tree or a list of adjacent pairs. Repeat it for several.
        reference: The level that a factor's others are compared with, such as arm=placebo. Repeat it for
            several.
        complete: Other columns in which a row must have a value, so that several models use the same rows.
        impute: Sample missing predictors with the parameters, and so keep their rows.
        impute_with: Further columns for the imputation model. Implies --impute.
        label: Words for a column or level, such as "sbp=Blood pressure" or "arm[0]=Placebo". Repeat it for
            several.
        randomised: Predictors that were assigned at random. Sentences lead with them, and omit the caveat
            about association for them.
        draws: How many draws to keep, over four chains. If omitted, 4000.
        seed: Fixes the draws.
        method: auto, or one sampler: direct, independence, collapsed, blocked, mixture, hamiltonian, nuts,
            or gibbs for Albert and Chib's under the probit link.
        prior_only: Draw from the priors alone, to see what they imply.
        intervals: Which credible intervals to show.
        explain: Add the result in plain sentences.
        ratios: Add the slopes as odds or rate ratios.
        per: The change that a slope's ratio is for, such as distance=100. Implies --ratios.
        group_effects: Add how far each group is from a typical one.
        sensitivity: Add how much each parameter moves with the prior and with the likelihood.
        evidence: Add the log marginal likelihood, and how it moves with the priors' width.
        save: Write the fit to this .ogive file, for the other subcommands.
        report: Write a self-contained HTML page.
        format: CSV holds one table: the summary, or else the one that an option adds.
        reading: How to read the table.
    """
    priors, steps = parse_prior_options(prior), parse_per_options(per)
    matrices = parse_matrix_options(matrix)
    validate_csv_output(format, sum([ratios or bool(steps), group_effects, sensitivity, evidence]), explain)
    if prior_only and (method != "auto" or randomised):
        raise OgiveError(
            "--prior-only draws directly from the priors, so it takes no --method or --randomised."
        )
    sampling: dict[str, Any] = {"sampling_weights": sampling_weights, "clusters": clusters, "strata": strata}
    if prior_only and any(sampling.values()):
        raise OgiveError("--prior-only takes no --sampling-weights, --clusters or --strata.")
    if prior_only and (impute or impute_with):
        raise OgiveError("--prior-only ignores the outcome, so it takes no --impute.")
    files, formula = ([data, formula, *others[:-1]], others[-1]) if others else ([], formula)
    if others and "~" not in formula:
        raise OgiveError("The formula comes after the files, and in quotes if it has spaces.")
    with (
        present_sections(format, intervals.level) as page,
        open_table(files or data, reading) as table,
    ):
        check_outputs([save, report], data, table, *map(Path, matrices.values()))
        for path, suffixes in (save, [".ogive", ""]), (report, HTML_SUFFIXES):
            validate_suffix(path or "", suffixes)
        fit_model = (
            partial(ogive.prior_predictive)
            if prior_only
            else partial(ogive.fit, method=method, randomised=split_items(randomised), **sampling)
        )
        if impute or impute_with:
            fit_model = partial(fit_model, impute=split_items(impute_with) or True)
        fit_model = partial(
            fit_model, priors=priors, event=event, order=split_items(order), matrices=matrices
        )
        fit_model = partial(fit_model, weights=weights, frequency_weights=frequency_weights)
        fit_model = partial(
            fit_model, reference=parse_reference_options(reference), complete=split_items(complete)
        )
        fitted = fit_model(
            formula, table, family, link, labels=parse_label_options(label), draws=draws, seed=seed
        )
        if save:
            fitted.save(save)
        if report:
            fitted.report(report, intervals.level, interval=intervals.interval, per=steps, ratios=ratios)
        page.append(sections.build_summary(fitted, intervals))
        if ratios or steps:
            page.append(sections.build_ratios(fitted, steps, intervals))
        if group_effects:
            page.append(sections.build_estimates("group_effects", fitted.group_effects(**intervals.keywords)))
        if sensitivity:
            page.append(sections.build_sensitivity(fitted.sensitivity()))
        if evidence:
            page.append(sections.build_evidence("evidence", fitted.evidence()))
        if explain:
            page.append(
                sections.build_explanation(
                    fitted.explain(intervals.level, interval=intervals.interval, per=steps, ratios=ratios)
                )
            )


def show(
    fit: Path,
    data: str | None = None,
    /,
    *,
    explain: bool = False,
    ratios: bool = False,
    per: list[str] | None = None,
    hazard_ratios: bool = False,
    groups: GroupChoice | None = None,
    pooled: bool = False,
    by: list[str] | None = None,
    heterogeneity: bool = False,
    study: str | None = None,
    treatment: str | None = None,
    group_effects: bool = False,
    estimate: list[str] | None = None,
    keep: list[str] | None = None,
    drop: list[str] | None = None,
    missing_information: bool = False,
    test_terms: bool = False,
    r2: bool = False,
    icc: bool = False,
    loo: bool = False,
    residuals: bool = False,
    report: Path | None = None,
    label: list[str] | None = None,
    intervals: IntervalOptions = DEFAULT_INTERVAL_OPTIONS,
    format: OutputFormat = "table",
    reading: ReadingOptions = DEFAULT_READING_OPTIONS,
) -> None:
    """Print a saved fit, or what the options ask of it.

    For example: ogive show wells.ogive wells.csv --r2 --report wells.html

    Args:
        fit: A file from ogive fit --save.
        data: The table that was fitted, which --test-terms, --r2, --icc, --loo, --residuals and the report's
            checks need.
        explain: The result in plain sentences.
        ratios: The slopes as odds or rate ratios.
        per: The change that a slope's ratio is for, such as distance=100. Implies --ratios.
        hazard_ratios: A Weibull model's slopes as hazard ratios.
        groups: The groups that the sentences and the report describe. If omitted, population.
        pooled: A meta-analysis's pooled effect, and that of a new study. With --ratios, as ratios.
        by: Columns within whose values to pool the studies. Without --heterogeneity, it implies --pooled.
        heterogeneity: A meta-analysis's between-study sd and I².
        study: For counts, the column of the studies, if the formula leaves it open.
        treatment: For counts, the column of the two arms, if the formula leaves it open.
        group_effects: How far each group is from a typical one.
        estimate: An expression in the parameters, such as "exp(a + b)". For a comparison, such as
            "a > b", P(>0) is its probability. Repeat it for several.
        keep: The only predictors, terms or coefficients for --explain to describe, such as arm,sex.
        drop: Those for --explain to leave out.
        missing_information: Each coefficient's fraction of missing information, if values were imputed.
        test_terms: A joint test of each term, with the Bayes factor for keeping it.
        r2: The share of the variance that the model explains.
        icc: Each grouping's share of the variance that the other terms leave.
        loo: How well the model predicts each row when it is left out.
        residuals: Each fitted row's quantile residual.
        report: Write a self-contained HTML page.
        label: Words for a column or level, such as "sbp=Blood pressure" or "arm[0]=Placebo". Repeat it for
            several.
        intervals: Which credible intervals to show.
        format: CSV holds one table.
        reading: How to read the table.
    """
    steps, ratio_kind = parse_per_options(per), "hazard" if hazard_ratios else ratios
    if (keep or drop) and not explain:
        raise OgiveError("--keep and --drop go with --explain.")
    pooled, scope = pooled or (bool(by) and not heterogeneity), parse_groups(groups)
    if (study or treatment) and not (pooled or heterogeneity):
        raise OgiveError("--study and --treatment go with --pooled or --heterogeneity.")
    study_options = intervals.keywords
    study_options |= {"by": split_items(by), "study": study, "treatment": treatment}
    show_ratios = hazard_ratios or bool(steps) or (ratios and not pooled)
    table_flags = [
        show_ratios,
        pooled,
        heterogeneity,
        group_effects,
        bool(estimate),
        missing_information,
        test_terms,
        r2,
        icc,
        loo,
        residuals,
    ]
    validate_csv_output(format, sum(table_flags), explain)
    with (
        present_sections(format, intervals.level) as page,
        open_fit(fit, data, reading, label, report) as fitted,
    ):
        if report:
            fitted.report(
                report,
                intervals.level,
                interval=intervals.interval,
                per=steps,
                ratios=ratio_kind,
                groups=scope,
            )
        if not (any(table_flags) or explain):
            page.append(sections.build_summary(fitted, intervals))
        if show_ratios:
            page.append(sections.build_ratios(fitted, steps, intervals, hazard_ratios))
        if pooled:
            page.append(sections.build_estimates("pooled", fitted.pooled(ratios, **study_options)))
        if heterogeneity:
            page.append(sections.build_estimates("heterogeneity", fitted.heterogeneity(**study_options)))
        if group_effects:
            page.append(sections.build_estimates("group_effects", fitted.group_effects(**intervals.keywords)))
        if estimate:
            page.append(
                sections.build_expressions([fitted.estimate(text, **intervals.keywords) for text in estimate])
            )
        if missing_information:
            table = fitted.get_missing_information()
            page.append(sections.build_statistics("missing_information", table, by_name=True))
        if test_terms:
            page.append(sections.build_statistics("terms", fitted.test_terms(), by_name=True))
        if r2:
            page.append(sections.build_estimates("r2", fitted.r2(**intervals.keywords)))
        if icc:
            page.append(sections.build_estimates("icc", fitted.icc(**intervals.keywords)))
        if loo:
            page.append(validation.build_scores(fitted.loo()))
        if residuals:
            page.append(sections.build_residuals(fitted))
        if explain:
            page.append(
                sections.build_explanation(
                    fitted.explain(
                        intervals.level,
                        interval=intervals.interval,
                        per=steps,
                        ratios=ratio_kind,
                        groups=scope,
                        keep=split_terms(keep),
                        drop=split_terms(drop),
                    )
                )
            )
