"""The state of a fit: its design, family, draws and metadata."""

import math
import re
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import cached_property, partial
from numbers import Integral
from typing import Any

from ogive.design.coding import DesignColumn
from ogive.design.design import Block, Design
from ogive.errors import OgiveError, create_unknown_name_error
from ogive.families import Family
from ogive.families.scales import Scale
from ogive.formula.formula import list_variables
from ogive.inference.runner import PosteriorSample
from ogive.model.layout import Layout, ParameterNames
from ogive.model.model import Model
from ogive.model.specification import specify_model
from ogive.model.summary import DataSummary
from ogive.numerics import Array
from ogive.numerics.partitions import Partitions
from ogive.results.data import FittedData
from ogive.results.fingerprint import Fingerprint
from ogive.results.imputation import ImputationRecord
from ogive.results.labels import Labeller, resolve_label_key
from ogive.results.transformations import find_logarithm
from ogive.tables.columns import as_number
from ogive.tables.sampling import SamplingDesign
from ogive.tables.table import fold_case
from ogive.text import BINARY_LABEL_PAIRS, quote_value
lazy from ogive.design.matched_sets import require_in_memory
lazy from ogive.families.matched import NO_ABSOLUTE_RISK_MESSAGE
lazy from ogive.results.completion import complete_data
lazy from ogive.results.design_based.averages import AverageError
lazy from ogive.results.processes import ProcessDraws
lazy from ogive.results.series_wording import label_series_parameters

MAX_DRAW_COUNT = 1_000_000


def check_seed(seed: object) -> None:
    if seed is not None and not (isinstance(seed, Integral) and int(seed) >= 0):
        raise OgiveError(f"seed must be a whole number, 0 or more, not {seed!r}.")


@dataclass(frozen=True)
class Record:
    """The metadata of a fit, in JSON types."""

    rows: int  # the sum of the frequency weights
    seed: int
    priors_given: dict[str, str]
    priors: dict[str, str]  # as the printout shows them
    family_reason: str  # why the family was chosen, if the user named none
    prior_only: bool
    notes: list[str]
    # The factor by which each default prior that the data contradict was widened.
    widths: dict[str, float] = field(default_factory=dict)
    labels: dict[str, str] = field(default_factory=dict)  # display labels of the model's columns
    shrunk: list[str] = field(default_factory=list)  # the slopes that have the horseshoe, the largest first
    # Each smooth's effective degrees of freedom: the mean and the bounds of the 95% interval.
    degrees: dict[str, list[float]] = field(default_factory=dict)
    censored: dict[str, int] = field(default_factory=dict)  # row counts by kind of censoring
    censoring_limits: dict[str, float] = field(default_factory=dict)  # by side, if its rows share one
    complete: list[str] = field(default_factory=list)  # other columns that had to be non-missing
    events: int | None = None  # the number of positive outcomes or successes
    causes: dict[str, int] = field(default_factory=dict)  # event counts by competing cause
    sampling_variance: float | None = None  # of a typical study in a meta-analysis
    # In a meta-analysis of counts: the columns that identify a study, and that of the arms if there are two.
    study_columns: list[str] | None = None
    treatment: str = ""
    # The mean and sd that scale the default priors, where they are not those of the recorded outcome.
    outcome_moments: list[float] = field(default_factory=list)
    # Changes in the coefficients along which the likelihood has no maximum, and no prior was widened.
    unbounded_directions: list[list[float]] = field(default_factory=list)
    sampler_reasons: dict[str, str] = field(default_factory=dict)  # by method, why it was passed over
    sampling: dict[str, Any] = field(default_factory=dict)  # the fields of any `SamplingDesign`
    randomised: list[str] = field(default_factory=list)  # the predictors that were assigned at random
    imputation: dict[str, Any] = field(default_factory=dict)  # the fields of an `ImputationRecord`


@dataclass(frozen=True)
class Result:
    design: Design
    family: Family
    sampled: PosteriorSample
    record: Record
    fitted_data: FittedData | None
    saved_fingerprint: Fingerprint | None = None
    input_paths: tuple[str, ...] = ()  # the input files, which no output may overwrite
    ratio_of: str = ""  # what exp(slope) is a ratio of, if `as_ratios` overrides the family's default

    def __getstate__(self) -> dict[str, Any]:
        # The cached design columns hold functions, which cannot be pickled.
        return {name: getattr(self, name) for name in self.__dataclass_fields__}

    @cached_property
    def names(self) -> ParameterNames:
        return Layout.from_design(self.design, self.family).names

    @cached_property
    def parameter_draws(self) -> Array:
        """The (parameter, draw) values, with the chains concatenated."""
        count, chains, length = self.sampled.parameters.shape
        return self.sampled.parameters.reshape(count, chains * length)

    @property
    def draw_count(self) -> int:
        return self.parameter_draws.shape[1]

    @property
    def with_effects(self) -> Result:
        """The result restricted to draws with stored group effects: all, unless there are very many."""
        sampled = self.sampled.with_effects
        return self if sampled is self.sampled else replace(self, sampled=sampled)

    def derive_seed(self, seed: int | None = None) -> int:
        """Return a simulation seed: `seed`, or the fit's own, joined to a checksum of the first draws.

        Different fits thus get independent streams, and a loaded fit gets the same stream.
        """
        checksum = zlib.crc32(self.sampled.parameters[:, :, 0].astype("<f8").tobytes())
        return int(self.record.seed if seed is None else seed) << 32 | checksum

    @property
    def coefficients(self) -> Array:
        return self.parameter_draws[: len(self.names.coefficients)]

    @cached_property
    def coefficients_by_name(self) -> dict[str, tuple[DesignColumn, Array]]:
        """Each coefficient's column of the design, and its draws."""
        columns = self.design.columns[self.family.coefficient_columns]
        return dict(zip(self.names.coefficients, zip(columns, self.coefficients, strict=True), strict=True))

    @property
    def auxiliary(self) -> Array:
        return self.parameter_draws[len(self.names.coefficients) :][: len(self.names.auxiliary)]

    @property
    def predictors(self) -> list[str]:
        formula = self.design.formula
        return list_variables([*formula.factors, *formula.strata * self.family.has_baseline_hazard])

    @cached_property
    def baseline_names(self) -> list[str]:
        """The parameters of any baseline hazard. Few tables show them, as one alone has no meaning."""
        if not self.family.has_baseline_hazard:
            return []
        intercepts = [
            name
            for name, (column, _) in self.coefficients_by_name.items()
            if self.design.is_baseline_column(column)
        ]
        return intercepts + self.names.auxiliary

    @property
    def compared_predictors(self) -> list[str]:
        """The predictors whose own effects are identified: all but those that are constant within sets."""
        unidentified = {*self.design.matching_variables, *self.design.absorbed_variables}
        return [name for name in self.predictors if name not in unidentified]

    @cached_property
    def labeller(self) -> Labeller:
        headings = [scale.heading for scale in self.term_scales if len(self.scales) > 1]
        return Labeller(self.record.labels, headings, self.design.profiles)

    @cached_property
    def parameter_labels(self) -> dict[str, str]:
        labels = {name: name for name in self.names.all}
        labels |= {
            name: self.labeller.format_column(column)
            for name, (column, _) in self.coefficients_by_name.items()
        }
        for grouping in self.design.pooled_groupings:
            labels |= self.labeller.format_group_scales(grouping)
        for series in self.design.all_series:
            labels |= label_series_parameters(series, self.labeller)
        for smooth in self.design.smooths:
            labels |= self.labeller.format_smooth_scales(smooth)
        return labels

    @cached_property
    def process_draws(self) -> list[ProcessDraws]:
        return ProcessDraws.list_from_result(self.with_effects) if self.design.processes else []

    def with_labels(self, labels: Mapping[str, str]) -> Result:
        """Return a copy with those `labels` that apply to the model. They override existing labels."""
        if not labels:
            return self
        added = {name: text for key, text in labels.items() if text for name in self.resolve_label_key(key)}
        added |= {
            name: labels[name] for name in added if labels.get(name)
        }  # an exact spelling takes precedence
        return replace(self, record=replace(self.record, labels=self.record.labels | added))

    def with_randomised(self, names: Sequence[object]) -> Result:
        """Return a copy in which the predictors `names` are declared randomised."""
        if not names:
            return self
        predictors = {fold_case(name): name for name in self.predictors}
        for name in names:
            if fold_case(str(name)) not in predictors:
                raise create_unknown_name_error("predictor", name, self.predictors)
        randomised = list(dict.fromkeys(predictors[fold_case(str(name))] for name in names))
        return replace(self, record=replace(self.record, randomised=randomised))

    @property
    def sampling_design(self) -> SamplingDesign | None:
        return SamplingDesign(**self.record.sampling) if self.record.sampling else None

    @cached_property
    def average_error(self) -> AverageError | None:
        """The error that the sampling of rows adds to means and effects."""
        return AverageError(self.with_effects, design) if (design := self.sampling_design) else None

    def with_sampling_design(self, design: SamplingDesign | None) -> Result:
        return replace(self, record=replace(self.record, sampling=asdict(design) if design else {}))

    def resolve_label_key(self, key: str) -> list[str]:
        return resolve_label_key(self.design, self.family.levels or self.family.causes, key)

    def as_ratios(self, ratios: bool | str | None) -> Result:
        """Apply the option `ratios`: use hazard ratios, or treat a meta-analysis as one of log ratios."""
        if isinstance(ratios, str):
            if ratios != "hazard":
                raise OgiveError(f"ratios= takes True, False or 'hazard', not {quote_value(ratios)}.")
            if self.family.has_baseline_hazard:
                return self
            if self.hazard_factor is None:
                raise OgiveError(
                    "Hazard ratios need proportional hazards: family='cox', or 'weibull' with one formula."
                )
            return replace(self, ratio_of="hazard")
        if ratios and self.is_meta_analysis:
            match = re.fullmatch(r"(?:log|ln)[ _-]([\w -]+)[ _]ratio", self.outcome, re.IGNORECASE)
            return replace(self, ratio_of=match[1].lower() if match else "effect")
        return self

    @property
    def hazard_factor(self) -> Array | None:
        return self.family.compute_hazard_factor(self.auxiliary)

    def to_log_ratio(self, draws: Array, predictor: int = 0) -> Array:
        """Convert `draws` of a change in a linear predictor to the natural log of the ratio."""
        if self.ratio_of == "hazard" and (factor := self.hazard_factor) is not None:
            return factor * draws
        log = find_logarithm(self.design.formula.outcome)
        return math.log(log.base) * draws if log and self.family.has_linear_mean and not predictor else draws

    @property
    def is_meta_analysis(self) -> bool:
        """Under a log link, the linear predictor is not a study's effect, so nothing is pooled."""
        return self.family.has_known_errors and self.family.has_linear_mean

    @property
    def title(self) -> str:
        if not self.is_meta_analysis:
            return self.family.title
        effects = "Random-effects" if self.design.groupings else "Fixed-effect"
        return f"{effects} meta-{'regression' if self.predictors else 'analysis'}"

    @property
    def event_count(self) -> int | None:
        """The number of positive outcomes, successes or uncensored times."""
        if self.design.formula.left.event and self.record.censored:
            return self.record.rows - self.record.censored["on the right"]
        return self.record.events

    def format_template(self, template: str, **fields: str) -> str:
        """Fill {outcome}, {levels}, {first}, {last} and {event} (the last level) in `template`."""
        name, levels = (
            Labeller(self.record.labels).format_factor(self.design.formula.outcome),
            self.outcome_levels,
        )
        first, last = "".join(levels[:1]), "".join(levels[-1:])
        event = name if last.casefold() in (yes for _, yes in BINARY_LABEL_PAIRS) else f"{name} = {last}"
        joined = (", " if self.family.kind.unordered else " < ").join(levels)
        return template.format(outcome=name, levels=joined, first=first, last=last, event=event, **fields)

    @cached_property
    def outcome_levels(self) -> list[str]:
        """The display labels of the outcome's levels."""
        label = Labeller(self.record.labels)
        return [label.format_level(self.design.formula.outcome, level) for level in self.family.levels]

    @cached_property
    def cause_labels(self) -> dict[str, str]:
        """The display label of each competing cause."""
        label, column = Labeller(self.record.labels), self.design.formula.left.cause
        texts = {cause: label.format_level(column, cause) for cause in self.family.causes} if column else {}
        return {cause: text if as_number(text) is None else f"cause {text}" for cause, text in texts.items()}

    @cached_property
    def scales(self) -> list[Scale]:
        """The scale of each linear predictor."""
        family, scales = self.family, self.family.predictor_scales
        if self.design.formula.left.event and scales[0].ratio_of == "mean" and not family.main_part_label:
            scales[0] = (
                scales[0].to_time_scale()
                if family.has_one_predictor and not family.has_log_location
                else scales[0]
            )
        log, logged = find_logarithm(self.design.formula.outcome), ""
        if self.ratio_of and self.is_meta_analysis:  # its slopes are ratios of ratios
            name = f"{self.ratio_of} ratio"
            scales[0] = scales[0]._replace(
                ratio_of=self.ratio_of, ratio_subject=f"the {name}", ratio_heading=f"ratio of {name}s"
            )
        elif self.ratio_of:
            scales[0] = scales[0]._replace(ratio_of=self.ratio_of, ratio_subject=f"the {self.ratio_of}")
        elif log and family.has_linear_mean and not self.is_meta_analysis:
            logged = "1 + " * log.adds_one + Labeller(self.record.labels).format_factor(log.argument)
            scales[0] = scales[0]._replace(
                ratio_of="geometric mean",
                ratio_subject="the geometric mean of {logged}",
                ratio_heading="ratio of geometric means",
            )
        levels = dict(zip(family.levels, self.outcome_levels, strict=True)) | self.cause_labels
        return [
            Scale._make(
                template and self.format_template(template, level=levels.get(name, name), logged=logged)
                for template in scale
            )
            for name, scale in zip(family.predictor_names, scales, strict=True)
        ]

    @cached_property
    def term_scales(self) -> list[Scale]:
        """`scales`, followed by the scale of any terms of a categorical outcome's first level."""
        if not self.design.has_reference_predictor:
            return self.scales
        subject = self.format_template("{outcome} = {first} against all the other levels alike")
        return [
            *self.scales,
            self.scales[0]._replace(subject=subject, heading=self.format_template("{first} vs all")),
        ]

    @property
    def caveat(self) -> str:
        """A sentence with a leading space if results are not for the outcome as recorded, otherwise empty."""
        if self.family.has_known_errors:
            return " Results are for the true effects, free of sampling error."
        if self.family.has_baseline_hazard:
            return ""
        censored, truncated, *_ = self.family.limits
        limits = " or ".join(["censoring"] * censored + ["truncation"] * truncated)
        return limits and f" Results are for the outcome as it would be without {limits}."

    @property
    def outcome(self) -> str:
        """The modelled outcome, such as 'result = pass'."""
        return self.format_template(self.family.kind.subject)

    @property
    def link_scale(self) -> str:
        """The link scales as a heading, such as 'log rate; zi: log-odds'."""
        named = zip(self.family.predicted_parameters, self.scales[1:], strict=False)
        return "; ".join([self.scales[0].name, *(f"{name}: {scale.link}" for name, scale in named)])

    @property
    def imputation(self) -> ImputationRecord | None:
        return ImputationRecord(**self.record.imputation) if self.record.imputation else None

    @property
    def data(self) -> FittedData:
        """The fitted rows, with any missing values imputed."""
        if not (data := self.recorded_data).is_incomplete:
            return data
        if not data.completions:
            data.completions.append(complete_data(self, data))
        return data.completions[0]

    @property
    def recorded_data(self) -> FittedData:
        if self.fitted_data is None:
            raise OgiveError(
                "This needs the fitted data, which a saved fit does not hold: use "
                "ogive.load(path, data=...), or give the command its table."
            )
        return self.fitted_data

    @property
    def fingerprint(self) -> Fingerprint:
        return self.saved_fingerprint or self.recorded_data.fingerprint

    def build_blocks(self) -> Partitions[Block]:
        if self.family.is_conditional:
            require_in_memory(self.data.cases)
        return self.data.cases.map(partial(self.design.build_observed_block, family=self.family))

    def sample_block(self, max_row_count: int) -> Block:
        """Return a block of at most about `max_row_count` fitted rows, the same on every call."""
        return self.design.build_observed_block(self.data.sample_rows(max_row_count), self.family)

    def rebuild_model(self, blocks: Partitions[Block]) -> tuple[Model, DataSummary]:
        """Return the model with the priors as they were fitted, given the fitted rows, and their summary."""
        record = self.record
        model, summary = specify_model(
            self.design,
            self.family,
            blocks,
            record.priors_given,
            self.data.row_count,
            record.outcome_moments,
            allow_unused_priors=True,  # a joint test drops terms
        )
        return model.widen_defaults(record.widths, record.unbounded_directions), summary

    def require_parameters(self, action: str) -> None:
        if not self.names.all:
            raise OgiveError(f"{action} needs at least one parameter, but this model has none.")

    @property
    def has_absolute_scale(self) -> bool:
        """Whether a row's own predictors determine its risk, and not only ratios of risks."""
        return not (self.family.is_conditional or self.design.matching_variables)

    def require_absolute_scale(self) -> None:
        if self.family.is_conditional:
            raise OgiveError(NO_ABSOLUTE_RISK_MESSAGE)
        if names := self.design.matching_variables:
            raise OgiveError(
                f"The model depends on the period of follow-up, through {quote_value(names[0])}, so no one "
                "row determines a survival curve. For each period's hazard ratio, use effects(at=, "
                "scale='ratio'). For adjusted survival, fit the rows before they were split, with the "
                "predictor, or bands of it, in strata()."
            )

    def require_exact_posterior(self, action: str, advice: str) -> None:
        if self.sampling_design:
            raise OgiveError(
                f"{action} needs draws from a posterior of independent rows, but this fit is a "
                f"pseudo-posterior whose draws were rescaled for its sampling design. {advice}"
            )

    def require_posterior(self, action: str) -> None:
        if self.record.prior_only:
            raise OgiveError(f"{action} needs a posterior, but this fit was drawn from the priors alone.")
