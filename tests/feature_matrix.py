"""Cross every family with every kind of term, prior and response, and call every public method of each fit.

A cell either fits, or is rejected by one of `MODEL_RULES`. A method either returns finite results, or is
rejected by one of `METHOD_RULES`. `make matrix` runs every cell, and `make matrix OPTIONS=--help` lists the
options that select a sample. The test suite runs `build_covering_subset`.
"""

import argparse
import inspect
import itertools
import random
import re
import sys
import tempfile
import time
import traceback
import warnings
from collections import Counter
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import NamedTuple

import numpy as np
import pandas as pd
from matplotlib import pyplot
from matplotlib.figure import Figure
from matplotlib.text import Text
from reference import AUXILIARY_VALUES, WITH_ZEROS, simulate_reference

import ogive
from ogive.families import FAMILIES

ROW_COUNT, GROUP_COUNT, DRAW_COUNT = 80, 8, 200
TERMS = {
    "none": "",
    "group_intercepts": " + (1 | g)",
    "correlated_slopes": " + (1 + x | g)",
    "smooth": " + s(z)",
    "auxiliary_formula": "; {parameter} ~ z",
    "offset": " + offset(o)",
}
# These are slower to fit, so `build_covering_subset` omits them.
DEPENDENCE_TERMS = {
    "autoregression": " + ar(t, gr=g)",
    "unstructured": " + unstr(m, gr=i)",
    "known_covariance": " + (1 | gr(g, cov=A))",
    "map": " + car(W, gr=g)",
    "process": " + gp(z)",
    "surface": " + te(o, z, k=3)",
    "monotonic": " + mo(m)",
    "absorbed": " + absorb(g)",
}
TERMS |= DEPENDENCE_TERMS
_DISTANCES = np.abs(np.subtract.outer(np.arange(GROUP_COUNT), np.arange(GROUP_COUNT)))
MATRICES = {
    "known_covariance": {"A": pd.DataFrame(0.5**_DISTANCES)},
    "map": {"W": pd.DataFrame(1 * (_DISTANCES == 1))},
}
SLOPE_PRIORS = {
    "normal": "normal(0, 1)",
    "heavy_tailed": "student_t(3, 0, 1)",
    "flat": "flat()",
    "horseshoe": "horseshoe()",
}
TARGETS = ("coefficient", "auxiliary", "sd")
PRIORS = ["default", *SLOPE_PRIORS, *map("_".join, itertools.product(("bounded", "constant"), TARGETS))]
RESPONSES = {
    "plain": "",
    "weights": "",
    "censored": "cens(c)",
    "truncated": "trunc(upper=u)",
    "censored_and_truncated": "cens(c) + trunc(upper=v)",
    "known_errors": "se(s)",
}
FACTORS = {"family": sorted(FAMILIES), "term": list(TERMS), "prior": PRIORS, "response": list(RESPONSES)}

BINOMIAL_FAMILIES = {"binomial", "beta_binomial"}
LEVEL_FAMILIES = {"bernoulli", "ordinal", "categorical"}


class Cell(NamedTuple):
    family: str
    term: str
    prior: str
    response: str

    def __str__(self):
        return "-".join(self)

    @property
    def has_groups(self):
        is_latent = self.term == "autoregression" and not self.has_normal_residuals
        return is_latent or self.term in ("group_intercepts", "correlated_slopes", *MATRICES)

    @property
    def has_smooths(self):
        return self.term in ("smooth", "process", "surface")

    @property
    def has_normal_residuals(self):
        return self.family in ("gaussian", "lognormal") and self.response in ("plain", "weights")

    @property
    def has_correlated_residuals(self):
        return self.term in ("autoregression", "unstructured") and self.has_normal_residuals

    @property
    def has_limits(self):
        return "censored" in self.response or "truncated" in self.response

    @property
    def auxiliary_names(self):
        """The family's auxiliary parameters, in the order of `AUXILIARY_VALUES`."""
        if self.family == "ordinal":
            return ["0|1", "1|2"]
        family = FAMILIES[self.family]
        return [each.name for each in family(family.links[0].name).auxiliary]

    @property
    def scalar_auxiliary_values(self):
        """The true values of the auxiliary parameters that have no formula and are not known."""
        values = dict(zip(self.auxiliary_names, AUXILIARY_VALUES.get(self.family, []), strict=False))
        is_last_replaced = self.term == "auxiliary_formula" or self.response == "known_errors"
        return dict(list(values.items())[: -1 if is_last_replaced else None])


class Rule(NamedTuple):
    """Where `applies`, an `OgiveError` whose message matches `pattern` is expected.

    If it `depends_on_draws`, the error is only allowed.
    """

    reason: str
    pattern: str
    applies: Callable[[Cell], bool]
    depends_on_draws: bool = False


MODEL_RULES = [
    Rule(
        "known standard errors replace a Gaussian model's sigma",
        r"se\(\)",
        lambda cell: (
            cell.response == "known_errors"
            and (cell.family != "gaussian" or cell.term == "auxiliary_formula")
        ),
    ),
    Rule(
        "a binary, ordinal or categorical outcome has no numeric scale to censor or truncate",
        "Censoring and truncation|cens|trunc",
        lambda cell: cell.has_limits and cell.family in LEVEL_FAMILIES,
    ),
    Rule(
        "NOT STATISTICAL: censoring and truncation of successes out of trials are not implemented",
        "Censoring and truncation|trials",
        lambda cell: cell.has_limits and cell.family in BINOMIAL_FAMILIES,
    ),
    Rule(
        "truncation above leaves a baseline hazard unidentified",
        "upper bound in trunc",
        lambda cell: cell.family == "cox" and "truncated" in cell.response,
    ),
    Rule(
        "one offset has no meaning for the unordered levels of a categorical outcome",
        "offset has no meaning",
        lambda cell: cell.term == "offset" and cell.family == "categorical",
    ),
    Rule(
        "the family has no scalar auxiliary parameter to give a formula",
        "no parameter 'sigma'",
        lambda cell: (
            cell.term == "auxiliary_formula" and (not cell.auxiliary_names or cell.family == "ordinal")
        ),
    ),
    Rule(
        "the model has no auxiliary parameter to give a prior",
        "prior on 'sigma'",
        lambda cell: cell.prior.endswith("_auxiliary") and not cell.scalar_auxiliary_values,
    ),
    Rule(
        "a model without a group term or a smooth has no sd to give a prior",
        "prior on 'sd'",
        lambda cell: cell.prior.endswith("_sd") and not (cell.has_groups or cell.has_smooths),
    ),
    Rule(
        "only normal residuals can be correlated between visits, or have intercepts integrated out",
        "correlates normal residuals|needs a linear model",
        lambda cell: cell.term in ("unstructured", "absorbed") and not cell.has_normal_residuals,
    ),
    Rule(
        "a repeated row repeats a time within its series",
        "time is repeated",
        lambda cell: cell.term in ("autoregression", "unstructured") and cell.response == "weights",
    ),
    Rule(
        "NOT STATISTICAL: the horseshoe's sampler needs independent rows",
        "horseshoe cannot have",
        lambda cell: cell.has_correlated_residuals and cell.prior == "horseshoe",
    ),
]
_NEEDS_GROUPS = Rule("the model has no groups", "group", lambda cell: not cell.has_groups)
_NEEDS_EFFECTS = _NEEDS_GROUPS._replace(applies=lambda cell: not cell.has_groups and cell.term != "absorbed")
_NEEDS_STUDIES = Rule("the model is no meta-analysis", r"se\(", lambda cell: cell.response != "known_errors")
_NEEDS_IMPUTATION = Rule("no cell has a missing value", "no imputed values", lambda cell: True)
_NEEDS_TIMES = Rule(
    "the outcome cannot be a time",
    "could be a time",
    lambda cell: cell.family in LEVEL_FAMILIES | BINOMIAL_FAMILIES or cell.response == "known_errors",
)
_NEEDS_LEVELS = Rule(
    "the outcome has no levels to classify",
    "Classification needs",
    lambda cell: cell.family not in LEVEL_FAMILIES | BINOMIAL_FAMILIES,
)
_NEEDS_PROPER_PRIOR = Rule("a flat prior is no distribution", "flat", lambda cell: cell.prior == "flat")
_NEEDS_VARIANCE = Rule(
    "the variance is infinite if df <= 2, and censoring or truncation hides that of the data",
    "variance can be infinite",
    lambda cell: cell.family == "student_t" and cell.has_limits,
    depends_on_draws=True,
)
METHOD_RULES = {
    "group_effects": [_NEEDS_EFFECTS],
    "plot_groups": [_NEEDS_EFFECTS],
    "icc": [
        _NEEDS_VARIANCE,
        _NEEDS_GROUPS,
        Rule(
            "there is no single variance within groups on the link scale",
            "no one variance",
            lambda cell: cell.family in {*WITH_ZEROS, "categorical", "beta", "beta_binomial"},
        ),
    ],
    "r2": [
        _NEEDS_VARIANCE,
        Rule("unordered levels have no variance", "Unordered", lambda cell: cell.family == "categorical"),
    ],
    "compute_confusion_matrix": [_NEEDS_LEVELS],
    "score_classification": [_NEEDS_LEVELS],
    "plot_roc": [_NEEDS_LEVELS],
    "rank_levels": [
        Rule("unordered levels have no best", "Unordered", lambda cell: cell.family == "categorical")
    ],
    "pooled": [_NEEDS_STUDIES],
    "plot_studies": [_NEEDS_STUDIES],
    "heterogeneity": [_NEEDS_STUDIES, _NEEDS_GROUPS._replace(pattern="no heterogeneity")],
    "count_imputed_values": [_NEEDS_IMPUTATION],
    "get_missing_information": [_NEEDS_IMPUTATION],
    "survival": [_NEEDS_TIMES],
    "plot_survival": [_NEEDS_TIMES],
    "plot_surface": [Rule("it needs both variables", "'o'|'z'", lambda cell: cell.term != "surface")],
    "plot_prior": [_NEEDS_PROPER_PRIOR],
    "evidence": [
        _NEEDS_PROPER_PRIOR,
        Rule("the intercepts have a flat prior", "absorbed", lambda cell: cell.term == "absorbed"),
        Rule("the posterior has too many modes", "horseshoe", lambda cell: cell.prior == "horseshoe"),
    ],
    "ratios": [
        Rule(
            "exp(slope) is no ratio under the identity link",
            "identity link",
            lambda cell: (
                cell.family in ("gaussian", "student_t")
                and cell.term != "auxiliary_formula"
                and cell.response != "known_errors"
            ),
        )
    ],
}

METHODS = [name for name in dir(ogive.Fit) if not name.startswith("_")]
# These are not members of `Fit`, or have other arguments than the defaults.
EXTRA_METHODS = ["repr", "table", "loo_refits"]
SLOW_METHODS = [
    *(name for name in METHODS if name.startswith("plot_")),
    *("report", "evidence", "loo_refits", "check", "cross_validate", "validate"),
]
FAST_METHODS = [name for name in METHODS + EXTRA_METHODS if name not in SLOW_METHODS]
NON_FINITE_PATTERN = re.compile(r"\b(nan|inf)\b")
ZERO_WIDTH_INTERVAL_PATTERN = re.compile(r"(?<![\d.,-])(-?[\d.,]*\d) to \1(?![.,]?\d)")


def list_cells():
    return list(itertools.starmap(Cell, itertools.product(*FACTORS.values())))


def find_rules(rules, cell):
    return [rule for rule in rules if rule.applies(cell)]


def simulate_table(cell):
    rng, link = np.random.default_rng(0), FAMILIES[cell.family].links[0].name
    x, z, o = rng.normal(size=(3, ROW_COUNT)) * [[1], [1], [0.2]]
    f, n = rng.choice(["a", "b"], ROW_COUNT), rng.integers(2, 9, ROW_COUNT)
    g = np.arange(ROW_COUNT) % GROUP_COUNT
    intercepts, slopes = rng.normal(0, [[0.4], [0.2]], (2, GROUP_COUNT))[:, g]
    terms = {
        "group_intercepts": intercepts,
        "correlated_slopes": intercepts + slopes * x,
        "smooth": 0.5 * np.sin(2 * z),
        "offset": o,
    }
    terms |= dict.fromkeys([*MATRICES, "absorbed"], intercepts) | {"process": terms["smooth"]}
    eta = 0.3 + (cell.family in WITH_ZEROS) + 0.5 * x - 0.5 * (f == "b") + terms.get(cell.term, 0)
    y = simulate_reference(rng, cell.family, link, eta, trials=n)
    limit = np.quantile(y, 0.95, method="higher")
    table = pd.DataFrame({"y": y, "x": x, "z": z, "o": o, "f": f, "n": n, "g": g, "u": limit})
    table = table.assign(t=table.index // GROUP_COUNT, m=table.index % 3, i=table.index // 3)
    table = table.assign(w=rng.integers(1, 4, ROW_COUNT), s=rng.uniform(0.6, 0.8, ROW_COUNT), c=y >= limit)
    if "censored" in cell.response:
        return table.assign(y=np.minimum(y, limit), v=1 if cell.family == "beta" else 2 * y.max())
    return table[y <= limit] if cell.response == "truncated" else table


def build_formula(cell):
    additions = filter(None, ["trials(n)" * (cell.family in BINOMIAL_FAMILIES), RESPONSES[cell.response]])
    parameter = "sigma" if cell.family == "ordinal" else ["sigma", *cell.auxiliary_names][-1]
    left = " | ".join(filter(None, ["y", " + ".join(additions)]))
    return f"{left} ~ x + f{TERMS[cell.term].format(parameter=parameter)}"


def get_limits(cell):
    """Return the (lower, upper) limits of a bounded or constant prior, by its key in `priors`."""
    kind, _, target = cell.prior.partition("_")
    if target not in TARGETS:
        return {}
    if target == "coefficient":  # The limit of f excludes the true value.
        return {"x": (0.5, 0.5)} if kind == "constant" else {"x": (0, np.inf), "f": (-0.3, 0)}
    if target == "sd":
        values = {"smooths" if cell.has_smooths else "sd": 0.4}
    else:
        values = cell.scalar_auxiliary_values or {"sigma": 1}
    margin = 0.2 * (kind == "bounded")
    return {key: (x - margin * abs(x), x + margin * abs(x)) for key, x in values.items()}


def build_priors(cell):
    if cell.prior in SLOPE_PRIORS:
        return {"slopes": SLOPE_PRIORS[cell.prior]}
    return {
        key: f"constant({lower})" if lower == upper else ogive.Normal(0, 5, lower=lower, upper=upper)
        for key, (lower, upper) in get_limits(cell).items()
    }


def fit_cell(cell, table):
    options = {"frequency_weights": "w"} if cell.response == "weights" else {}
    priors, options["matrices"] = build_priors(cell), MATRICES.get(cell.term)
    return ogive.fit(
        build_formula(cell), table, cell.family, priors=priors, draws=DRAW_COUNT, seed=1, **options
    )


def select_draws(fit, cell, key):
    """Return the draws that the prior under `key` applies to, by parameter."""
    draws, table = fit.draws, simulate_table(cell)
    if "|" in key:  # A cut point's prior applies with the predictors at their means.
        weights = table.w if cell.response == "weights" else None
        means = {"x": table.x, "f[T.b]": table.f == "b"}
        means |= {name: table.z for name in draws if name in ("z", "s(z)")}
        return {key: draws[key] - sum(np.average(x, weights=weights) * draws[k] for k, x in means.items())}
    patterns = {"x": r"(\w+_)?x", "f": r"(\w+_)?f\[T\.b\]", "smooths": r"sd.*(s|gp|te)\(.*", "sd": r"sd.*"}
    if key == "sd" and cell.term == "correlated_slopes":  # The intercept's prior applies at the mean of x.
        patterns["sd"] = r"sd\((\w+_)?x .*"
    if cell.family == "categorical":  # The prior is for each level's part; other sds are of a difference.
        draws = {name: x / 2**0.5 if re.match(r"sd\([12]_", name) else x for name, x in draws.items()}
    return {name: x for name, x in draws.items() if re.fullmatch(patterns.get(key, key), name)}


def assert_within_limits(fit, cell):
    for key, (lower, upper) in get_limits(cell).items():
        selected = select_draws(fit, cell, key)
        assert selected, f"No parameter of {list(fit.draws)} has the prior on {key}."
        for name, draws in selected.items():
            assert lower - 1e-9 <= draws.min() <= draws.max() <= upper + 1e-9, f"{name} exceeds its limits."
            assert lower == upper or np.ptp(draws) > 0, f"{name} is constant."


def call_method(fit, name, table, directory):
    """Call the method `name`. A new method that has a required argument needs an entry here."""
    parameter = f"`{list(fit.draws)[-1]}`"

    has_infinite_sd = fit.family == "student_t" and np.min(fit.draws.get("df", 0)) <= 2

    def read_validation(validation):
        return [
            validation,
            validation.scores,
            validation.predictions.drop(columns="outcome_sd", errors="ignore"),
        ]

    def write_report():
        fit.report(path := directory / "report.html")
        return re.sub(r'(?s)<style.*?</style>|src="[^"]*"', "", path.read_text(encoding="utf-8"))

    def save_and_load():
        fit.save(path := directory / "fit.ogive")
        loaded = ogive.load(path)
        assert repr(loaded) == repr(fit)
        return loaded.explain()

    calls = {
        "repr": lambda: [repr(fit), fit._repr_html_()],
        "table": lambda: str(ogive.table(fit)),
        "effects": lambda: [effects := fit.effects(), str(ogive.table(effects)), ogive.explain(effects)],
        "loo": lambda: fit.loo(refits=0),
        "loo_refits": lambda: read_validation(fit.loo(refits=1)),
        "validate": lambda: read_validation(fit.validate(table)),
        "cross_validate": lambda: read_validation(fit.cross_validate(2)),
        "score_classification": lambda: fit.score_classification().fillna({"precision": 0}),
        "residuals": lambda: fit.residuals(refits=0),
        "probability": lambda: fit.probability(f"{parameter} > 0.1"),
        "estimate": lambda: fit.estimate(f"2 * {parameter}"),
        "survival": lambda: fit.survival(table.head(3), [0.5, 1]),
        "predict": lambda: fit.predict().drop(columns=["outcome_sd"] if has_infinite_sd else []),
        "means": lambda: fit.means("f"),
        "rank_levels": lambda: fit.rank_levels("f").filter(regex="^(?!nnt)"),  # The NNT can be infinite.
        "test_terms": lambda: drop_explained_nan(fit.test_terms(bayes_factors=False)),
        "plot_curve": lambda: fit.plot_curve("x"),
        "plot_surface": lambda: fit.plot_surface("o", "z"),
        "report": write_report,
        "save": save_and_load,
    }
    member = calls.get(name) or getattr(fit, name)
    return member() if inspect.isroutine(member) else member


def drop_explained_nan(table):
    return table.dropna() if table.attrs["notes"] else table


def assert_finite(value):
    """Also assert that no text has an interval of zero width."""
    match value:
        case str():
            for pattern in (NON_FINITE_PATTERN, ZERO_WIDTH_INTERVAL_PATTERN):
                match = pattern.search(value)
                assert not match, value[max(match.start() - 150, 0) : match.end() + 50]
        case pd.DataFrame():
            numbers = value.select_dtypes("number")
            if "median" in numbers:  # A moment that does not exist is NaN.
                numbers = numbers.drop(
                    columns=["mean", "sd", "mcse", "mean_sd", "outcome_sd"], errors="ignore"
                )
            non_finite_columns = [name for name, x in numbers.items() if not np.isfinite(x).all()]
            assert not non_finite_columns, f"The columns {non_finite_columns} are not finite."
        case Figure():
            assert_finite([text.get_text() for text in value.findobj(Text)])
            assert all(np.isfinite(axes.viewLim.bounds).all() for axes in value.axes)
        case dict():
            assert_finite(list(value.values()))
        case list():
            for each in value:
                assert_finite(each)
        case float() | np.ndarray() | pd.Series():
            assert np.isfinite(value).all(), f"{np.sum(~np.isfinite(value))} values are not finite."
        case _ if hasattr(value, "subtree"):  # an xarray DataTree
            nodes = (
                node for node in value.subtree if node.name != "constant_data"
            )  # Bounds can be infinite.
            arrays = (x.values for node in nodes for x in node.data_vars.values())
            assert_finite([x for x in arrays if x.dtype.kind == "f"])
        case _:
            assert_finite(str(value))


def call_with_expected_errors(function, rules):
    """Return the result of `function` if `rules` is empty. Otherwise assert that it raises their error."""
    try:
        value = function()
    except ogive.OgiveError as error:
        if not any(re.search(rule.pattern, str(error)) for rule in rules):
            raise
        return None
    for rule in rules:
        assert rule.depends_on_draws, f"Expected an OgiveError, because {rule.reason}."
    return value


def run_cell(cell, methods):
    """Return whether `cell` was fitted. Raise an `ExceptionGroup` of the failures of its `methods`."""
    table, failures = simulate_table(cell), []
    with warnings.catch_warnings(), tempfile.TemporaryDirectory() as directory:
        warnings.simplefilter("error", RuntimeWarning)
        warnings.simplefilter("error", UserWarning)
        warnings.simplefilter("ignore", ogive.OgiveWarning)
        fit = call_with_expected_errors(lambda: fit_cell(cell, table), find_rules(MODEL_RULES, cell))
        if fit is None:
            return False
        for name in ["limits", *methods]:
            try:
                if name == "limits":
                    assert_within_limits(fit, cell)
                    continue
                rules = find_rules(METHOD_RULES.get(name, []), cell)
                assert_finite(
                    call_with_expected_errors(partial(call_method, fit, name, table, Path(directory)), rules)
                )
            except Exception as error:
                error.add_note(f"in {name}")
                failures.append(error)
            finally:
                pyplot.close("all")
    if failures:
        raise ExceptionGroup(str(cell), failures)
    return True


def select_methods(cell, slow_count, usage):
    """Return the fast methods, those that `cell` rejects, and the `slow_count` others of lowest `usage`.

    `usage`, a `Counter` of method names, is updated.
    """
    rejected = [name for name in SLOW_METHODS if find_rules(METHOD_RULES.get(name, []), cell)]
    accepted = [name for name in SLOW_METHODS if name not in rejected]
    selected = sorted(accepted, key=usage.__getitem__)[:slow_count]
    usage.update(selected)
    return FAST_METHODS + rejected + selected


def get_factor_levels(cell):
    """Return the (factor, level) pairs that `cell` covers. A prior counts by its kind, not its target."""
    responses = cell.response.split("_and_")
    prior = cell.prior.rpartition("_")[0] if get_limits(cell) else cell.prior
    return {("term", cell.term), ("prior", prior), *(("response", response) for response in responses)}


def is_cheap(cell):
    """Whether `cell` is fast, and mostly needs kernels that `test_family_contract` compiles anyway."""
    if cell.family == "gaussian":
        return True
    if cell.family == "categorical" and cell.term == "correlated_slopes":
        return cell.prior.endswith("_sd")  # Integration over the groups is slow if their sds can be large.
    is_simple = cell.term in ("none", "offset")
    if cell.has_limits:
        return cell.response == "censored_and_truncated" and is_simple and cell.prior != "horseshoe"
    return is_simple or cell.prior != "horseshoe"


def build_covering_subset(seed=0):
    """Return cells in which every family meets every level, in a fitted cell if there is one."""
    cells, subset = [cell for cell in list_cells() if cell.term not in DEPENDENCE_TERMS], []
    random.Random(seed).shuffle(cells)
    for family in FACTORS["family"]:
        levels = {cell: get_factor_levels(cell) for cell in cells if cell.family == family}
        uncovered = set().union(*levels.values())
        rejected = [cell for cell in levels if find_rules(MODEL_RULES, cell)]
        fitted = [cell for cell in levels if cell not in rejected and is_cheap(cell)]
        # A cell that one rule alone rejects is a test of that rule.
        for candidates in (fitted, [cell for cell in rejected if len(find_rules(MODEL_RULES, cell)) == 1]):
            while levels[best := max(candidates, key=lambda cell: len(levels[cell] & uncovered))] & uncovered:
                subset.append(best)
                uncovered -= levels[best]
    return subset


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    for factor, levels in FACTORS.items():
        parser.add_argument(f"--{factor}", nargs="+", choices=levels, default=levels)
    parser.add_argument("--sample", type=int, help="the number of cells to select at random")
    parser.add_argument("--seed", type=int, default=0, help="the seed of the cells' order")
    parser.add_argument("--only", choices=["fitted", "rejected"], help="select by the expected outcome")
    parser.add_argument("--slow-methods", type=int, default=len(SLOW_METHODS), help="the number per cell")
    parser.add_argument("--timeout", type=float, default=np.inf, help="start no cell after these seconds")
    options = parser.parse_args()
    cells = [
        cell
        for cell in list_cells()
        if all(level in getattr(options, factor) for factor, level in cell._asdict().items())
        and options.only in (None, "rejected" if find_rules(MODEL_RULES, cell) else "fitted")
    ]
    random.Random(options.seed).shuffle(cells)
    usage = Counter()
    counts, deadline = Counter(fitted=0, rejected=0, failed=0), time.monotonic() + options.timeout
    for cell in cells[: options.sample]:
        if time.monotonic() > deadline:
            break
        start = time.process_time()
        try:
            outcome = (
                "fitted" if run_cell(cell, select_methods(cell, options.slow_methods, usage)) else "rejected"
            )
        except Exception as error:
            outcome = "failed"
            for each in getattr(error, "exceptions", [error]):
                traceback.print_exception(each, limit=-2, file=sys.stdout, chain=False)
        counts[outcome] += 1
        print(f"{outcome} {cell} {time.process_time() - start:.1f} s", flush=True)
    print(", ".join(f"{count} {outcome}" for outcome, count in counts.items()))
    return bool(counts["failed"])


if __name__ == "__main__":
    sys.exit(main())
