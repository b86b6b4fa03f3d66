"""Builds a plan whose passes are pipelined through the L2 cache in one kernel. `fused.j2` describes the algorithm."""

from collections.abc import Sequence

from autotune.kernels.expr import ceil_div, minimum
from autotune.kernels.fft.tile import Tile
from autotune.kernels.fft.variant import BATCH, SCALARS, FftVariant, workspaces_of
from autotune.kernels.plan import Argument, Integer, Launch, Plan, Pointer

_GROUP_BYTES = 2**19  # large enough that a group's last, partial tile wastes little


def fused_plan(variant: FftVariant, tiles: Sequence[Tile], lag_bytes: int, blocks_per_sm: int) -> Plan:
    point_bytes, workspaces = variant.problem.point_bytes, workspaces_of(variant.passes)
    item_bytes = point_bytes * max(tile.pass_.elements(tile.pass_.target) for tile in tiles)
    group_size = ceil_div(_GROUP_BYTES, item_bytes)  # batch items
    lag = max(1, round(lag_bytes / (group_size * item_bytes)))  # groups between one pass and the next
    slots = len(tiles) * lag + (lag == 1)  # groups in a workspace's ring buffer
    tile_counts = [ceil_div(group_size * tile.pass_.fft_count, tile.ffts) for tile in tiles]  # per group, in each pass
    pipeline = {"group_size": group_size, "lag": lag, "slots": slots, "tile_counts": tile_counts}
    items = BATCH * variant.frames
    groups = ceil_div(items, group_size)

    done: dict[str, Argument] = {"done": Pointer("done", "uint")}
    counters = groups * len(tiles)
    clear = Launch(
        name="clear", template="fft/clear.j2", arguments=done | {"counters": Integer(counters)}, blocks=1, threads=256
    )
    arrays = {name: Pointer(name, "real2") for name in ("x", "out", *workspaces)}
    tables = {f"{name}_{i}": table for i, tile in enumerate(tiles) for name, table in tile.arguments.items()}
    transform = Launch(
        name="passes",
        template="fft/fused.j2",
        helpers=variant.helpers(tiles),
        values={"blocks_per_sm": blocks_per_sm, "lanes": 1, "tiles": tiles, "workspaces": workspaces, **pipeline},
        arguments={**arrays, **done, **tables, "batch": Integer(items, wide=True), **SCALARS},
        blocks=(groups + (len(tiles) - 1) * lag) * sum(tile_counts),
        threads=tiles[0].threads,
        shared_bytes=max(tile.shared_points for tile in tiles) * point_bytes,
    )
    sizes = {name: minimum(items, slots * group_size) * points * point_bytes for name, points in workspaces.items()}
    return variant.make_plan([clear, transform], sizes | {"done": 4 * counters})
