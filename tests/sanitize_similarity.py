"""A sample of the similarity's CUDA configs on partial tiles, with no padding around any array. Needs a GPU.

compute-sanitizer --report-api-errors no --tool memcheck python tests/sanitize_similarity.py
compute-sanitizer --tool racecheck python tests/sanitize_similarity.py
"""

import cupy
from scipy import sparse
from test_nearest import assert_sorted, case
from test_similarity import matrix, plain_walk, random_case, random_config

import autotune
from autotune.backends.discovery import select
from autotune.kernels.similarity.collection import Collection
from autotune.kernels.similarity.family import SIMILARITY
from autotune.kernels.similarity.metrics import METRICS


def main():
    cupy.cuda.set_allocator(None)
    device, runs = select("cuda"), 0
    tree, abundances = random_case(1, 300, 70, [0.1, 0.1, -0.1, 1.5])
    collection, expected = Collection(tree, sparse.csr_array(abundances), "raw"), plain_walk(tree, abundances, "raw")
    for config in [random_config(k, device, seed) for k in SIMILARITY.variants if k.name != "cpu" for seed in range(3)]:
        assert abs(matrix(device, config, collection) - expected).max() < 2.5e-6
        assert abs(matrix(device, config, collection, range(3), range(3, 70)) - expected[:3, 3:]).max() < 2.5e-6
        runs += 2
    for metric in METRICS:
        table, options = case(metric)
        assert_sorted(autotune.nearest(table, k=5, **options), autotune.distances(table, **options), 5)
        runs += 1
    print(f"{runs} correct results")


if __name__ == "__main__":
    main()
