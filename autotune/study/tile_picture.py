"""Draws a kernel's tiles over C, and its waves over the device's compute units."""

from typing import Any

import numpy as np
from matplotlib.axes import Axes
from matplotlib.colors import ListedColormap
from matplotlib.figure import Figure
from matplotlib.patches import Patch, Rectangle

from autotune.kernels.expr import ceil_div
from autotune.study.findings import TilePicture

_EARLIER, _LAST = "#9ecae9", "#e8975b"
_WASTE: dict[str, Any] = {"facecolor": "#ffffff73", "edgecolor": "#777777", "hatch": "////", "linewidth": 0}
_MOST_LINES = 96  # along a side; more would blur
_MOST_WAVES = 8  # that get a row each


def draw_tiles(figure: Figure, picture: TilePicture) -> None:
    tiles_m, tiles_n = map(ceil_div, picture.size, picture.tile)
    tiles = picture.batch * tiles_m * tiles_n
    last = (tiles - 1) % picture.wave + 1 if picture.wave else 0
    panels = figure.subplots(1, 1 + bool(picture.wave), squeeze=False)[0]
    _tiles(panels[0], picture, tiles_m, tiles_n, min(last, tiles_m * tiles_n))
    legend = [Patch(facecolor=_EARLIER, label="tiles of full waves" if picture.wave else "tiles")]
    if picture.wave:
        _waves(panels[1], ceil_div(tiles, picture.wave), last, picture)
        legend.append(Patch(facecolor=_LAST, label="tiles of the last wave"))
    figure.legend(
        handles=[*legend, Patch(**_WASTE, label="paid for, and not used")], loc="outside lower center", ncols=3
    )


def _tiles(axes: Axes, picture: TilePicture, tiles_m: int, tiles_n: int, last: int) -> None:
    (m, n), (tile_m, tile_n) = picture.size, picture.tile
    height, width = tiles_m * tile_m, tiles_n * tile_n
    rows, columns = (np.linspace(0, count - 1, min(count, 512)).round() for count in (tiles_m, tiles_n))
    is_last = np.add.outer(rows * tiles_n, columns) >= tiles_m * tiles_n - last
    colours = ListedColormap([_EARLIER, _LAST])
    axes.imshow(is_last, colours, interpolation="none", vmin=0, vmax=1, extent=(0, width, height, 0))
    axes.set_aspect("equal" if 1 / 4 < height / width < 4 else "auto")
    for corner, sides in [((n, 0), (width - n, m)), ((0, m), (width, height - m))]:
        axes.add_patch(Rectangle(corner, *sides, **_WASTE))
    if max(tiles_m, tiles_n) <= _MOST_LINES:
        axes.hlines(range(0, height, tile_m), 0, width, "white", linewidth=0.8)
        axes.vlines(range(0, width, tile_n), 0, height, "white", linewidth=0.8)
    axes.add_patch(Rectangle((0, 0), n, m, fill=False, edgecolor="#222222", linewidth=1.2, clip_on=False, zorder=3))
    axes.set(xticks=[0, n], yticks=[0, m], xlabel="columns of C", ylabel="rows of C")
    axes.set_title(f"{tiles_m} × {tiles_n} tiles of {tile_m} × {tile_n}", size=10)
    axes.spines[:].set_visible(False)


def _waves(axes: Axes, count: int, last: int, picture: TilePicture) -> None:
    """Of many waves, the first row stands for all but the last few."""
    shown, units = min(count, _MOST_WAVES), picture.wave
    labels = [str(number) for number in range(count - shown + 1, count + 1)]
    labels[0] = f"1 to {labels[0]}" if count > shown else labels[0]
    axes.barh(range(shown), [units] * (shown - 1) + [last], 0.8, color=[_EARLIER] * (shown - 1) + [_LAST])
    rest: dict[str, Any] = {"color": _LAST, "alpha": 0.3} if picture.splits else _WASTE
    axes.barh(shown - 1, units - last, 0.8, last, **rest)
    axes.set_yticks(range(shown), labels)
    axes.set(
        xlim=(0, units), ylim=(max(4, shown) - 0.5, -0.5), xticks=[0, units], xlabel="compute units", ylabel="wave"
    )
    filling = f"has {last} tiles, split along K" if picture.splits and last < units else f"keeps {last} of {units} busy"
    axes.set_title(f"The last wave {filling}", size=10)
