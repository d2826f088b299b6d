"""A model's linear predictors. Each has its own columns, and a coordinate for each."""

from dataclasses import dataclass

import numpy as np

from ogive.design.coding import DesignColumn
from ogive.design.design import Design
from ogive.errors import OgiveError
from ogive.families import Family
from ogive.families.base import SIGMA, AuxiliaryParameter
from ogive.model.coordinates import Coordinates, PrincipalAxes
from ogive.model.layout import build_slices
from ogive.model.monotonic import Curve, build_curve_coordinates, find_curves
from ogive.model.summary import DataSummary
from ogive.numerics import Array
from ogive.numerics.moments import Moments

LOGIT_PSEUDO_SD = 2.0  # a binary row has at most the Fisher information of a normal row with this sd


def list_prior_keys(family: Family, predictor: str, suffix: str) -> list[str]:
    """Return the keys for `suffix` ('slopes', 'Intercept'), most specific first. Levels share the last."""
    if not predictor:
        return [suffix]
    return [f"{predictor}_{suffix}", suffix] if family.shares_formula else [f"{predictor}_{suffix}"]


@dataclass(frozen=True)
class LinearPredictor:
    name: str  # in `Family.predictor_names`
    # The parameter that it predicts; None for the main predictor or that of a level.
    parameter: AuxiliaryParameter | None
    columns: list[DesignColumn]
    slope_mask: list[bool]  # by column: False for an intercept, or a jump in a baseline hazard
    column_slice: slice  # in `Design.columns`
    moments: Moments
    axes: PrincipalAxes
    coordinates: Coordinates
    scale: float  # the c of its default priors
    baseline: float  # the centre of its default priors
    noise_scale: float  # the c of sigma's default prior, which is `scale` unless a link lies between them
    is_centred: bool  # whether the user's prior on its intercept is for the columns at their means, or at 0
    offset: float  # the mean offset; 0 for the main predictor, whose `baseline` includes it
    curves: list[Curve]  # its monotonic effects
    row_sd: float  # roughly the standard error of the predictor from one row, if it has `curves`
    error_root: Array | None = None  # of its theta's covariance, where that is far from what `row_sd` implies

    @classmethod
    def build_all(cls, design: Design, family: Family, summary: DataSummary) -> list[LinearPredictor]:
        sizes = np.bincount(design.column_predictors, minlength=len(family.predictor_names))
        auxiliary = {each.name: each for each in family.auxiliary}
        predictors: list[LinearPredictor] = []
        slices, offsets = build_slices(sizes.tolist()), [0.0, *summary.offsets][: len(sizes)]
        for name, span, offset, side in zip(
            family.predictor_names, slices, offsets, design.right_sides, strict=False
        ):
            columns, moments = design.columns[span], summary.moments.select_columns(span)
            has_intercept = _starts_with_intercept(columns)
            if not (family.has_intercept or (has_intercept and side.is_centred)):
                raise OgiveError(
                    "The formula cannot drop the intercept: an ordinal model's cut points are its "
                    "intercepts. Remove the 0, -1 or 0 + Intercept, and write ~ 1 if no other term remains."
                )
            if family.has_baseline_hazard and not has_intercept:
                raise OgiveError(
                    "The formula cannot drop the intercept, which is part of the baseline hazard. Remove "
                    "the 0 or -1, and write ~ 1 if no other term remains."
                )
            parameter = None if family.shares_formula else auxiliary.get(name)
            use_subset = (
                summary.scaling_moments is not summary.moments
                and summary.scaling_moments.count > len(columns)
            )
            if parameter is None and use_subset:
                moments = summary.scaling_moments.select_columns(span)
            if curves := find_curves(columns):
                moments, axes, coordinates = build_curve_coordinates(
                    curves, moments, has_intercept, family.has_intercept
                )
            else:
                axes = PrincipalAxes.from_moments(moments, has_intercept)
                coordinates = Coordinates.from_axes(axes, moments.mean, free_constant=family.has_intercept)
            if parameter is None:
                scale = noise_scale = family.link.unit
                if family.scaled_by_outcome:
                    noise_scale = _compute_outcome_scale(summary, axes.is_centred or family.has_log_location)
                    scale = scale if family.has_log_location else noise_scale
                baseline = summary.baseline
            else:
                typical = float(np.log(predictors[0].noise_scale)) if name == SIGMA.name else 0.0
                scale, noise_scale, baseline = 1.0, 1.0, typical - offset
            predictors.append(
                cls(
                    name,
                    parameter,
                    columns,
                    [not design.is_baseline_column(column) for column in columns],
                    span,
                    moments,
                    axes,
                    coordinates,
                    scale,
                    baseline,
                    noise_scale,
                    side.is_centred,
                    offset,
                    curves,
                    _estimate_row_sd(family, summary, coordinates, scale)
                    if curves and not parameter
                    else scale,
                )
            )
        return predictors

    @property
    def has_intercept(self) -> bool:
        return _starts_with_intercept(self.columns)

    @property
    def size(self) -> int:
        return len(self.coordinates.anchor)

    @property
    def covariance_root(self) -> Array:
        """An approximate root of theta's posterior covariance, if it has `curves`. Theta is whitened."""
        if self.error_root is not None:
            return self.error_root
        return self.row_sd / np.sqrt(self.moments.count) * np.eye(self.size)

    def fit_constant(self, value: float) -> Array:
        """Return the least-squares theta for a predictor that equals `value` in every row."""
        if not self.size:
            return np.empty(0)
        design = self.coordinates.compress_design(self.moments)[:, :-1]
        constant = np.sqrt(self.moments.count) * np.eye(1, len(design))[0]  # a column of ones, compressed
        return np.linalg.lstsq(design, value * constant, 1e-8)[0]


def _starts_with_intercept(columns: list[DesignColumn]) -> bool:
    return bool(columns) and not columns[0].parts


def _estimate_row_sd(family: Family, summary: DataSummary, coordinates: Coordinates, scale: float) -> float:
    """Return the residual sd of a linear model, and otherwise a value that is typical of the link."""
    if not family.location_scale or family.has_log_location:
        return scale * (LOGIT_PSEUDO_SD if family.link.ratio_of == "odds" else 1.0)
    design, outcome = np.hsplit(coordinates.compress_design(summary.scaling_moments), [-1])
    residuals = outcome - design @ np.linalg.lstsq(design, outcome, 1e-12)[0]
    # As if one more row had the outcome's scale, which keeps an exact fit from giving zero.
    residual_df = max(summary.scaling_moments.count - design.shape[1], 0)
    return float(np.sqrt(((residuals**2).sum() + scale**2) / (residual_df + 1)))


def _compute_outcome_scale(summary: DataSummary, is_centred: bool) -> float:
    """Return the outcome's sd, or its root mean square if the predictor has no constant term."""
    recorded = summary.scaling_moments.select_columns([-1])
    mean, sd = summary.outcome_moments or (recorded.mean[0], recorded.sd[0])
    variance = sd**2 if summary.outcome_moments else (recorded.root**2).sum() / recorded.count
    return float(sd if is_centred else np.sqrt(variance + mean**2)) or 1.0
