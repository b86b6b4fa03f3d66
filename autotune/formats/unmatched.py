"""What is left out because it is not in the tree: a warning, and the report of `--unmatched`."""

from collections.abc import Sequence
from pathlib import Path
from typing import NamedTuple

import numpy as np

from autotune.formats.counts import Counts
from autotune.formats.files import quoted, warn
from autotune.formats.outputs import UNWRITABLE, text_output


class Losses(NamedTuple):
    features: list[str]  # those that match no leaf, the most abundant first
    of_table: np.ndarray  # the share of the table's abundance that each of them has
    of_samples: np.ndarray  # the share of each sample's abundance that they have together

    @classmethod
    def of(cls, counts: Counts) -> "Losses":
        unmatched, values = counts.leaves < 0, counts.values / (counts.values.data.max(initial=0) or 1)
        sums, totals = values.sum(axis=0), values.sum(axis=1)
        order = np.flatnonzero(unmatched)[np.argsort(-sums[unmatched], kind="stable")]
        lost = values @ unmatched.astype(np.float64) / np.where(totals > 0, totals, 1)
        return cls([counts.features[at] for at in order], sums[order] / (sums.sum() or 1), lost)


def warn_unmatched(counts: Counts) -> None:
    if (counts.leaves >= 0).all():
        return
    features, of_table, of_samples = Losses.of(counts)
    worst = f"; the sample {quoted(counts.samples[of_samples.argmax()])} loses most, {100 * of_samples.max():.3g}%"
    warn(
        f"{counts.source}: {len(features):,} of {len(counts.features):,} features, with {100 * of_table.sum():.3g}% of "
        f"the abundance, are not in the tree and are left out, such as {quoted(features[0])}"
        f"{worst if of_samples.any() else ''}. --unmatched FILE lists them"
    )


def write_unmatched(path: Path, tables: Sequence[Counts]) -> None:
    """Writes the report of `--unmatched`, for the table and for any table that it is compared against."""
    rows = []
    for role, counts in zip(("table", "against"), tables, strict=False):
        features, of_table, of_samples = Losses.of(counts)
        features = [UNWRITABLE.sub(lambda found: ascii(found[0])[1:-1], name) for name in features]
        for kind, names, shares in (("feature", features, of_table), ("sample", counts.samples, of_samples)):
            rows += [(kind, name, share, role) for name, share in zip(names, shares.tolist(), strict=True)]
    with text_output(path, [name for _, name, _, _ in rows]) as file:
        file.write(b"kind\tname\tshare\tinput\n")
        file.write("".join(f"{kind}\t{name}\t{share:g}\t{role}\n" for kind, name, share, role in rows).encode())
