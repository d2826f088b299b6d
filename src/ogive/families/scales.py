"""Labels for the scale of a linear predictor's coefficients."""

from typing import NamedTuple


class Scale(NamedTuple):
    """A family provides templates, with {level} for the predictor's name, which `Result` fills in."""

    link: str  # such as 'log-odds'; empty if it is the outcome's scale
    subject: str  # such as 'an extra zero'
    ratio_of: str | None  # such as 'odds'; None if exp(slope) is no ratio
    ratio_subject: str  # what exp(slope) multiplies, such as 'the odds of an extra zero'
    heading: str = ""  # distinguishes its coefficients from those of the other predictors
    ratio_heading: str = ""  # the name of exp(slope), if not `ratio_of` followed by 'ratio'

    @classmethod
    def from_subject(cls, link: str, subject: str, ratio_of: str | None, heading: str = "") -> Scale:
        return cls(link, subject, ratio_of, f"the {ratio_of} of {subject}", heading)

    @property
    def units(self) -> str:
        return f"on the {self.link} scale of {self.subject}" if self.link else f"in units of {self.subject}"

    @property
    def name(self) -> str:
        return self.link or self.subject

    @property
    def ratio_name(self) -> str:
        return self.ratio_heading or f"{self.ratio_of} ratio"

    def to_time_scale(self) -> Scale:
        return self._replace(
            link="log time", ratio_of="time", ratio_subject="the time to the event ({outcome})"
        )
