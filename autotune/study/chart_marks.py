"""Where a chart's labels go: near what they point at, and clear of the curves and of each other."""

import itertools
import math
import textwrap
from collections.abc import Sequence

import numpy as np
from matplotlib.axes import Axes
from matplotlib.text import Text
from matplotlib.transforms import Bbox
from numpy.typing import NDArray

from autotune.study.findings import Mark

Points = NDArray[np.float64]  # rows of x and y, in pixels

_STEPS = np.array(
    [
        (reach * math.cos(angle), reach * math.sin(angle))
        for reach, angle in itertools.product(range(22, 330, 18), np.linspace(0, 2 * math.pi, 16, endpoint=False))
    ]
)
_ARROW = {"arrowstyle": "-|>", "color": "#444444", "linewidth": 0.8, "mutation_scale": 8, "shrinkA": 0, "shrinkB": 3}
_PAPER = {"boxstyle": "round,pad=0.25", "facecolor": "white", "edgecolor": "#bbbbbb", "linewidth": 0.6}


def place_marks(axes: Axes, marks: Sequence[Mark]) -> None:
    """Settles the figure's layout, so it comes last."""
    marks = [mark for mark in marks if math.isfinite(mark.x + mark.y)]
    figure = axes.get_figure(root=True)
    if not marks or not figure:
        return
    figure.draw_without_rendering()
    figure.set_layout_engine("none")
    targets = axes.transData.transform([mark[:2] for mark in marks])
    curves = np.concatenate([targets, *(_trace(axes.transData.transform(line.get_xydata())) for line in axes.lines)])
    arrows, taken = targets, list[Bbox]()

    def cost(box: Bbox, target: Points) -> float:
        arrow = _arrow(box, target)
        outside = not all(axes.bbox.contains(*corner) for corner in box.get_points())
        crossings = _count(box, arrows) + sum(_count(other, arrow) for other in taken)
        clashes = 10 * (outside + box.count_overlaps(taken)) + (crossings > 0)
        return 1000 * clashes + 60 * math.log2(1 + _count(box, curves)) + math.dist(arrow[0], target)

    for mark, target in zip(marks, targets, strict=True):
        words = textwrap.fill(mark.text, 28)
        label = axes.annotate(words, mark[:2], mark[:2], size=9, ha="center", va="center", arrowprops=_ARROW, zorder=5)
        label.set_bbox(_PAPER)
        half = Text.get_window_extent(label).padded(7).size / 2
        centres = target + _STEPS + half * np.clip(_STEPS / 20, -1, 1)
        box = min((Bbox([centre - half, centre + half]) for centre in centres), key=lambda box: cost(box, target))
        label.set_position(axes.transData.inverted().transform(box.get_points().mean(axis=0)))
        taken.append(box)
        arrows = np.concatenate([arrows, _arrow(box, target)])


def _arrow(box: Bbox, target: Points) -> Points:
    return np.linspace(box.get_points().mean(axis=0), target, 60)


def _trace(vertices: Points) -> Points:
    """Points along a curve, a few pixels apart."""
    vertices = vertices[np.isfinite(vertices).all(axis=1)]
    if not len(vertices):
        return vertices
    along = np.concatenate([[0], np.hypot(*np.diff(vertices, axis=0).T).cumsum()])
    stops = np.linspace(0, along[-1], min(2000, 2 + int(along[-1] / 4)))
    return np.column_stack([np.interp(stops, along, coordinate) for coordinate in vertices.T])


def _count(box: Bbox, points: Points) -> int:
    x, y = points.T
    return int(np.count_nonzero((box.x0 < x) & (x < box.x1) & (box.y0 < y) & (y < box.y1)))
