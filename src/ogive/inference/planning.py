"""A posterior to sample, the cached steps that the strategies share, and the resulting plan."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import Any

import numpy as np

from ogive import progress
from ogive.design.design import Block
from ogive.inference.budget import DEFAULT_WORK_LIMIT
from ogive.inference.modes.mode import Mode
from ogive.inference.modes.monotonic import rescale_steps
from ogive.inference.modes.optimisation import build_likelihood, compute_initial_point
from ogive.inference.modes.search import ModeSearch, find_modes, fit_pooled
from ogive.inference.reparameterisation import make_unimodal, run_pilot
from ogive.model.layout import Parameters
from ogive.model.likelihood import Likelihood
from ogive.model.model import Model
from ogive.model.summary import DataSummary
from ogive.numerics import Array
from ogive.numerics.partitions import InMemoryPartition, Partitions
from ogive.samplers.base import Sampler
from ogive.samplers.pilot import Pilot
from ogive.tables.cases import Cases
from ogive.tables.incomplete import find_incomplete_rows


@dataclass(frozen=True)
class Tuning:
    """Settings that change the cost of a fit, but not its posterior."""

    max_retuning_count: int = 3  # a fourth seldom succeeds where three have failed
    extension_work: float = DEFAULT_WORK_LIMIT  # allowed for thinning beyond a sampler's `max_thin`
    initial_thin: int | None = None  # in place of the sampler's own choice
    max_thin: int | None = None  # likewise
    sampler_options: Mapping[str, Any] = field(default_factory=dict)  # keywords for a requested sampler


@dataclass
class Plan:
    """`model` has the priors that are used. `fallback` makes the next plan, should the sampler fail.

    If the sampler stores the effects, `get_effects(length)` returns them, and its points end in a subset.
    """

    model: Model
    sampler: Sampler
    to_parameters: Callable[[Array], Parameters] = Parameters.from_population
    get_effects: Callable[[int], list[Array]] | None = None
    mode: Mode | None = None  # the one with most mass, if there was a mode search
    notes: list[str] = field(default_factory=list)
    can_fall_back: bool = False
    fallback: Callable[[], Plan] | None = None
    reasons: dict[str, str] = field(default_factory=dict)  # by strategy, why it was not used


@dataclass
class Problem:
    """`summary` is of the `blocks`, which need not be the rows that the priors were scaled by.

    Each step runs when a strategy first needs it.
    """

    model: Model
    blocks: Partitions[Block]
    summary: DataSummary
    rng: np.random.Generator
    method: str = "auto"
    may_widen: bool = True
    tuning: Tuning = field(default_factory=Tuning)
    notes: list[str] = field(default_factory=list)
    unbounded_directions: list[list[float]] = field(default_factory=list)  # of separation, once searched for
    likelihood: Likelihood | None = None  # in place of that of the `blocks`

    @property
    def is_automatic(self) -> bool:
        return self.method == "auto"

    @cached_property
    def incomplete_cases(self) -> Cases | None:
        """The rows, if some have missing values that are to be sampled."""
        cases = self.blocks.partition.cases if isinstance(self.blocks, InMemoryPartition) else None
        if cases is None or not len(find_incomplete_rows(cases, self.model.design.formula.variables)):
            return None
        return cases

    @cached_property
    def initial_point(self) -> Array:
        return compute_initial_point(self.model, self.summary)

    @cached_property
    def search(self) -> ModeSearch:
        progress.set_stage("Finding the mode")
        model, expand = self.model, self.method != "gibbs" and not self.model.terms
        likelihood, start = (
            (self.likelihood, self.initial_point)
            if self.likelihood
            else build_likelihood(model, self.blocks, self.summary, self.initial_point)
        )
        pooled = fit_pooled(model, likelihood, self.summary, start, expand)
        if pooled.mode and (rescaled := rescale_steps(model, likelihood, pooled.mode)):
            model, start = rescaled
            pooled = fit_pooled(model, likelihood, self.summary, start, expand)
        search = find_modes(model, likelihood, pooled, start, expand, self.may_widen)
        self.notes += pooled.maximum.notes + search.notes
        self.unbounded_directions = pooled.maximum.unbounded_directions
        return search

    @cached_property
    def unimodal_mode(self) -> Mode:
        mode = make_unimodal(self.search, self.rng)
        self.notes += mode.change.notes if mode.change else []
        return mode

    @cached_property
    def pilot(self) -> Pilot:
        return run_pilot(self.search, self.unimodal_mode, self.rng)
