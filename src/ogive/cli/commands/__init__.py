"""The subcommands. Their docstrings are the help and the reference."""

from collections.abc import Callable

from cyclopts import App, Parameter

import ogive
from ogive.cli.commands.averaging import effects, means, rank, summarise
from ogive.cli.commands.checking import check, compare, validate
from ogive.cli.commands.fitting import fit, show
from ogive.cli.commands.planning import power
from ogive.cli.commands.predicting import predict, survival
from ogive.cli.commands.publishing import plot, table

app = App(
    name="ogive",
    help="Exact, fast Bayesian regression from a table and a formula.",
    version=ogive.__version__,
    help_format="plaintext",
    default_parameter=Parameter(negative=(), show_default=False),
    result_action="return_value",
)
_COMMANDS: list[Callable[..., None]] = [
    fit,
    show,
    check,
    validate,
    compare,
    predict,
    survival,
    means,
    effects,
    rank,
    summarise,
    table,
    plot,
    power,
]
for position, command in enumerate(_COMMANDS):
    app.command(command, sort_key=position)
