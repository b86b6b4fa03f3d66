"""Time `nearest` on the resampled 16S table: `python benchmarks/nearest_suite.py DEVICE SAMPLES LOADED`.

The command searches among SAMPLES, after a first run on fewer that fills the cache. Then a loaded kernel answers single
queries against LOADED samples. Its table is made in this process, so its memory is not reported.
"""

import os
import statistics
import sys
import time
import warnings

import biom
from scipy import sparse
from similarity_suite import hmp_table, time_command, tree_files

import autotune

QUERIES = 9


def as_biom(features: list[str], counts: sparse.csr_array) -> biom.Table:
    return biom.Table(sparse.csr_matrix(counts.T), features, [f"sample{number}" for number in range(counts.shape[0])])


def main(device: str, samples: int, loaded: int) -> None:
    time_command("300", device, "nearest")
    print(f"nearest -k 10 among {samples:,} samples:", time_command(str(samples), device, "nearest"))
    (features, counts), (tree, ids) = hmp_table(loaded + QUERIES), tree_files("gg13")
    collection, start = as_biom(features, counts[:loaded]), time.perf_counter()
    kernel = autotune.load("similarity", tree=tree, ids=ids, against=collection, device=device)
    print(f"loading {loaded:,} samples: {time.perf_counter() - start:.1f} s")
    times = []
    for row in counts[loaded:].toarray():
        query = as_biom([features[at] for at in row.nonzero()[0]], sparse.csr_array(row[None, row > 0]))
        start = time.perf_counter()
        kernel.nearest(query)
        times.append(time.perf_counter() - start)
    print(f"one query: {1e3 * statistics.median(times):.0f} ms; load average {os.getloadavg()[0]:.1f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore")
    main(sys.argv[1], *map(int, sys.argv[2:]))
