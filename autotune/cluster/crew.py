"""The workers that can take part, as they come and go, and the cards that they see."""

import operator
import pickle
import time
import uuid
from collections import Counter
from collections.abc import Callable, Hashable
from functools import partial
from typing import Any

from distributed import Client, Future

from autotune.cluster.cards import Card, code_digest, feeds_a_gpu, survey
from autotune.errors import Error, InputError

RESUMABLE = "What was finished is kept, and the same command goes on from there"
_JOINING_SECONDS = 7  # for a worker to appear, or to come back
_ANSWERING_SECONDS = 60  # for one that is there to load its drivers
_REACHING_SECONDS = 2  # for it to accept the client's own connection


class Member:
    """One Dask worker. Our functions reach it as data, so the scheduler needs no autotune to unpack a task."""

    def __init__(self, client: Client, address: str, question: bytes) -> None:
        self._client, self.address, self.joined = client, address, time.monotonic()
        self._parcels: dict[Hashable, Future] = {}
        self.cards: list[Card] = []
        self.survey: Future | None = self.call(self._submit(pickle.loads, question))  # until it is read

    def place(self, key: str, value: object) -> Future:
        """It stays in the worker until the future is dropped. Losing it cancels the tasks that need it."""
        return self._client.scatter({key: value}, workers=[self.address], direct=False)[key]

    def send_once(self, name: Hashable, make: Callable[[], bytes]) -> Future:
        if name not in self._parcels or self._parcels[name].status != "finished":
            self._parcels[name] = self.place(new_key("parcel"), make())
        return self._parcels[name]

    def is_reachable(self) -> bool:
        """From the client. Behind a firewall or a tunnel, only the scheduler is."""
        try:
            self._client.sync(self._client.rpc(self.address).identity, callback_timeout=_REACHING_SECONDS)
        except OSError:
            return False
        return True

    def call(self, function: Future, *arguments: object) -> Future:
        return self._submit(operator.call, function, *arguments)

    def _submit(self, function: Callable[..., Any], *arguments: object) -> Future:
        return self._client.submit(function, *arguments, key=new_key("task"), workers=[self.address])


class Crew:
    def __init__(self, client: Client, request: str, note: Callable[[str], None], *, is_local: bool) -> None:
        """Waits for the workers that are there to answer, or for a first one to join.

        A local crew ends with this process, so it may be trusted with its files.
        """
        self._client, self.note, self.is_local = client, note, is_local
        self._question = pickle.dumps(partial(survey, code_digest(), request))
        self.members: dict[str, Member] = {}
        self._changed = time.monotonic()
        refusals = self._look()
        while self._is_mustering():
            time.sleep(0.05)
            refusals |= self._look()
        if not self.members:
            raise InputError("no worker has joined the scheduler; start one with `dask worker`")
        if not self.cards:
            address = next(iter(refusals or self.members))
            excuse = refusals.get(address, "it does not answer; is it busy?")
            raise InputError(f"no worker can take part. At {address}, {excuse}")
        self._tell(refusals)

    @property
    def cards(self) -> list[Card]:
        """Each once, through CUDA if any of its workers has that."""
        seen = [card for member in self.members.values() for card in member.cards]
        cards = list(dict.fromkeys(sorted(seen, key=lambda card: card.device.backend != "cuda")))
        return [card for card in cards if not feeds_a_gpu(card, cards)]

    def seat(self, card: Card, loads: Counter[Member]) -> tuple[Member, Card]:
        """The least loaded worker that has the card through the same backend, and the card as that one names it."""
        seats = [(m, c) for m in self.members.values() for c in m.cards if (c, c.device.key) == (card, card.device.key)]
        return min(seats, key=lambda seat: loads[seat[0]])

    @property
    def may_grow(self) -> bool:
        """Whether a worker is about to answer, or left so lately that it may be restarting."""
        return self._awaits(_ANSWERING_SECONDS) or time.monotonic() - self._changed < _JOINING_SECONDS

    def refresh(self) -> None:
        working = {address for address, member in self.members.items() if member.cards}
        self._tell(self._look())
        for address in working - self.members.keys():
            self.note(f"Worker {address} is gone.")

    def _is_mustering(self) -> bool:
        if not self.members:
            return self.may_grow
        return self._awaits(_JOINING_SECONDS if self.cards else _ANSWERING_SECONDS)

    def _awaits(self, patience: float) -> bool:
        return any(member.survey and time.monotonic() - member.joined < patience for member in self.members.values())

    def _tell(self, refusals: dict[str, str]) -> None:
        for address, excuse in refusals.items():
            self.note(f"Worker {address} is left out: {excuse}")

    def _look(self) -> dict[str, str]:
        """Bring the members up to date. Gives the reasons of the new ones that cannot take part."""
        present, refusals = self._present(), {}
        if self.members.keys() - present:
            self._changed = time.monotonic()
        self.members = {a: self.members.get(a) or Member(self._client, a, self._question) for a in present}
        for address, member in self.members.items():
            if member.survey and member.survey.done():
                # Dask would wait for an unreachable worker at each answer, before it asks the scheduler to relay it.
                self._client.direct_to_workers = self._client.direct_to_workers and member.is_reachable()
                try:
                    member.cards = member.survey.result(_JOINING_SECONDS)
                except Exception as error:  # of an environment that we know nothing about
                    refusals[address] = _excuse(error)
                member.survey = None
        return refusals

    def _present(self) -> list[str]:
        """A worker that has paused for lack of memory would hold its tasks for ever, so it counts as gone."""
        client = self._client
        try:  # `scheduler_info` would answer from its cache
            facts = client.sync(client.scheduler.identity, n_workers=-1, callback_timeout=_ANSWERING_SECONDS)
        except (OSError, AttributeError):  # a client that has lost its scheduler sets it to None
            raise Error(f"the scheduler is gone. {RESUMABLE}") from None
        return [address for address, worker in facts["workers"].items() if worker["status"] == "running"]


def new_key(word: str) -> str:
    return f"autotune_{word}-{uuid.uuid4().hex}"


def _excuse(error: Exception) -> str:
    if isinstance(error, ImportError) and str(error.name).startswith("autotune"):
        fault = "lacks" if error.name == "autotune" else "has another version of"
        return f"it {fault} autotune; install this one there, and restart it"
    return str(error) if isinstance(error, Error) else f"{type(error).__name__}: {error}"
