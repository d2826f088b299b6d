"""The words for a sampling design, in printouts, captions and sentences."""

from ogive.results.result import Result
from ogive.text import format_count

DESIGN_BASED_LABEL = "a pseudo-posterior with design-based intervals"


def describe_design(result: Result) -> str:
    """Return a phrase such as '31 clusters (psu) in 15 strata (region), weighted by w', if any."""
    if not (design := result.sampling_design):
        return ""
    text = "independent rows"
    if design.clusters is not None:
        text = f"{format_count(design.cluster_count, 'cluster')} ({design.clusters})"
    if design.strata is not None:
        noun = "stratum" if design.stratum_count == 1 else "strata"
        text += f" in {design.stratum_count:,} {noun} ({design.strata})"
    return text + f", weighted by {design.weights}" * (design.weights is not None)


def describe_degrees(result: Result) -> str:
    """Return the design's df, and the range of the coefficients' if any has fewer; or an empty string."""
    if not (design := result.sampling_design):
        return ""
    text = f"{format_count(design.degrees_of_freedom, 'degree')} of freedom"
    degrees = sorted(map(round, design.coefficient_degrees))
    if not degrees or degrees[0] == design.degrees_of_freedom:
        return text
    span = " to ".join(f"{x:,}" for x in dict.fromkeys([degrees[0], degrees[-1]]))
    return f"{text} (in effect {span} for the coefficients)"


def list_design_sentences(result: Result) -> list[str]:
    """Return one sentence that says what the intervals are, if the fit has a sampling design."""
    text = describe_design(result)
    return [f"The result is {DESIGN_BASED_LABEL}, for {text}."] * bool(text)
