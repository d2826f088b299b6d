"""Draw a small model and its data from a seed.

Each feature is drawn independently, with a probability that gives every pair of features a few models in 500.
"""

import numpy as np
import pandas as pd
from reference import EXTENDED_FAMILY_LINK_PAIRS, FAMILY_LINK_PAIRS, simulate_reference
from scipy import special

from random_models.likelihood import DISPERSIONS, get_auxiliary_names, get_cut_names
from random_models.patterns import CONTINUOUS, COUNTS, PATTERNS, WITH_TRIALS, WITH_ZEROS, Scenario
from random_models.specification import GroupTerm, RightSide, Specification

MAX_EFFECT_COUNT = 10  # group effects in a model, so that the reference has at most about 20 dimensions
CENSORABLE = [*CONTINUOUS, *COUNTS, *WITH_ZEROS, "beta"]
GROUP_TERMS = [
    *[[GroupTerm("g")]] * 3,
    [GroupTerm("g"), GroupTerm("h")],
    [GroupTerm("g", ("x",))],
    [GroupTerm("g", ("Intercept", "x"))],
    *[[GroupTerm("g", ("Intercept", "x"), correlated=True)]] * 2,
]
SD_PRIORS = ["normal(0, 1)", "cauchy(0, 1)", "uniform(0, 3)", "exponential(0.1)"]
VAGUE_SD_PRIORS = ["inverse_gamma(0.001, 0.001)", "gamma(0.05, 0.01)", "lognormal(0, 10)", "cauchy(0, 1000)"]


def generate_model(seed):
    """Return the `Specification` for `seed`."""
    rng = np.random.default_rng(seed)
    apply_pattern, families = choose_option(rng, PATTERNS)
    family = choose_option(rng, families)
    link = choose_option(
        rng, [link for name, link in FAMILY_LINK_PAIRS + EXTENDED_FAMILY_LINK_PAIRS if name == family]
    )
    while True:
        scenario = draw_scenario(family, rng)
        apply_pattern(scenario, rng)
        model = Specification(
            apply_pattern.__name__.partition("_")[2], family, link, scenario.table, scenario.main
        )
        if "s" not in model.table:
            add_terms(model, scenario, rng)
        add_outcome(model, scenario, rng)
        if family in CENSORABLE and "s" not in model.table:
            add_limits(model, scenario.censored_fraction, rng)
        if family not in ("ordinal", "categorical") or len(model.levels) >= 3:
            add_priors(model, scenario, rng)
            return model


def choose_option(rng, options):
    return options[rng.integers(len(options))]


def draw_scenario(family, rng):
    row_count, group_count = rng.integers(20, 61), rng.integers(3, 5 if family == "categorical" else 9)
    table = pd.DataFrame({name: rng.normal(size=row_count) for name in ("x", "z", "v")})
    # Off centre, so that priors at the mean differ from those at zero.
    table["x"] += choose_option(rng, [0, 0, 1])
    table["f"] = rng.permutation(np.resize(list("abc")[: rng.integers(2, 4)], row_count))
    table["g"] = rng.permutation(np.arange(row_count) % group_count)
    table["h"] = rng.permutation(np.arange(row_count) % 3)
    intercept = rng.uniform(0.5, 2) if family.endswith(tuple(COUNTS)) else rng.uniform(-1, 1)
    return Scenario(family, table, intercept, rng.uniform(-1, 1), rng.uniform(0.3, 1))


def add_terms(model, scenario, rng):
    """Add predictors, group terms, smooths, an auxiliary formula, an offset and weights."""
    main, table, is_categorical = model.main, model.table, model.family == "categorical"
    has_x = "x" in main.variables
    main.variables += [
        name for name in ("z", "f") if name not in main.variables and has_x and rng.random() < 0.2
    ]
    if not main.group_terms and rng.random() < 0.25:
        main.group_terms = (
            choose_option(rng, GROUP_TERMS) if has_x and not is_categorical else [GroupTerm("g")]
        )
        table["g"] %= MAX_EFFECT_COUNT // sum(len(term.columns) for term in main.group_terms)
        scale = rng.uniform(0, 1.2)
        scenario.residual_effect += scale * rng.normal(size=MAX_EFFECT_COUNT)[table["g"]]
    # A categorical model has each term once for each level, so it has room for only one.
    if has_x and not (is_categorical and main.group_terms) and rng.random() < 0.15:
        main.has_smooth = True
        scenario.residual_effect += rng.uniform(0, 1) * np.sin(2 * table["x"].to_numpy())

    names = [name for name in get_auxiliary_names(model.family) if name != "df"]
    if scenario.dispersion:
        model.auxiliary[DISPERSIONS[model.family]] = scenario.dispersion
    elif names and rng.random() < 0.3:
        sides = [RightSide(["x"]), RightSide(["x"]), RightSide(["z"]), RightSide(["f"])]
        if not main.group_terms:
            sides += [RightSide([], [GroupTerm("g")]), RightSide(["x"], has_smooth=True)]
        model.auxiliary[choose_option(rng, names)] = choose_option(rng, sides)

    if not is_categorical and rng.random() < 0.15:
        main.has_offset, table["o"] = True, rng.normal(0.5, 0.4, len(table))
    if rng.random() < 0.2:
        table["w"] = rng.integers(1, 6, len(table))


def add_outcome(model, scenario, rng):
    table, family, noise = model.table, model.family, scenario.noise
    eta = scenario.intercept + scenario.slope * table["x"].to_numpy() + scenario.residual_effect
    eta = eta + scenario.z_slope * table["z"].to_numpy() + np.asarray(table.get("o", 0.0))
    if model.link != "identity" and family not in ("ordinal", "categorical"):
        # Counts stay below about 3,000 and amounts finite.
        eta = np.clip(eta, -30, 8 if family.endswith(tuple(COUNTS)) else 30)
    if family in WITH_TRIALS:
        table["n"] = rng.integers(scenario.trial_count // 2, scenario.trial_count + 1, len(table))

    values = {"sigma": noise, "df": rng.uniform(2, 10), "phi": 4 / noise**2, "zi": 0.25, "hu": 0.25}
    values["shape"] = 1 / noise if family == "weibull" else 1 / noise**2
    auxiliary = [values[name] for name in get_auxiliary_names(family)]
    factors = {"": 1}  # of eta, by the prefix of each predictor that depends on it
    if "s" in table:
        auxiliary = [noise * table["s"].to_numpy()]
    elif family == "ordinal":
        auxiliary = np.quantile(
            eta + rng.normal(size=len(eta)), choose_option(rng, [[0.3, 0.7], [0.2, 0.5, 0.8]])
        )
    elif family == "categorical":
        factors = {"b_": 1, "c_": rng.uniform(-1, 1)}
        auxiliary = [factors["c_"] * eta]
    y = simulate_reference(rng, family, model.link, eta, auxiliary, np.asarray(table.get("n", 1)))

    if family == "categorical":
        y = np.array(list("abc"))[y]
    elif family == "beta":
        y = np.clip(y, 1e-6, 1 - 1e-6)  # a simulated proportion can round to 0 or 1
    table["y"] = y
    if scenario.recorded_x is not None:
        table["x"] = scenario.recorded_x

    for name, value in {"Intercept": scenario.intercept, "x": scenario.slope, "z": scenario.z_slope}.items():
        values |= {prefix + name: factor * value for prefix, factor in factors.items()}
    for name in model.auxiliary:
        values[f"{name}_Intercept"] = (special.logit if name in ("zi", "hu") else np.log)(values[name])
    if family == "ordinal":
        values |= zip(get_cut_names(model), auxiliary - scenario.intercept, strict=False)
    model.true_values = {name: float(value) for name, value in values.items()}


def add_limits(model, censored_fraction, rng):
    """Truncate and censor the outcome, at values that it takes so that the limits of counts are integers."""

    def find_quantile(probability):
        return np.quantile(model.table["y"], probability, method="nearest").item()

    has_zero_part = (
        model.family in WITH_ZEROS
    )  # limits that hide the zeros would leave that part undetermined
    if not has_zero_part and rng.random() < 0.15:
        bounds = {"lower": find_quantile(0.15), "upper": find_quantile(0.9)}
        if bounds["lower"] + (model.family in COUNTS) < bounds["upper"]:
            model.truncation = {
                key: bounds[key] for key in choose_option(rng, [["lower"], ["upper"], list(bounds)])
            }
            inside = model.table["y"].between(
                model.truncation.get("lower", -np.inf), model.truncation.get("upper", np.inf)
            )
            model.table = model.table[inside].reset_index(drop=True)
    if not censored_fraction and rng.random() > 0.25:
        return

    table, y = model.table, model.table["y"]
    # Three rows stay uncensored, so that a normal distribution has a maximum likelihood fit.
    fraction = min(censored_fraction or rng.uniform(0.1, 0.5), 1 - 4 / len(table))
    kind = "right" if has_zero_part else choose_option(rng, ["right", "right", "left", "interval"])
    low = find_quantile({"right": 1 - fraction, "left": 0, "interval": (1 - fraction) / 2}[kind])
    high = find_quantile({"right": 1, "left": fraction, "interval": (1 + fraction) / 2}[kind])
    censored = y.between(low, high)
    if low < high and y[~censored].nunique() > (model.family not in COUNTS) + has_zero_part:
        table["c"] = np.where(censored, kind, "none")
        table["y"] = y.mask(censored, high if kind == "left" else low)
        if kind == "interval":
            table["u"] = table["y"].mask(censored, high)


def add_priors(model, scenario, rng):
    sides = [model.main, *model.auxiliary.values()]
    has_groups, has_smooth = any(side.group_terms for side in sides), any(side.has_smooth for side in sides)
    priors, has_x = model.priors, "x" in model.main.variables
    if has_x and not (has_groups or has_smooth) and rng.random() < scenario.horseshoe_probability:
        if model.family != "categorical" and "s" not in model.table:
            model.main.variables += [name for name in ("z", "v") if name not in model.main.variables]
        priors["slopes"] = "horseshoe()"
        return

    kind = choose_option(rng, ["default"] * 6 + ["normal", "heavy-tailed", "conflicting", "vague", "uniform"])
    slope_key = choose_option(rng, ["slopes", "x"]) if model.family != "categorical" else "slopes"
    dispersion = None if "s" in model.table else DISPERSIONS.get(model.family)
    candidates = {}
    if kind == "normal":
        candidates = {slope_key: "normal(0, 1)", "Intercept": "normal(0, 3)", dispersion: "normal(0, 5)"}
        candidates |= {"sd": choose_option(rng, SD_PRIORS), "cor": "lkj(2)", "smooths": "exponential(1)"}
    elif kind == "heavy-tailed":
        distribution = choose_option(rng, ["student_t(3, 0, {})", "cauchy(0, {})", "laplace(0, {})"])
        candidates = {slope_key: distribution.format(choose_option(rng, [0.05, 0.3, 2.5]))}
        candidates |= {"Intercept": "student_t(3, 0, 2.5)", "sd": "student_t(3, 0, 1)"}
    elif kind == "conflicting":
        # Several posterior sds from the true value, where a larger dispersion can explain the difference.
        key, value = ("Intercept", scenario.intercept)
        if has_x and (model.family == "ordinal" or rng.random() < 0.5):
            key, value = slope_key, np.clip(scenario.slope, -3, 3)
        distribution = choose_option(rng, ["normal({:.2f}, {:.2f})", "student_t(4, {:.2f}, {:.2f})"])
        candidates = {key: distribution.format(value + choose_option(rng, [-3, 3]), rng.uniform(0.1, 0.6))}
    elif kind == "vague":
        candidates = {
            slope_key: "normal(0, 100)",
            "Intercept": "normal(0, 100)",
            dispersion: "lognormal(0, 5)",
        }
        candidates |= {
            "sd": choose_option(rng, VAGUE_SD_PRIORS),
            "smooths": choose_option(rng, VAGUE_SD_PRIORS),
        }
    elif kind == "uniform":
        candidates = {
            dispersion: choose_option(rng, ["uniform(0, 10)", "uniform(0.5, 2)"]),
            "sd": "uniform(0, 2)",
        }
        candidates |= {"smooths": "uniform(0, 2)", "zi": "uniform(0.1, 0.5)", "hu": "beta(2, 5)"}

    applicable = {name: name not in model.auxiliary for name in get_auxiliary_names(model.family)}
    applicable |= {slope_key: has_x, "Intercept": model.family != "ordinal", "sd": has_groups}
    applicable |= {"smooths": has_smooth, "cor": any(term.correlated for term in model.main.group_terms)}
    priors |= {key: text for key, text in candidates.items() if applicable.get(key)}
