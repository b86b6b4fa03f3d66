"""A distance matrix of any size, a stripe of rows at a time."""

import functools
from collections.abc import Iterator

import numpy as np

from autotune.backends.interface import Address, Context, View, require_memory
from autotune.kernels.plan import Bound, Plan
from autotune.kernels.similarity.collection import Collection

_STRIPE_BYTES = 2**28 + 2**25  # which holds the largest block against itself
_KEPT_SHARE = 4  # of the device's memory, for encoded samples


class Stripes:
    """The distances from the collection's samples in `rows` to those in `columns`, which may be the same."""

    def __init__(self, context: Context, plan: Plan, collection: Collection, rows: range, columns: range) -> None:
        self._context, self._stream, self._plan, self._collection = context, context.stream(), plan, collection
        self._rows, self._columns = rows, columns
        self._height = max(1, min(len(rows), collection.block, _STRIPE_BYTES // (4 * len(columns))))
        self._kept: dict[tuple[str, range], dict[str, View]] = {}
        self._encode = functools.cache(collection.encode)
        self._room = context.device.memory_bytes // _KEPT_SHARE
        self._bound: dict[tuple[int, int, bool], Bound] = {}
        self._steps = self._send(collection.steps) if "steps" in plan.operands else None
        sizes = collection.sizes(self._height, min(len(columns), collection.block), len(columns), symmetric=False)
        require_memory(context.device, [4 * self._height * len(columns), plan.workspace_bytes(sizes)])

    def __iter__(self) -> Iterator[np.ndarray]:
        """Each stripe is overwritten by the next."""
        host = np.empty((self._height, len(self._columns)), np.float32)
        out = self._context.empty(self._stream, host.shape, "float32")
        for block in self._blocks(self._rows):
            for top in range(0, len(block), self._height):
                stripe = host[: len(block) - top]
                for columns in self._blocks(self._columns):
                    self._run(block, top, len(stripe), columns, out.address + 4 * (columns.start - self._columns.start))
                self._context.download(self._stream, out.address, stripe)
                if self._rows == self._columns:
                    np.fill_diagonal(stripe[:, block.start + top - self._rows.start :], 0)
                yield stripe

    def _blocks(self, samples: range) -> list[range]:
        size = self._collection.block
        return [samples[first : first + size] for first in range(0, len(samples), size)]

    def _send(self, array: np.ndarray) -> View:
        view = self._context.empty(self._stream, array.shape, "uint32")
        if array.size:
            self._context.upload(self._stream, view.address, np.ascontiguousarray(array))
        return view

    def _on_device(self, form: str, block: range) -> dict[str, View]:
        """Blocks stay on the device while it has room. The others are sent again for each stripe."""
        if kept := self._kept.get((form, block)):
            return kept
        stays = (size := 8 * len(block) * self._collection.terms.filled) <= self._room
        encoded = (self._collection.encode if stays else self._encode)(form, block)
        views = {part: self._send(array) for part, array in encoded._asdict().items()}
        if stays:
            self._kept[form, block] = views
            self._room -= size
        return views

    def _run(self, block: range, top: int, height: int, columns: range, out: Address) -> None:
        symmetric = block == columns and height == len(block)
        if (key := (height, len(columns), symmetric)) not in self._bound:
            sizes = self._collection.sizes(height, len(columns), len(self._columns), symmetric=symmetric)
            self._bound[key] = self._plan.bind(self._context, sizes)
        on_device = functools.cache(self._on_device)

        def address(name: str) -> Address:
            if name in ("out", "steps"):
                return self._steps.address if self._steps and name == "steps" else out
            side, form, part = name.split(".")
            view = on_device(form, block if side == "row" else columns)[part]
            return view.address + 4 * top * (side == "row" and part != "entries")

        bound = self._bound[key]
        workspace, _owner = self._context.allocate(self._stream, max(1, bound.workspace_bytes))
        bound.run(self._stream, *map(address, self._plan.operands), workspace)
