"""The surrogate on a generated space: a bowl in four ordinal parameters, with one constant column."""

import itertools

import numpy as np
import pytest

from autotune.search.surrogate import CAPACITY, Surrogate

FEATURES = np.array([(*point, 1.0) for point in itertools.product(np.linspace(0, 1, 7), repeat=4)])
SECONDS = 1e-3 * np.exp((FEATURES[:, :4] - [0.3, 0.8, 0.5, 0.15]) ** 2 @ [6, 4, 2, 3])
BEST = int(SECONDS.argmin())
NO_GUESS = np.ones(len(SECONDS))


def fresh(rows: int = len(SECONDS), guess: np.ndarray = NO_GUESS) -> Surrogate:
    surrogate = Surrogate(seed=0)
    surrogate.extend(FEATURES[:rows], guess[:rows])
    return surrogate


def reserve_next(surrogate: Surrogate) -> int:
    row = surrogate.propose()
    assert row is not None
    surrogate.reserve(row)
    return row


def search(surrogate: Surrogate, trials: int, batch: int = 1, fail_above: float = np.inf) -> list[int]:
    picks: list[int] = []
    while len(picks) < trials:
        for row in reversed([reserve_next(surrogate) for _ in range(batch)]):
            surrogate.observe(row, SECONDS[row] if SECONDS[row] <= fail_above else None)
            picks.append(row)
    return picks


@pytest.mark.parametrize(("trials", "batch"), [(40, 1), (70, 14)])
def test_finds_the_optimum_without_repeats(trials: int, batch: int) -> None:
    picks = search(fresh(), trials, batch)
    assert BEST in picks
    assert len(set(picks)) == trials


def test_a_seed_fixes_the_search() -> None:
    assert search(fresh(), 15) == search(fresh(), 15)


def test_finds_the_optimum_where_most_rows_fail() -> None:
    limit = float(np.quantile(SECONDS, 0.3))
    picks = search(fresh(), 50, fail_above=limit)
    assert BEST in picks
    assert np.mean(SECONDS[picks] > limit) < 0.55  # random picks fail 70% of the time


def test_a_rough_guess_leads_the_first_picks() -> None:
    guess = 50 * SECONDS * np.random.default_rng(0).lognormal(sigma=0.3, size=len(SECONDS))
    assert SECONDS[search(fresh(guess=guess), 6)].max() < np.quantile(SECONDS, 0.2)


def test_a_backwards_guess_is_overruled() -> None:
    assert BEST in search(fresh(guess=1 / SECONDS), 60)


def test_reservations_spread_proposals_out() -> None:
    told, untold = fresh(), fresh()
    search(told, 12)
    search(untold, 12)
    spread = [reserve_next(told) for _ in range(8)]
    among = np.ones(len(SECONDS), dtype=bool)
    for _ in range(8):
        among[untold.propose(among)] = False
    assert FEATURES[spread].var(axis=0).sum() > FEATURES[~among].var(axis=0).sum()


def test_rows_added_later_compete_at_once() -> None:
    surrogate = fresh(rows=BEST)
    search(surrogate, 40)
    surrogate.extend(FEATURES[BEST:], NO_GUESS[BEST:])
    assert BEST in search(surrogate, 15)


def test_resumes_from_a_log_longer_than_it_holds() -> None:
    surrogate = fresh()
    for row in np.random.default_rng(0).permutation(len(SECONDS))[:2000].tolist():
        if row != BEST:
            surrogate.observe(row, SECONDS[row])
    assert BEST in search(surrogate, CAPACITY // 4)


def test_runs_out_even_when_everything_fails() -> None:
    surrogate = fresh(rows=20)
    assert surrogate.propose(np.arange(20) == 7) == 7
    assert surrogate.propose(np.zeros(20, dtype=bool)) is None
    assert sorted(search(surrogate, 20, batch=2, fail_above=0)) == list(range(20))
    assert surrogate.propose() is None


@pytest.mark.parametrize("guess", [[1.0], [1.0, 0.0], [1.0, np.nan], [1.0, np.inf]])
def test_rejects_an_unusable_guess(guess: list[float]) -> None:
    with pytest.raises(ValueError, match="positive guess"):
        Surrogate(seed=0).extend(FEATURES[:2], np.array(guess))
