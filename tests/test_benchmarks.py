"""The benchmarks' own logic. No speed is asserted."""

import pages
import pytest
from sampler_replay import replay

PAGE = """## Summary

Text.

| set | mean |
| --- | --- |
| a | 1 |
| a | 2 |
| ab | 3 |

### a

| size | ratio |
| --- | --- |
| 4 | 5 |

### ab

| size | ratio |
| --- | --- |
| c | 6 |
"""


def test_a_report_rewrites_only_what_was_measured(tmp_path):
    (page := tmp_path / "page.md").write_text(PAGE)
    pages.replace_rows(page, "Summary", [("a", pages.ratio(0.5))])
    pages.replace_table(page, "a", ("size", "ratio"), [(7, 8), (9, 10)])
    expected = PAGE.replace("| a | 1 |\n| a | 2 |", "| a | **0.50** |").replace("| 4 | 5 |", "| 7 | 8 |\n| 9 | 10 |")
    assert page.read_text() == expected
    with pytest.raises(LookupError, match="under the heading Summary"):
        pages.replace_rows(page, "Summary", [("c", 1)])


@pytest.mark.exhaustive
def test_the_sampler_nears_the_optimum_of_a_recorded_space(data):
    ((_, after_100),) = replay(min((data / "search_spaces").glob("gemm_*.csv.gz")), seeds=[0])
    assert after_100 > 0.9
