"""The prior of the coefficients: the user's on single ones, and a joint default on the rest."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from itertools import compress
from typing import NamedTuple

import numpy as np
from scipy.linalg import block_diag

from ogive.bijectors.constraints import Real
from ogive.bijectors.monotonic import MonotonicSteps
from ogive.errors import OgiveError
from ogive.families import Family
from ogive.model.choices import AT_MEANS, AT_ZERO, WIDENED, PriorChoices, create_improper_error
from ogive.model.default_slopes import DEFAULT_PRIOR_SD, DefaultSlopes
from ogive.model.layout import build_slices
from ogive.model.monotonic import StepPrior
from ogive.model.predictors import LinearPredictor, list_prior_keys
from ogive.model.prior import JointPrior
from ogive.numerics import Array
from ogive.priors import Normal, Prior, ScalarPrior
from ogive.priors.block import CLIP_WIDTH, ParameterBlock
from ogive.text import format_list, format_number, quote_value

CLIP_ERRORS = 0.4  # the usual clip width, in standard errors of a slope whose noise has the scale c
STEP_PRIOR_TEXT = "dirichlet(1), for their fractions of the total"


class UserPrior(NamedTuple):
    """One of the user's priors, for the linear function `row @ theta`."""

    name: str
    row: Array
    prior: ScalarPrior
    unit: float  # a change that would move the predictor by the outcome's scale

    @property
    def width(self) -> float:
        return self.unit if self.prior.is_constant else self.prior.width

    def compute_clip_width(self, row_count: float) -> float:
        """A prior that vanishes at zero suits a log scale. For others a wide one would bend a ridge."""
        return self.unit * (CLIP_WIDTH if self.prior.vanishes_at_zero else CLIP_ERRORS / row_count**0.5)

    @property
    def is_normal(self) -> bool:
        return isinstance(self.prior, Normal) and not self.prior.has_limits


@dataclass(frozen=True)
class PredictorPrior:
    """The priors of one linear predictor's coefficients, which do not depend on its coordinates."""

    predictor: LinearPredictor
    names: Sequence[str]  # of its columns
    user_priors: dict[int, ScalarPrior]  # by column index
    mean_prior: ScalarPrior | None  # the default for the predictor's mean, if that applies
    slopes: DefaultSlopes | None

    @classmethod
    def build_all(
        cls,
        predictors: Sequence[LinearPredictor],
        names: Sequence[str],
        choices: PriorChoices,
        family: Family,
    ) -> list[PredictorPrior]:
        by_column = names if family.has_intercept else ["", *names]
        return [
            cls._from_predictor(each, by_column[each.column_slice], choices, family) for each in predictors
        ]

    @classmethod
    def _from_predictor(
        cls, predictor: LinearPredictor, names: Sequence[str], choices: PriorChoices, family: Family
    ) -> PredictorPrior:
        intercept_keys = list_prior_keys(family, predictor.name, "Intercept")
        slope_keys = list_prior_keys(family, predictor.name, "slopes")

        def assign_default_mean(name: str, remark: str = "") -> ScalarPrior:
            default = Normal(predictor.baseline, DEFAULT_PRIOR_SD * predictor.scale)
            return choices.assign_prior(
                name, choices.register_default(intercept_keys[-1], default), Real(), remark
            )

        user_priors, mean_prior, slopes = {}, None, None
        if predictor.has_intercept and family.has_intercept:
            remark = AT_MEANS if len(names) > 1 else ""
            if prior := choices.get_user_prior(names[0], intercept_keys, predictor.scale):
                converted = _to_intercept_prior(prior, names[0], predictor, family)
                remark = remark if predictor.is_centred else AT_ZERO * bool(remark)
                remark = remark if converted is prior else f" for the probability{remark}"
                user_priors[0] = choices.assign_prior(names[0], converted, Real(), remark)
            else:
                mean_prior = assign_default_mean(names[0], remark)
        levels = {k for curve in predictor.curves for k in curve.levels}
        columns = [k for k in range(predictor.has_intercept, len(names)) if k not in levels]
        for k in columns:
            keys = [predictor.columns[k].term, *slope_keys * predictor.slope_mask[k]]
            if part := predictor.columns[k].monotonic_part:
                keys[1:1] = list_prior_keys(family, predictor.name, part.name)
            factor = predictor.scale / predictor.axes.scale[k]
            if prior := choices.get_user_prior(names[k], keys, factor):
                user_priors[k] = choices.assign_prior(names[k], prior, Real())
        if default_indices := [k for k in columns if k not in user_priors]:
            slopes = DefaultSlopes.from_predictor(predictor, default_indices, choices.widths)
            key = slope_keys[0] if len(default_indices) == len(columns) else f"other {slope_keys[0]}"
            choices.descriptions[key] = _describe_slopes(slopes, [names[k] for k in default_indices])
            if slopes.axes.constant is not None and not predictor.has_intercept:
                mean_prior = assign_default_mean(
                    list_prior_keys(family, predictor.name, "mean of the linear predictor")[-1]
                )
        for curve in predictor.curves:
            if curve.average in user_priors and user_priors[curve.average].is_constant:
                raise OgiveError(
                    f"The average step {quote_value(names[curve.average])} takes no constant prior. For no "
                    "effect, remove the term; for a known size, give a narrow normal prior."
                )
            if len(curve.levels) > 1:
                choices.descriptions[f"steps of {predictor.columns[curve.average].term}"] = STEP_PRIOR_TEXT
        return cls(predictor, names, user_priors, mean_prior, slopes)

    @property
    def default_columns(self) -> list[str]:
        """The columns that have the default prior, named without their level."""
        columns, prefix = enumerate(self.predictor.columns), f"{self.predictor.name}_"
        return [column.name.removeprefix(prefix) for k, column in columns if k not in self.user_priors]

    def list_user_priors(self) -> list[UserPrior]:
        """Return the user's priors, except those that are flat everywhere."""
        predictor, coordinates = self.predictor, self.predictor.coordinates
        return [
            UserPrior(
                self.names[k],
                coordinates.anchor
                if predictor.has_intercept and predictor.is_centred and k == 0
                else coordinates.basis[k],
                prior,
                predictor.scale / predictor.axes.scale[k],
            )
            for k, prior in self.user_priors.items()
            if prior.is_proper or prior.has_limits
        ]

    def build_default_rows(self) -> tuple[Array, Array]:
        """Return (rows, means), such that `rows @ theta - means` is standard normal under the defaults."""
        coordinates = self.predictor.coordinates
        rows = self.slopes.to_standard(coordinates.basis) if self.slopes else coordinates.basis[:0]
        if self.mean_prior is None:
            return rows, np.zeros(len(rows))
        mean, sd = self.mean_prior.arguments.values()
        return np.vstack([coordinates.anchor / sd, rows]), np.append(mean / sd, np.zeros(len(rows)))

    def build_ridge_rows(self) -> list[Array]:
        """Return each monotonic step's deviation from its average step, over its approximate prior sd."""
        predictor, basis = self.predictor, self.predictor.coordinates.basis
        return [
            (curve.compute_steps(basis) - basis[curve.average])
            * (predictor.axes.scale[curve.average] / (DEFAULT_PRIOR_SD * predictor.scale))
            for curve in predictor.curves
        ]

    def whiten_coordinates(self, row_count: float) -> PredictorPrior:
        """Whiten `row_count` rows and the prior jointly, as a prior may be far narrower than the data."""
        predictor, metric = self.predictor, self.predictor.coordinates.metric
        if not predictor.size:
            return self
        rows = np.vstack(
            [
                *(each.row / each.width for each in self.list_user_priors()),
                self.build_default_rows()[0],
                *self.build_ridge_rows(),
            ]
        )
        rows = rows[rows.any(axis=1)]
        if (undetermined := metric.diagonal() == 0).any():
            directions = rows / np.linalg.norm(rows, axis=1, keepdims=True)
            if not len(rows) or np.linalg.matrix_rank(directions[:, undetermined], 1e-9) < undetermined.sum():
                collinear = format_list(compress(self.names, predictor.axes.collinear_mask))
                raise OgiveError(
                    f"The posterior is improper: the data do not determine {collinear} (collinear or empty "
                    "columns, or more columns than rows), and a flat prior does not either. Remove a column "
                    "or use a proper prior."
                )
        stacked = np.vstack([rows * (predictor.scale / np.sqrt(row_count)), metric])
        largest_first = np.argsort(
            -np.linalg.norm(stacked, axis=1), kind="stable"
        )  # preserves the precision of small rows
        _, lengths, directions = np.linalg.svd(stacked[largest_first], full_matrices=False)
        coordinates = predictor.coordinates.change_basis(directions.T / lengths)
        return replace(self, predictor=replace(predictor, coordinates=coordinates))


def build_joint_prior(
    parts: Sequence[PredictorPrior], auxiliary: ParameterBlock, family: Family
) -> JointPrior:
    blocks, means = zip(*(part.build_default_rows() for part in parts), strict=True)
    defaults = block_diag(*blocks) if len(parts) > 1 else blocks[0]
    if family.has_exchangeable_predictors and all(
        part.default_columns == parts[0].default_columns for part in parts
    ):
        # Each predictor is a level's independent draw minus the first level's, so correlations are 0.5.
        root = np.linalg.cholesky((np.eye(len(parts)) + 1) / 2)
        defaults = np.kron(np.linalg.inv(root), np.eye(len(blocks[0]))) @ defaults

    size = defaults.shape[1]
    user_priors = [
        each._replace(row=np.pad(each.row, (theta.start, size - theta.stop)))
        for part, theta in zip(parts, build_slices(part.predictor.size for part in parts), strict=True)
        for each in part.list_user_priors()
    ]
    normals, others = (
        [each for each in user_priors if each.is_normal == is_normal] for is_normal in (True, False)
    )
    clip_widths = np.array([each.compute_clip_width(parts[0].predictor.moments.count) for each in others])
    return JointPrior(
        np.vstack([*(each.row / each.width for each in normals), defaults]),
        np.concatenate([[each.prior.centre / each.width for each in normals], *means]),
        np.reshape([each.row for each in others], (len(others), size)),
        ParameterBlock.from_priors([x.name for x in others], [x.prior for x in others], Real(), clip_widths),
        clip_widths,
        auxiliary,
        user_indices=range(len(normals)),
        steps=_build_step_prior(parts),
    )


def _build_step_prior(parts: Sequence[PredictorPrior]) -> StepPrior | None:
    if not any(part.predictor.curves for part in parts):
        return None
    rows, ridge_rows, sizes, widths = [], [], list[int](), []
    for part in parts:
        predictor, basis = part.predictor, part.predictor.coordinates.basis
        steps = [curve.compute_steps(basis) for curve in predictor.curves]
        rows.append(np.vstack([basis[:0], *steps]))
        ridge_rows.append(np.vstack([basis[:0], *part.build_ridge_rows()]))
        # A step's standard error gives the most normal posterior. 0.4 or 2.5 times it can cost 6 times more.
        widths += [np.median(np.linalg.norm(x @ predictor.covariance_root.T, axis=1)) for x in steps]
        sizes += map(len, steps)
    bijector = MonotonicSteps(np.array(sizes), np.array(widths))
    names = [part.names[curve.average] for part in parts for curve in part.predictor.curves]
    root = block_diag(*(part.predictor.covariance_root for part in parts))
    return StepPrior(names, block_diag(*rows), bijector, block_diag(*ridge_rows), root)


def _to_intercept_prior(prior: Prior, name: str, predictor: LinearPredictor, family: Family) -> Prior:
    """Convert the user's `prior` for an intercept. On the log-odds scale, it may be for the probability."""
    if (parameter := predictor.parameter) is None:
        is_log_odds = family.link.ratio_of == "odds" and not family.has_exchangeable_predictors
    elif not prior.is_proper and (parameter.is_flat_at_zero or parameter.is_flat_at_infinity):
        raise create_improper_error(name)
    else:
        is_log_odds = parameter.constraint.support == "unit"
    return prior.to_log_odds() if is_log_odds and isinstance(prior, ScalarPrior) else prior


def _describe_slopes(slopes: DefaultSlopes, names: Sequence[str]) -> str:
    pairs = zip(names, slopes.sds[-len(names) :], strict=True)
    sds = format_list((f"{format_number(sd)} for {name}" for name, sd in pairs), max_items=4)
    kind = "jointly normal" if len(names) > 1 else "normal"
    return f"{kind} about 0, with sd {sds}{'' if slopes.root is None else WIDENED}"
