"""The space and the samplers, on described devices and with times from a formula."""

import math

import pytest

from autotune.backends.targets import target
from autotune.kernels.gemm.family import GEMM
from autotune.search.proposals import SAMPLERS, Proposals
from autotune.search.space import Space, count

PINS = {"variant": ["subgroup"], "lanes": ["16"], "thread_m": ["8", "16"], "thread_n": ["2"], "tile_n": ["64", "128"]}
PINS |= {"split_k": ["1"], "stream_k": ["0"], "band": ["8"], "early_start": ["0"]}


def drain(proposals, cost, most):
    configs = []
    while len(configs) < most and (proposal := proposals.ask()):
        proposals.tell(proposal, cost(proposal.config))
        configs.append(proposal.config)
    return configs


@pytest.mark.exhaustive
@pytest.mark.parametrize("name", ["h100", "v100", "arc-a750"])
@pytest.mark.parametrize(("size", "dtype"), [(1025, "float32"), ((1, 4096, 4096), "float16"), (1, "float32")])
def test_every_proposal_is_valid_and_new(name, size, dtype):
    device, problem = target(name), GEMM.problem(size, dtype)
    configs = drain(Proposals(Space(GEMM, device, problem, {}), "default", 0), lambda c: 1 + len(str(c)), 20)
    assert len({str(config) for config in configs}) == 20
    assert all(GEMM.plan(device, problem, config) for config in configs)


@pytest.mark.parametrize("sampler", SAMPLERS)
def test_samplers_keep_to_the_pins_and_start_from_the_seeds(sampler):
    space = Space(GEMM, target("arc-a750"), GEMM.problem(1024), PINS)
    seed = space.best_guess()
    proposals = Proposals(space, sampler, 0)
    proposals.seed([seed | {"lanes": 8}, seed, seed])
    configs = drain(proposals, lambda config: config["tile_m"], 6)
    assert configs[0] == seed and len({str(config) for config in configs}) == 6
    assert all(str(config[name]) in values for config in configs for name, values in PINS.items())


def test_a_small_space_is_exhausted_across_a_resume():
    space = Space(GEMM, target("arc-a750"), GEMM.problem(1024), PINS)
    first = drain(Proposals(space, "default", 0), lambda config: None, 5)
    resumed = Proposals(space, "default", 1)
    for config in first:
        resumed.replay(config, 1.0)
    configs = first + drain(resumed, lambda config: 2.0, 999)
    assert len({str(config) for config in configs}) == len(configs) == sum(map(count, space.sample()))


@pytest.mark.exhaustive
def test_the_default_sampler_finds_what_the_model_misses():
    def cost(config):
        wanted = {"tile_m": 96, "tile_n": 64, "tile_k": 32, "stages": 4}
        return 1 + sum(abs(math.log2(config[name] / value)) for name, value in wanted.items())

    def best(sampler, seed):
        space = Space(GEMM, target("h100"), GEMM.problem(4096), {}, seed)
        return min(map(cost, drain(Proposals(space, sampler, seed), cost, 100)))

    assert sum(best("default", seed) for seed in range(8)) < 0.85 * sum(best("random", seed) for seed in range(8))
