"""Padding a tile's shared memory, by counting the bank conflicts that each choice would cause."""

import functools

import numpy as np

from autotune.kernels.fft.tile import Tile

_BANK_BYTES = 128  # that all the banks serve at once
_SAMPLE = 128  # threads


def conflicts(tile: Tile, point_bytes: int, line_paddings: np.ndarray) -> np.ndarray:
    """For each padding of the lines, the turns that the banks take, summed over a point's reads and writes."""
    banks, turns = _BANK_BYTES // point_bytes, np.zeros(len(line_paddings))
    for place, stage in enumerate(tile.stages):
        if isinstance(stage.places, str):  # scattered, whatever the padding
            continue
        items = np.arange(_SAMPLE) % max(banks, stage.butterflies * tile.lines // banks * banks)
        lines, index = np.divmod(items, tile.lines)[::-1] if tile.across(place) else np.divmod(items, stage.butterflies)
        places = np.outer(tile.pitch + line_paddings, lines)
        for size, stride in stage.places:
            index, digit = np.divmod(index, size)
            places += digit * stride
        hits = places.reshape(len(line_paddings), -1, banks, 1) % banks == np.arange(banks)
        turns += hits.sum(axis=2).max(axis=2).mean(axis=1) * (1 + (0 < place < len(tile.stages) - 1))
    return turns


@functools.lru_cache(maxsize=1024)
def padded(tile: Tile, point_bytes: int, most: int, shared_bytes: int) -> Tile:
    """With the least conflicts that paddings of up to `most` points allow, and then the least memory."""
    choices = [(np.inf, 0, 0, 0)]
    for padding in range(most + 1 if len(tile.job.recipe.radices) > 1 and tile.shared_points else 1):
        bare, line_paddings = tile.padded(padding), np.arange(most + 1 if tile.lines > 1 else 1)
        for line_padding, turns in enumerate(conflicts(bare, point_bytes, line_paddings)):
            if (points := bare.shared_points + tile.lines * line_padding) * point_bytes <= shared_bytes:
                choices.append((turns * (1 + points / (1 + tile.shared_points)), points, padding, line_padding))
    return tile.padded(*min(choices)[2:])
