"""Which groups a mean or an effect describes: their population, the fitted ones, or a typical one."""

from collections.abc import Iterable
from dataclasses import dataclass
from typing import Literal

from ogive.errors import OgiveError
from ogive.formula.formula import list_variables
from ogive.results.averaging import Averager
from ogive.results.marginal import list_divergent_predictors
from ogive.results.predictor import EffectSource, Predictor
from ogive.results.quantities import Quantity
from ogive.results.result import Result
from ogive.text import format_list, quote_value

Groups = bool | Literal["population"]


def check_groups(groups: object, allow_population: bool = True) -> None:
    if isinstance(groups, str) and not (allow_population and groups == "population"):
        choices = "'population', " * allow_population + "True (the fitted groups) or False (a typical group)"
        raise OgiveError(f"groups= takes {choices}, not {quote_value(groups)}.")


def get_available_groups(result: Result, groups: Groups) -> Groups:
    """Return `groups`, or False (a typical group) if it needs fitted rows that `result` lacks."""
    return groups if result.fitted_data is not None or isinstance(groups, str) else False


@dataclass(frozen=True)
class GroupScope:
    result: Result
    sources: tuple[EffectSource, ...]  # for each group term
    quantity: Quantity | None
    notes: list[str]

    @classmethod
    def from_option(
        cls,
        result: Result,
        groups: Groups,
        specified: Iterable[str] = (),
        quantity: Quantity | None = None,
    ) -> GroupScope:
        """Under "population", a grouping whose columns are all `specified` keeps its own effects."""
        check_groups(groups)
        groupings, family = result.design.groupings, result.family
        if groups != "population":
            return cls(result, ("own" if groups else "zero",) * len(groupings), quantity, [])
        specified, divergent = (
            _add_enclosing_columns(result, set(specified)),
            list_divergent_predictors(family, quantity),
        )
        sources: list[EffectSource] = []
        notes = []
        for grouping in groupings:
            if specified.issuperset(list_variables(grouping.by)):
                sources.append("own")
            elif grouping.predictor in divergent:
                name = family.predictor_names[grouping.predictor]
                sources.append("zero")
                notes.append(
                    f"{name} is that of a typical {quote_value(grouping.name)}, as the mean outcome is "
                    f"infinite over a lognormal population of {name}. groups=True uses each fitted group's "
                    f"{name}."
                )
            else:
                sources.append("population")
        return cls(result, tuple(sources), quantity, list(dict.fromkeys(notes)))

    @property
    def columns(self) -> list[str]:
        """The grouping columns that the rows must have."""
        terms = zip(self.result.design.groupings, self.sources, strict=True)
        return list_variables(
            factor for grouping, source in terms if source == "own" for factor in grouping.by
        )

    def build_averager(self, by_trials: bool = True) -> Averager:
        """The predictor is seeded, so that each new group has independent effects."""
        predictor = Predictor.from_result(self.result, self.result.derive_seed()).with_sources(self.sources)
        error = self.result.average_error
        return Averager(self.result.design, predictor, by_trials, quantity=self.quantity, sample_error=error)

    def list_groupings(self, source: EffectSource) -> list[str]:
        terms = zip(self.result.design.groupings, self.sources, strict=True)
        return list(
            dict.fromkeys(
                self.result.labeller.format_grouping(term) for term, each in terms if each == source
            )
        )

    def describe_groups(self) -> str:
        """Return a phrase such as 'in a typical group', or an empty string if there are no group terms."""
        population, own = self.list_groupings("population"), self.list_groupings("own")
        if population:
            kept = f", within the observed groups ({format_list(own)})" * bool(own)
            return f"averaged over the population of groups ({format_list(population)}){kept}"
        return "within the observed groups" if own else "in a typical group" * bool(self.sources)

    def describe_average(self, rows: str) -> str:
        """Return a phrase such as 'averaged over the fitted rows and their groups'."""
        if "population" in self.sources:
            return f"averaged over {rows} and {self.describe_groups().removeprefix('averaged ')}"
        if "own" in self.sources:
            return f"averaged over {rows} and their groups"
        return "in a typical group, " * bool(self.sources) + f"averaged over {rows}"


def _add_enclosing_columns(result: Result, specified: set[str]) -> set[str]:
    """Add the outer columns of nested groupings: in (1 | a/b), b identifies no group without a."""
    groupings = [set(list_variables(grouping.by)) for grouping in result.design.groupings]
    used = set(result.predictors).union(*(each for each in groupings if each <= specified))
    for name in specified.difference(used):
        specified = specified | min((each for each in groupings if name in each), key=len, default=set())
    return specified
