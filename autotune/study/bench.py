"""Times dispatch's choice and its peers on the same operands, with the same timer, in interleaved rounds."""

from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from autotune.backends.device import Device
from autotune.backends.interface import require_memory
from autotune.kernels.harness import Peer, Timer
from autotune.kernels.space import Config
from autotune.search.builder import compile_plans
from autotune.search.timing import Timing, interleave, with_cooldown
from autotune.study.measure import Setup, launch_timer
from autotune.study.outcomes import Measurement

FindPeers = Callable[[Any], Iterable[Peer]]  # takes the family's harness
HostCalls = Callable[[Setup, Any], tuple[list[Timer], float]]  # takes a problem, as `fft_peers.host_calls` does
_EFFORT = {True: (0.2, (5, 25)), False: (12.0, (3, 15))}  # seconds and rounds, by whether on a GPU


class Timed(NamedTuple):
    """A peer that is ready to be timed, and whose error is known."""

    name: str
    timer: Timer
    error: float


@dataclass(frozen=True)
class PeerResult:
    seconds: float  # our time times `speedup`, so that the three agree however the load drifted
    speedup: float  # its time over ours: the median of the rounds' ratios
    error: float
    noise: float = 0.0  # of `speedup`, relative

    @classmethod
    def of(cls, device: Device, theirs: Timing, ours: Timing, seconds: float, error: float) -> "PeerResult":
        ratios = Timing([a / b for a, b in zip(theirs.samples, ours.samples, strict=True)])
        speedup, noise = Measurement.of(device, ratios)
        return cls(seconds * speedup, speedup, error, noise)


@dataclass(frozen=True)
class WithCopies:
    """The time of our whole call, from a NumPy array to a new one."""

    seconds: float
    speedup: float  # SciPy's time over that


@dataclass(frozen=True)
class Result:
    problem: Any
    origin: str
    config: Config
    seconds: float
    spread: float
    error: float
    tflops: float | None  # None where the work is not known
    share_of_peak: float | None
    peers: dict[str, PeerResult]
    with_copies: WithCopies | None


def compile_choices(setup: Setup, problems: Sequence[Any]) -> None:
    for problem in problems:
        require_memory(setup.device, problem.array_bytes)
    compile_plans(setup.device, [setup.choose(problem).plan for problem in problems])


def bench(
    setup: Setup, problem: Any, find_peers: FindPeers, host_calls: HostCalls | None = None, others: Iterable[Timed] = ()
) -> Result:
    """Checks dispatch's choice, and times it against its peers. `others` are peers with operands of their own."""
    family, device, _ = setup
    choice, harness = setup.choose(problem), setup.harness(problem)
    launch = harness.launcher(choice.plan)
    harness.quick_check(launch)
    error = harness.check_error(launch)

    is_plain = (plain := family.plain(problem)) == problem
    plain_harness = harness if is_plain else setup.harness(plain)
    found = [p if is_plain else p._replace(name=f"{p.name}, plain product") for p in find_peers(plain_harness)]
    errors = [plain_harness.error(peer.launch) for peer in found]
    timers = (peer.timer or launch_timer(plain_harness, peer.launch) for peer in found)
    peers = [*map(Timed, (peer.name for peer in found), timers, errors), *others]
    ours = with_cooldown(device, launch_timer(harness, launch))
    theirs = [with_cooldown(device, peer.timer) for peer in peers]
    seconds, rounds = _EFFORT[device.kind == "gpu"]
    timing, *timings = interleave([ours, *theirs], seconds if peers else 0, rounds)
    results = {
        p.name: PeerResult.of(device, t, timing, timing.seconds, p.error) for p, t in zip(peers, timings, strict=True)
    }

    with_copies = None
    if host_calls:
        calls, scipy_error = host_calls(setup, problem)
        alone, whole, scipy = interleave([ours, *(with_cooldown(device, call) for call in calls)], seconds, rounds)
        results["SciPy"] = PeerResult.of(device, scipy, alone, timing.seconds, scipy_error)
        with_copies = WithCopies(results["SciPy"].seconds / scipy.ratio(whole), scipy.ratio(whole))

    tflops = family.work(problem).rates(timing.seconds).get("TFLOP/s")
    return Result(
        problem=problem,
        origin=choice.origin,
        config=choice.config,
        seconds=timing.seconds,
        spread=timing.spread,
        error=error,
        tflops=tflops,
        share_of_peak=tflops and 1e12 * tflops / family.peak(device, problem),
        peers=results,
        with_copies=with_copies,
    )
