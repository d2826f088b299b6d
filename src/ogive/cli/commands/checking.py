"""Check and validate a saved fit, and compare several."""

from contextlib import nullcontext
from pathlib import Path

import ogive
from ogive.cli.files import apply_labels, check_outputs, open_table
from ogive.cli.options import DEFAULT_READING_OPTIONS, OutputFormat, ReadingOptions, split_items
from ogive.cli.presentation import present_sections
from ogive.errors import OgiveError
lazy from ogive.cli import sections, validation
lazy from ogive.fitted.classification import ClassificationMethods
lazy from ogive.fitted.validation import HeldOutMethods
lazy from ogive.plots.canvas import render_off_screen, save_figure


def check(
    fit: Path,
    data: str,
    /,
    *,
    format: OutputFormat = "table",
    reading: ReadingOptions = DEFAULT_READING_OPTIONS,
) -> None:
    """Check whether data simulated from a fit look like the real data, and name a remedy if not.

    The exit status is 0 whatever the verdict. A script can read "ok" from --format json.

    Args:
        fit: A file from ogive fit --save.
        data: The table that was fitted.
        format: How to print the result.
        reading: How to read the table.
    """
    with present_sections(format) as page, open_table(data, reading) as table:
        page.append(sections.build_check(ogive.load(fit, table).check()))


def validate(
    fit: Path,
    data: str,
    /,
    *,
    folds: int | None = None,
    by: str | None = None,
    seed: int | None = None,
    refits: int | None = None,
    fitted: bool = False,
    confusion: bool = False,
    threshold: float | None = None,
    predictions: Path | None = None,
    keep: list[str] | None = None,
    log_likelihood: Path | None = None,
    new: str | None = None,
    roc: Path | None = None,
    calibration: Path | None = None,
    label: list[str] | None = None,
    format: OutputFormat = "table",
    reading: ReadingOptions = DEFAULT_READING_OPTIONS,
) -> None:
    """Score a fit's predictions of rows that it has not seen.

    Each row is left out in turn, unless --folds, --by or --new is given.
    For example: ogive validate wells.ogive wells.csv --folds 10 --confusion --roc roc.png

    Args:
        fit: A file from ogive fit --save.
        data: The table that was fitted.
        folds: Refit without each of this many folds. With --by and no --folds, 10.
        by: A column whose groups are left out whole. With no more groups than folds, each is one fold.
        seed: It determines the folds. If omitted, 0.
        refits: The most rows to refit exactly, where leave-one-out by importance sampling is unreliable.
        fitted: Leave nothing out: classify and draw the fitted rows, whose results are optimistic.
        confusion: Add the confusion matrix, accuracy, sensitivity, specificity and precision.
        threshold: The probability from which the event is predicted. It implies --confusion. If omitted, 0.5.
        predictions: Write the held-out predictions to this .csv, .json or .parquet file.
        keep: Columns to copy beside the predictions, such as an id. Otherwise rows are counted from 1.
        log_likelihood: Write each row's log-likelihood in each draw to this .csv, .json or .parquet file.
        new: A test set, with outcomes, to score in place of the fitted rows.
        roc: Draw the ROC curve in this .png, .svg or .pdf file.
        calibration: Draw the calibration of the probabilities, or of the intervals, in this file.
        label: A name to show for a variable, such as "sbp=Blood pressure". Repeat it for several.
        format: How to print the result. CSV holds the scores, or with --confusion the matrix.
        reading: How to read the table.
    """
    is_refitted = _validate_fold_options(folds, by, seed, refits)
    if fitted and (is_refitted or refits is not None or predictions):
        raise OgiveError(
            "--fitted leaves nothing out, so it takes no --folds, --by, --refits or --predictions."
        )
    if new and (fitted or is_refitted or refits is not None):
        raise OgiveError("--new gives the rows to score, so it takes no --fitted, --folds, --by or --refits.")
    if keep and not predictions:
        raise OgiveError("--keep needs --predictions.")
    confusion |= threshold is not None or (fitted and not (roc or calibration or log_likelihood))
    threshold = 0.5 if threshold is None else threshold
    with (
        present_sections(format) as page,
        open_table(data, reading) as table,
        open_table(new, reading) if new else nullcontext() as new_table,
    ):
        check_outputs(
            [predictions, log_likelihood, roc, calibration], data, table, fit, *[Path(new or "")] * bool(new)
        )
        validation.validate_suffixes([predictions, log_likelihood], [roc, calibration])
        [model] = apply_labels([ogive.load(fit, table)], label)
        if confusion or roc:
            validation.validate_classification(model, threshold)
        kept_columns = validation.read_kept_columns(new_table or table, split_items(keep) or [])
        if log_likelihood:
            validation.write_log_likelihood(model, new_table, log_likelihood)
        subject: ClassificationMethods = model
        if not fitted:
            held_out: HeldOutMethods
            if new_table:
                held_out = model.validate(new_table)
            elif is_refitted:
                held_out = model.cross_validate(10 if folds is None else folds, by, seed=seed or 0)
            else:
                held_out = model.loo(refits)
            subject = held_out
            page.append(validation.build_scores(held_out))
            if predictions:
                validation.write_predictions(held_out, kept_columns, predictions)
        if confusion:
            page += validation.build_classification(subject, threshold)
        with render_off_screen() if roc or calibration else nullcontext():
            for path, plot in (roc, subject.plot_roc), (calibration, subject.plot_calibration):
                if path:
                    save_figure(plot(), path)


def _validate_fold_options(folds: int | None, by: str | None, seed: int | None, refits: int | None) -> bool:
    """Return whether the options ask for folds."""
    if (is_refitted := folds is not None or by is not None) and refits is not None:
        raise OgiveError("--refits belongs to leave-one-out. With --folds or --by, every fold is refitted.")
    if seed is not None and not is_refitted:
        raise OgiveError("--seed determines the folds, so it needs --folds or --by.")
    return is_refitted


def compare(
    *fits: Path,
    data: str,
    folds: int | None = None,
    by: str | None = None,
    seed: int | None = None,
    refits: int | None = None,
    evidence: bool = False,
    format: OutputFormat = "table",
    reading: ReadingOptions = DEFAULT_READING_OPTIONS,
) -> None:
    """Rank fits by how well they predict rows that they have not seen.

    For example: ogive compare small.ogive large.ogive --data wells.csv

    Args:
        fits: Two or more files from ogive fit --save.
        data: The table that they were all fitted to.
        folds: Refit every model without each of this many folds, in place of leaving out each row.
        by: A column whose groups are left out whole, in 10 folds unless --folds is given.
        seed: It determines the folds. If omitted, 0.
        refits: The most rows to refit exactly, where leave-one-out by importance sampling is unreliable.
        evidence: In place of the ranking, give the Bayes factor for the first of two fits over the second.
        format: How to print the result.
        reading: How to read the table.
    """
    is_refitted = _validate_fold_options(folds, by, seed, refits)
    if evidence and (len(fits) != 2 or refits is not None or is_refitted):
        raise OgiveError(
            "--evidence gives the Bayes factor between exactly two fits, and takes no --refits, --folds "
            "or --by."
        )
    with present_sections(format) as page, open_table(data, reading) as table:
        fits_by_path = {str(path): ogive.load(path, table) for path in fits}
        if evidence:
            bayes_factor = ogive.bayes_factor(*(fits_by_path[str(path)] for path in fits))
            page.append(sections.build_evidence("bayes_factor", bayes_factor))
        else:
            comparison = ogive.compare(fits_by_path, refits, folds=folds, by=by, seed=seed or 0)
            page.append(sections.build_comparison(comparison))
