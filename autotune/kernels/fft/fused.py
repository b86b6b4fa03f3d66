"""A plan whose passes run in one kernel, each a little behind the one before; `fused.j2` says how."""

from collections.abc import Sequence
from typing import NamedTuple

from autotune.kernels.expr import ceil_div, minimum
from autotune.kernels.fft.tile import Tile
from autotune.kernels.fft.variant import BATCH, SCALARS, FftVariant, workspace_points
from autotune.kernels.plan import Argument, Integer, Launch, Plan, Pointer

_GROUP_BYTES = 2**19  # so that a group's last, ragged tile wastes little


class Ring(NamedTuple):
    group: int  # items
    lag: int  # groups between one pass and the next
    slots: int  # groups that a workspace holds
    tiles: list[int]  # in a group, for each pass


def fused_plan(variant: FftVariant, tiles: Sequence[Tile], lag_bytes: int, resident: int) -> Plan:
    size, spaces = variant.problem.point_bytes, workspace_points(variant.passes)
    item_bytes = size * max(tile.job.elements(tile.job.target) for tile in tiles)
    group = ceil_div(_GROUP_BYTES, item_bytes)
    lag = max(1, round(lag_bytes / (group * item_bytes)))
    ring = Ring(group, lag, len(tiles) * lag + (lag == 1), [ceil_div(group * t.job.lines, t.lines) for t in tiles])
    groups = ceil_div(BATCH, group)

    done: dict[str, Argument] = {"done": Pointer("done", "uint")}
    counts = groups * len(tiles)
    clear = Launch(
        name="clear", template="fft/clear.j2", arguments=done | {"counts": Integer(counts)}, blocks=1, threads=256
    )
    arrays = {name: Pointer(name, "real2") for name in ("x", "out", *spaces)}
    tables = {f"{name}_{place}": table for place, tile in enumerate(tiles) for name, table in tile.tables.items()}
    transform = Launch(
        name="passes",
        template="fft/fused.j2",
        helpers=variant.helpers(tiles),
        values={"resident": resident, "tiles": tiles, "ring": ring, "spaces": spaces},
        arguments={**arrays, **done, **tables, "items": Integer(BATCH, wide=True), **SCALARS},
        blocks=(groups + (len(tiles) - 1) * lag) * sum(ring.tiles),
        threads=tiles[0].threads,
        shared_bytes=max(tile.shared_points for tile in tiles) * size,
    )
    held = minimum(BATCH, ring.slots * group)
    workspaces = {name: held * points * size for name, points in spaces.items()}
    return variant.assemble([clear, transform], workspaces | {"done": 4 * counts})
