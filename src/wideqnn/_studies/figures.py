"""The few kinds of plot that studies make."""

from typing import Any

from matplotlib.figure import Figure
from matplotlib.ticker import MaxNLocator, NullFormatter, ScalarFormatter

_COLOURS = {"chain": "C0", "lattice": "C1", "log depth": "C2", "global": "C3", "skewed chain": "C4"}


def panels(count: int) -> tuple[Any, Any]:
    figure = Figure(figsize=(4.4 * count, 4.4), layout="constrained")
    return figure, figure.subplots(1, count, squeeze=False)[0]


def curves(
    axis: Any,
    table: Any,
    x: str,
    by: str,
    title: str,
    *,
    label: str = "{}",
    ylabel: str = "",
    log_x: bool = True,
    **style: Any,
) -> None:
    """`value` against x on a logarithmic scale, one curve for each `by`, with error bars."""
    for key, group in table.groupby(by, sort=False):
        means = group.groupby(x)[["value", "stderr"]].mean()
        options = {
            "marker": "o",
            "markersize": 3.5,
            "capsize": 2,
            "label": label.format(key),
            "color": _COLOURS.get(key),
        } | style
        axis.errorbar(
            means.index, means["value"], means["stderr"].where(means["stderr"] > 0), **options
        )
    axis.set(yscale="log", xlabel=x, ylabel=ylabel, title=title)
    if log_x:
        axis.set_xscale("log", base=2)
        axis.xaxis.set_major_formatter(ScalarFormatter())
        axis.xaxis.set_minor_formatter(NullFormatter())
    else:
        axis.xaxis.set_major_locator(MaxNLocator(6, integer=True))
    axis.grid(alpha=0.25)
    add_legend(axis)


def add_legend(axis: Any) -> None:
    """Below the axis, where it hides no curve."""
    columns = 2 if max(map(len, axis.get_legend_handles_labels()[1]), default=0) < 25 else 1
    axis.legend(
        fontsize=8, ncols=columns, frameon=False, loc="upper center", bbox_to_anchor=(0.5, -0.17)
    )
