"""Runs one parser's mutation tests with ever new seeds, under a cap on memory: `python tests/fuzz.py sizes 600`."""

import contextlib
import io
import itertools
import resource
import sys
import tempfile
import time
import warnings
from pathlib import Path

import test_parsers as tests
from support import saver

MEMORY_BYTES = 2**32


PARSERS = {
    "trees": lambda folder: tests.test_mutated_trees(saver(folder)),
    "tables": lambda folder: tests.test_mutated_tables(saver(folder)),
    "sizes": lambda folder: (tests.test_mutated_sizes(), tests.test_mutated_shape_lists(saver(folder))),
    "dispatch": lambda folder: [tests.test_mutated_dispatch_tables(name, folder) for name in tests.FAMILIES],
}

if __name__ == "__main__":
    parser, deadline = sys.argv[1], time.monotonic() + float(sys.argv[2])
    resource.setrlimit(resource.RLIMIT_AS, (MEMORY_BYTES, MEMORY_BYTES))
    warnings.simplefilter("ignore", UserWarning)
    for tests.SEED in itertools.takewhile(lambda _: time.monotonic() < deadline, itertools.count(1)):
        with tempfile.TemporaryDirectory() as folder, contextlib.redirect_stderr(io.StringIO()):
            try:
                PARSERS[parser](Path(folder))
            except Exception as error:
                error.add_note(f"The seed was {tests.SEED}.")
                raise
    print(f"{parser}: no failure with seeds 1 to {tests.SEED}")
