"""Decides whether to take a call from the library that we stand in for, from stored measurements alone.

A problem whose own entry has the library's time is decided by that pair. For any other, the nearest such entries give
two estimates of the speedup: their own, and the ratio of a roofline for the library to the cost model for our kernel,
both calibrated on them. The prediction is the geometric mean of the two, less a margin. A borrowed entry only ever
enters a prediction. `benchmarks/offload_replay.py` shows what the constants below do.
"""

import itertools
import math
import os
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

from autotune.backends.device import Device
from autotune.errors import InputError
from autotune.kernels.families import family_of
from autotune.kernels.family import Family
from autotune.store import dispatch
from autotune.store.cards import card_distance
from autotune.store.dispatch import Choice
from autotune.store.selector import Selector, TunedEntry

TIE = 0.98  # the least speedup that is taken; timings do not tell it from 1
NEIGHBOURS = 6  # entries that a prediction rests on
REACH = 14.0  # doublings of a size, beyond which an entry says nothing
NEAR = 0.25  # doublings; an entry's weight is the inverse square of its distance plus this
SPREAD_MARGIN = 0.75  # the margin's logarithm, for each deviation among the neighbours' log speedups
DISTANCE_MARGIN = 0.003  # and for each squared doubling to the nearest of them
CARD_MARGIN = 0.1  # and for each doubling between this card and theirs; a guess, since only one card's were replayed
SAVED_TRAFFIC = 0.6  # the share that counts: the library's pass may hit the cache, and our epilogue is not free
SAVED_LAUNCH_SECONDS = 1.5e-6


class Decision(NamedTuple):
    ours: bool
    reason: str


def forced() -> bool | None:
    """Whether the user has given every call to us or to the library, if they have done either."""
    if (setting := os.environ.get("AUTOTUNE_OFFLOAD")) and setting not in ("always", "never"):
        raise InputError(f"AUTOTUNE_OFFLOAD must be always or never; got {setting!r}")
    return setting == "always" if setting else None


def decide(
    device: Device, problem: Any, root: Path, *, saved_bytes: int = 0, saved_launches: int = 0, host_seconds: float = 0
) -> Decision:
    """Decides whether our kernel or the installed library takes a call, and says why.

    `saved_bytes` and `saved_launches` are what the library's route needs beyond its one plain call. `host_seconds` is
    the extra host time of that route, which counts only in a host-bound program.
    """
    if (ours := forced()) is not None:
        return Decision(ours, f"AUTOTUNE_OFFLOAD is {'always' if ours else 'never'}.")
    family = family_of(problem)
    if not has_library_times(family, device, root):
        dispatch.warn_unmeasured(family, device, problem, root)
        return Decision(False, f"Nothing has been timed against the installed library on {device.name}.")
    selector = dispatch.selector_for(family, device, family.rounded(problem), root)
    if not (choice := next(dispatch.tuned_choices(selector, problem), None)):
        return Decision(False, "No tuned kernel serves it.")
    saved = SAVED_TRAFFIC * saved_bytes / device.bandwidth + SAVED_LAUNCH_SECONDS * saved_launches
    return weigh(selector, problem, choice, saved, host_seconds)


def has_library_times(family: Family[Any], device: Device, root: Path) -> bool:
    return any(entry.speedup for entry in dispatch.pool_for(family, device, root).entries)


def weigh(
    selector: Selector, problem: Any, choice: Choice, saved_seconds: float = 0, host_seconds: float = 0
) -> Decision:
    """Sets dispatch's choice against the library, which would take `saved_seconds` more for the work that we fuse."""
    family, entry = selector.family, choice.entry

    def modelled(subject: Any) -> float:
        return float(family.variant(selector.device, subject, choice.config).estimate())

    if choice.origin == "exact" and entry and entry.speedup:
        basis, known, theirs, speedup = "Measured", entry.problem, entry.vendor_seconds, entry.speedup
    elif neighbours := _neighbours(selector, problem):
        basis, known, entry = "Predicted", family.plain(problem), neighbours[0][0].entry
        theirs, speedup = _predict(selector, known, modelled(known), neighbours)
    else:
        return Decision(False, "Nothing near it has been timed against the installed library.")
    if known != problem:
        speedup *= modelled(known) / modelled(problem)
    speedup *= 1 + saved_seconds / theirs
    passes = " with its further passes" if saved_seconds else ""
    reason = f"{basis} at {speedup:.2f}x the speed of {entry.vendor}{passes}"
    if speedup < TIE <= speedup * (1 + host_seconds / (theirs + saved_seconds)):
        return Decision(True, f"{reason}, but it saves more time on the host than it loses on the device.")
    return Decision(speedup >= TIE, f"{reason}.")


def _neighbours(selector: Selector, problem: Any) -> list[tuple[TunedEntry, float]]:
    """The nearest entries that say something of the library's time, each with its distance in doublings."""
    in_reach = itertools.takewhile(lambda pair: pair[1] <= 2**REACH, selector.by_remoteness(problem))
    telling = (
        (tuned, math.log2(remoteness))
        for tuned, remoteness in in_reach
        if tuned.entry.speedup and selector.family.bounds_library(tuned.entry.problem, problem) and tuned.config
    )
    return list(itertools.islice(telling, NEIGHBOURS))


def _predict(
    selector: Selector, plain: Any, modelled: float, neighbours: list[tuple[TunedEntry, float]]
) -> tuple[float, float]:
    """Gives the library's seconds, and our speedup less the margin. `modelled` is our time by the cost model."""
    family, device = selector.family, selector.device
    near, distances = zip(*neighbours, strict=True)
    weights = (NEAR + np.array(distances)) ** -2
    weights /= weights.sum()
    rooflines = [family.roofline(tuned.card, family.plain(tuned.entry.problem)) for tuned in near]
    their_errors = np.log([tuned.entry.vendor_seconds for tuned in near]) - np.log(rooflines)
    theirs = family.roofline(device, plain) * math.exp(weights @ their_errors)
    ours = modelled * math.exp(weights @ [tuned.log_error for tuned in near])
    speedups = np.log([tuned.entry.speedup for tuned in near])
    mean = weights @ speedups
    margin = SPREAD_MARGIN * math.sqrt(weights @ (speedups - mean) ** 2) + DISTANCE_MARGIN * distances[0] ** 2
    margin += CARD_MARGIN * (weights @ [card_distance(tuned.card, device) for tuned in near])
    return theirs, math.exp((mean + math.log(theirs / ours)) / 2 - margin)
