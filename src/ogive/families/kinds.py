"""Kinds of outcome. Each defines the predictions, checks, plots and text templates of its families."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace

_EXTREME_VALUE_MESSAGE = (
    " outcome is {observed}, but the model simulates about {expected}, so do not trust its extreme "
    "predictions: look for errors in the data, a bound on the outcome, or a predictor that needs a log"
)
_NONLINEARITY_REMEDY = "{other_link}add a curve or an interaction"
_PREDICTION_COLUMNS = [
    "mean",
    "mean_sd",
    "mean_lower",
    "mean_upper",
    "outcome_sd",
    "outcome_lower",
    "outcome_upper",
]


@dataclass(frozen=True)
class OutcomeKind:
    """Its strings are templates, whose placeholders `Result` fills in."""

    plot_type: str  # the plot that `plot_check` draws
    check_messages: dict[str, str]  # a message template for each misfit that `check` tests for
    discrete: bool = True
    is_probability: bool = False  # whether its curves are probabilities
    by_level: bool = False  # whether each level has a curve, in place of one mean
    unordered: bool = False  # whether the order of the levels is arbitrary
    mean_name: str = "mean"  # the name of the quantity that a curve shows
    subject: str = "{outcome}"  # the subject of the coefficients, as in 'the odds of ...'
    prediction_label: str = "mean of {outcome}"  # describes a prediction, in a sentence
    prediction_heading: str = "{outcome}"  # describes a prediction, as a heading
    printout_fields: dict[str, str] = field(default_factory=dict)  # for the printout

    def get_prediction_columns(self, levels: Sequence[str]) -> list[str]:
        """Return the column names of a prediction table."""
        by_level = [f"p[{level}]{suffix}" for level in levels for suffix in ("", "_lower", "_upper")]
        return by_level if self.by_level else _PREDICTION_COLUMNS


CONTINUOUS = OutcomeKind(
    "densities",
    {
        "spread": "the spread changes with {where}{over_time}: {formula}{other_family}",
        "heavy tails": "the tails are too heavy for {family}: try family='student_t'",
        "skew": "the residuals are skewed: {for_skew}",
        "maximum": "the largest" + _EXTREME_VALUE_MESSAGE,
        "minimum": "the smallest" + _EXTREME_VALUE_MESSAGE,
    },
    discrete=False,
)
TIME_TO_EVENT = OutcomeKind(
    "densities",
    {},
    discrete=False,
    mean_name="restricted mean",
    prediction_label="restricted mean of {outcome}",
)
COUNT = OutcomeKind(
    "rootogram",
    {
        "overdispersion": "the counts are too spread out for {family}: try family='negative_binomial'",
        "underdispersion": "the counts vary less than {family}'s, so its intervals are too wide: "
        "if they have an upper limit, try family='binomial' with trials(n)",
        "excess zeros": "there are too many zeros for {family}: try family='negative_binomial', or if "
        "zeros have a cause of their own, family='zero_inflated_poisson' or 'hurdle_poisson'",
        "too few zeros": "there are too few zeros for {family}: {for_few_zeros}",
        "maximum": "the largest" + _EXTREME_VALUE_MESSAGE,
    },
    mean_name="expected count",
    prediction_label="expected count of {outcome}",
    prediction_heading="expected count",
)
BINARY = OutcomeKind(
    "calibration",
    {"calibration": f"the fitted probabilities do not match the observed shares: {_NONLINEARITY_REMEDY}"},
    is_probability=True,
    mean_name="probability",
    subject="{event}",
    prediction_label="probability of {event}",
    prediction_heading="probability",
    printout_fields={"Event": "{outcome} = {last}"},
)
SUCCESSES = replace(
    COUNT,
    plot_type="calibration",
    check_messages=BINARY.check_messages
    | {"overdispersion": "the counts are too spread out for {family}: try family='beta_binomial'"},
    is_probability=True,
    mean_name="probability",
    subject="{outcome} in one trial",
)
ORDERED = replace(
    BINARY,
    plot_type="bars",
    check_messages={
        "calibration": f"the fitted levels do not match the observed ones: {_NONLINEARITY_REMEDY}",
        "spread": "the spread over the levels changes with {where}, so slopes differ between cut points: "
        "try family='categorical', or fit family='bernoulli' at each cut and compare them",
    },
    by_level=True,
    subject="a higher level of {outcome}",
    prediction_label="probability of that level of {outcome}",
    printout_fields={"Levels": "{levels}"},
)
UNORDERED = replace(
    ORDERED,
    check_messages={
        "calibration": "the fitted levels do not match the observed ones: add a curve or an interaction"
    },
    unordered=True,
    subject="each level of {outcome} against {first}",
    printout_fields={"Levels": "{levels}; each is compared with {first}"},
)
