"""Draws charts as PNG or SVG. Series differ in line, marker or hatch as well as in colour."""

import io
import itertools
import textwrap
from collections.abc import Iterator
from typing import Any, Literal

import matplotlib.style
import numpy as np
from matplotlib.artist import Artist
from matplotlib.axes import Axes
from matplotlib.axis import Axis
from matplotlib.figure import Figure
from matplotlib.ticker import FuncFormatter, LogLocator, MaxNLocator, MultipleLocator, NullLocator
from numpy.typing import NDArray

from autotune.study.chart_marks import place_marks
from autotune.study.findings import Bars, Chart, Picture, Series, TilePicture
from autotune.study.tile_picture import draw_tiles

_WIDTH = 8.0  # inches
_COLOURS = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#777777")  # after Okabe and Ito
_LINES = ("-", (0, (6, 1.5)), (0, (1, 1.2)), (0, (5, 1.2, 1, 1.2)))
_MARKERS = "os^Dv"
_HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "||||")
_STYLE = {
    "font.size": 10,
    "text.parse_math": False,
    "text.color": "#222222",
    "figure.titlesize": 12.5,
    "figure.titleweight": "bold",
    "figure.constrained_layout.h_pad": 0.08,
    "figure.constrained_layout.w_pad": 0.1,
    "axes.axisbelow": True,
    "axes.edgecolor": "#888888",
    "axes.labelcolor": "#444444",
    "axes.spines.top": False,
    "axes.spines.right": False,
    "grid.color": "#e6e6e6",
    "xtick.color": "#888888",
    "ytick.color": "#888888",
    "xtick.labelcolor": "#444444",
    "ytick.labelcolor": "#444444",
    "legend.frameon": False,
    "legend.handlelength": 2.8,
    "hatch.linewidth": 0.7,
    "svg.fonttype": "none",
    "svg.hashsalt": "autotune",  # else ids are random
}


@matplotlib.style.context(_STYLE, after_reset=True)
def draw(chart: Picture, format: Literal["png", "svg"]) -> bytes:
    file = io.BytesIO()
    lay_out(chart).savefig(file, format=format, dpi=160, metadata={"Date": None})
    return file.getvalue()


@matplotlib.style.context(_STYLE, after_reset=True)
def lay_out(chart: Picture) -> Figure:
    height = 1.5 + len(chart.labels) * (0.12 + 0.2 * len(chart.series)) if isinstance(chart, Bars) else 4.6
    figure = Figure(figsize=(_WIDTH, min(height, 100)), layout="constrained")
    figure.suptitle(textwrap.fill(chart.title, 72), x=0.014, ha="left")
    if isinstance(chart, TilePicture):
        draw_tiles(figure, chart)
        return figure
    axes = figure.subplots()
    axes.set_xlabel(chart.x_label)
    legend = _curves(axes, chart) if isinstance(chart, Chart) else _bars(axes, chart)
    if len(legend) > 1 or (legend and isinstance(chart, Chart)):
        names = [textwrap.fill(name, 70) for name, _ in legend]
        fitting = max(1, 92 // (max(map(len, names)) + 9))
        columns = len(names) if sum(len(name) + 9 for name in names) <= 92 else fitting
        figure.legend([artist for _, artist in legend], names, loc="outside lower center", ncols=columns)
    if isinstance(chart, Chart):
        place_marks(axes, chart.marks)
    return figure


def _curves(axes: Axes, chart: Chart) -> list[tuple[str, Artist]]:
    indices = itertools.count()
    legend: list[tuple[str, Artist]] = [
        (series.name, axes.plot(series.x, series.y, **_line_style(series, indices))[0]) for series in chart.series
    ]
    for series, line in zip(chart.series, list(axes.lines), strict=True):
        if series.noise:
            y, factor = np.array(series.y), 1 + np.array(series.noise)
            axes.vlines(series.x, y / factor, y * factor, line.get_color(), linewidth=0.8, alpha=0.5)
    axes.set_ylabel(chart.y_label)
    axes.grid(axis="both" if chart.log_x else "y")
    axes.margins(x=0.025, y=0.16 if chart.marks else 0.06)
    _scale_x(axes, np.array([value for series in chart.series for value in series.x], float), log=chart.log_x)
    if chart.log_y:
        axes.set_yscale("log")
    else:
        axes.update_datalim([(0, 0)], updatex=False)
        for line in axes.lines:
            line.sticky_edges.y.append(0)
        axes.autoscale_view()
    _plain_numbers(axes.yaxis)
    return legend


def _scale_x(axes: Axes, x: NDArray[np.float64], *, log: bool) -> None:
    """Sizes get their ticks at powers of two, or at multiples of one, since that is where throughput jumps."""
    x = x[np.isfinite(x)]
    sizes = len(x) > 1 and not np.any(x % 1) and x.max() > x.min() and not (x.min() % 16 or x.max() % 16)
    if log:
        axes.set_xscale("log", base=2 if sizes or not np.any(np.log2(x[x > 0]) % 1) else 10)
    elif sizes:
        axes.xaxis.set_major_locator(MultipleLocator(2 ** np.ceil(np.log2(np.ptp(x) / 10))))
    elif not np.any(x % 1):
        axes.xaxis.set_major_locator(MaxNLocator(steps=[1, 2, 5, 10], integer=True, min_n_ticks=1))
    _plain_numbers(axes.xaxis)
    if log and x.max(initial=0) > 1e6:
        axes.xaxis.get_major_locator().set_params(numticks=7)  # type: ignore[call-arg]


def _line_style(series: Series, indices: Iterator[int]) -> dict[str, Any]:
    if series.style == "predicted":
        return {"color": "black", "linewidth": 0.9, "linestyle": (0, (4, 2.5)), "zorder": 3}
    index, count = next(indices), len(series.x)
    style = {"color": _COLOURS[index % len(_COLOURS)], "marker": _MARKERS[index % len(_MARKERS)]}
    if series.style == "points":
        return style | {"linestyle": "none", "markersize": 7 if count < 30 else 3.5, "markeredgewidth": 0}
    every = max(1, count // 14)
    return style | {
        "linestyle": _LINES[index % len(_LINES)] if count < 300 else "-",  # dashes would blur a dense curve
        "linewidth": 1.8 if count < 300 else 1.0,
        "markevery": (index * every // 3 % every, every),
        "markersize": 6,
        "markeredgecolor": "white",
        "markeredgewidth": 0.7,
    }


def _bars(axes: Axes, bars: Bars) -> list[tuple[str, Artist]]:
    legend: list[tuple[str, Artist]] = []
    thickness = 0.76 / max(1, len(bars.series))
    for index, (name, values) in enumerate(bars.series.items()):
        drawn = axes.barh(
            np.arange(len(bars.labels)) + (index + 0.5) * thickness - 0.38,
            values,
            thickness,
            color=_COLOURS[index % len(_COLOURS)],
            hatch=_HATCHES[index % len(_HATCHES)],
            edgecolor="white",
            linewidth=0.6,
            xerr=bars.errors if bars.errors and not index else None,
            error_kw={"ecolor": "#222222", "elinewidth": 0.9, "capsize": 2.5},
        )
        for patch, value, error in zip(drawn.patches, values, () if index else bars.errors, strict=False):
            if abs(value) <= error:
                patch.set(facecolor="white", edgecolor=_COLOURS[0], linewidth=0.9)
        axes.bar_label(drawn, [_number(value, 3) if np.isfinite(value) else "" for value in values], padding=3, size=9)
        legend += [(name, patch) for patch in drawn.patches[:1]]
    axes.set_yticks(range(len(bars.labels)), [textwrap.fill(label, 38) for label in bars.labels])
    axes.set_ylim(max(1, len(bars.labels)) - 0.5, -0.5)
    axes.tick_params(axis="y", length=0)
    axes.grid(axis="x")
    axes.margins(x=0.12)
    if bars.log_x:
        axes.set_xscale("log")
    else:
        axes.spines["left"].set_visible(False)
        axes.axvline(0, color="#888888", linewidth=0.8)
    _plain_numbers(axes.xaxis)
    return legend


def _plain_numbers(axis: Axis) -> None:
    axis.set_major_formatter(FuncFormatter(lambda value, _: _number(value, 6)))
    axis.set_minor_locator(NullLocator())
    low, high = axis.get_view_interval()
    if axis.get_scale() == "log" and getattr(axis.get_transform(), "base", 10) == 10 and high < 300 * low:
        axis.set_major_locator(LogLocator(subs=(1, 2, 5)))


def _number(value: float, digits: int) -> str:
    return (f"{value:,.0f}" if abs(value) >= 1e4 else f"{float(f'{value:.{digits}g}') + 0:g}").replace("-", "−", 1)
