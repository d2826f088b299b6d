"""A planned study of one size: simulate its outcomes, and analyse them as a fit would."""

import math
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from ogive.design.design import Block, Design
from ogive.errors import OgiveError
from ogive.families import Family, Response
from ogive.fitting import Request, choose_draw_count
from ogive.inference.planning import Problem
from ogive.inference.runner import run_plan
from ogive.inference.strategies import choose_plan
from ogive.inference.validation.identifiability import check_identifiability
from ogive.model.panel import Panel
from ogive.model.specification import specify_model
from ogive.numerics import Array
from ogive.numerics.intervals import CredibleInterval
from ogive.numerics.partitions import InMemoryPartition
from ogive.power.hypothesis import Hypothesis
from ogive.power.true_values import TrueValues
from ogive.priors import Prior
from ogive.results.absorbed import add_absorbed_effects
from ogive.results.predictor import Predictor
from ogive.text import quote_value

# A probability within this many Monte Carlo standard errors of the threshold gets a longer run, so that
# the noise in it changes the power by about 0.001 at most.
UNDECIDED_STANDARD_ERRORS, EXTENSION_FACTOR = 2.0, 5


class Replication(NamedTuple):
    is_success: bool = False
    interval_width: float = math.nan
    is_unconverged: bool = False
    error: str = ""  # why the data could not be fitted


@dataclass(frozen=True)
class Study:
    request: Request
    priors: Mapping[str, Prior]
    truth: TrueValues
    block: Block  # with placeholders for the outcomes
    censoring_limits: tuple[Array, Array]  # the lower and the upper, for each row
    hypothesis: Hypothesis
    threshold: float
    two_sided: bool
    interval: CredibleInterval

    def run_replication(self, parameters: Array, rng: np.random.Generator) -> Replication:
        try:
            response = self.simulate_response(self.truth.build_predictor(parameters, rng), rng)
            return self._analyse_block(*self._drop_absent_levels(response), rng)
        except (OgiveError, np.linalg.LinAlgError) as error:
            return Replication(error=str(error))

    def simulate_response(self, predictor: Predictor, rng: np.random.Generator) -> Response:
        """Return simulated outcomes as they would be recorded, or raise if a fit would refuse them."""
        family, label, cases = self.truth.family, self.truth.design.formula.outcome.label, self.block.cases
        assert cases is not None
        distribution = predictor.simulate_residuals(self.block, rng).build_distribution(self.block)
        if family.link.is_bounded:
            # The link's own inverse clips, which would hide impossible true values.
            mean = (np.exp(distribution.eta) if family.link_name == "log" else distribution.eta)[:, 0]
            cases.reject_rows(~((mean >= 0) & (mean <= 1)), label, mean, "needs a probability from 0 to 1")
        y = np.ascontiguousarray(distribution.simulate_truncated(rng)[:, 0], float)
        response = self.block.response._replace(value=y)
        if family.limits.censored:
            lower, upper = self.censoring_limits
            is_below, is_above, y = y <= lower, y >= upper, y.clip(lower, upper)
            if is_below.all() or is_above.all():
                raise OgiveError("Every row is censored on the same side, so nothing limits the estimate.")
            response = response._replace(
                value=y,
                interval_lower=np.where(is_below, -np.inf, y),
                interval_upper=np.where(is_above, np.inf, y),
            )
        cases.reject_rows(~np.isfinite(y), label, y, "must be a finite number")
        for is_invalid, requirement, _ in family.evaluate_rules(response):
            cases.reject_rows(is_invalid, label, y, f"{requirement} in a {family.name} model")
        return response

    def _drop_absent_levels(self, response: Response) -> tuple[Design, Family, Block]:
        """A fit to an ordinal or categorical outcome has only the levels that occur."""
        design, family, block = self.truth.design, self.truth.family, self.block
        if family.kind.by_level:
            present, codes = np.unique(response.value, return_inverse=True)
            if len(present) < 2:
                raise OgiveError("The outcome has the same level in every row.")
            if family.kind.unordered and present[0]:
                raise OgiveError(f"No row has the reference level {quote_value(family.levels[0])}.")
            if len(present) < len(family.levels):
                assert block.cases is not None
                family = replace(family, levels=tuple(family.levels[int(k)] for k in present))
                design = replace(
                    design, predictor_names=family.predictor_names, has_reference_predictor=False
                ).add_reference_predictor(family)
                block = design.build_predictor_block(block.cases, family)
                response = response._replace(value=codes.astype(float))
        return design, family, replace(block, response=response)

    def _analyse_block(
        self, design: Design, family: Family, block: Block, rng: np.random.Generator
    ) -> Replication:
        blocks, tuning = InMemoryPartition(block), self.request.tuning
        if panel := design.absorbed and Panel.from_blocks(design, family, blocks):
            design, blocks = panel.within_design, blocks.map(panel.transform_block)
        model, summary = specify_model(design, family, blocks, self.priors, len(block.weight))
        check_identifiability(model)
        plan = choose_plan(Problem(model, blocks, summary, rng, tuning=tuning))
        for factor in 1, EXTENSION_FACTOR:
            draws = choose_draw_count(
                factor * self.request.draws, model.layout, is_thinned=not model.horseshoe
            )
            plan, sampled, failures = run_plan(plan, draws, tuning)
            sampled = add_absorbed_effects(sampled, panel, rng) if panel else sampled
            truth, values = self.hypothesis.evaluate_draws(
                model.names.all, sampled.parameters.reshape(-1, len(sampled.log_prior))
            )
            probability = max(truth.mean(), 1 - truth.mean()) if self.two_sided else truth.mean()
            variance = self.threshold * (1 - self.threshold) / sampled.convergence.ess.min(initial=draws)
            if abs(probability - self.threshold) > UNDECIDED_STANDARD_ERRORS * np.sqrt(variance):
                break
        [lower], [upper] = self.interval.compute_bounds(values[None])
        return Replication(bool(probability > self.threshold), float(upper - lower), bool(failures))
