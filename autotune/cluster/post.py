"""A card at work, as the client sees it: a resident in one of its workers, and the tasks that it was given."""

import pickle
from collections.abc import Callable, Hashable, Iterator, Sequence
from concurrent.futures import CancelledError
from contextlib import contextmanager
from functools import partial
from typing import Any

from distributed import Future, KilledWorker

from autotune.cluster.cards import Card
from autotune.cluster.crew import Member, new_key
from autotune.cluster.resident import Opening, serve
from autotune.errors import Error, TrialError

Parcel = tuple[Hashable, Callable[[], bytes]]  # a name, and what makes the data for a worker that lacks it

_FETCH_SECONDS = 120


class PostError(Exception):
    """It ends a post, and not the run. A `TrialError` as its cause is a crash, after which the card may try again."""

    def __init__(self, cause: Error) -> None:
        self.cause = cause


class Post:
    def __init__(self, member: Member, card: Card, wake: Callable[[], None]) -> None:
        """`wake` is called, in another thread, whenever a task ends."""
        self.member, self.card, self._wake = member, card, wake
        self.items: dict[Future, Any] = {}  # by their tasks
        self._server: Future | None = None
        self._start: Future | None = None

    def __str__(self) -> str:
        return f"{self.card.device.id} ({self.card.device.name}) of worker {self.member.address}"

    def is_open(self, opening: Callable[[], Opening]) -> bool:
        """Whether the resident is ready. The first call starts it."""
        if not self._start:
            server = partial(serve, key := new_key("card"), pickle.dumps(opening()))
            with _failures():
                self._server = self.member.place(key, server)
                self._start = self._call(None)
        elif self._start.done() and self._start.status != "finished":
            with _failures():
                self._start.result(_FETCH_SECONDS)
        return bool(self._start.status == "finished")

    def give(self, item: Any, request: object, parcels: Sequence[Parcel]) -> None:
        with _failures():
            sent = [self.member.send_once(*parcel) for parcel in parcels]
            self.items[self._call(pickle.dumps(request), *sent)] = item

    def answers(self) -> Iterator[tuple[Any, Any]]:
        """The finished items with their answers, each fetched only when it is asked for."""
        for task in [task for task in self.items if task.done()]:
            with _failures():
                answer = task.result(_FETCH_SECONDS)
            yield self.items.pop(task), answer

    def close(self) -> None:
        for future in filter(None, [*self.items, self._start, self._server]):
            future.release()

    def _call(self, *arguments: object) -> Future:
        assert self._server
        task = self.member.call(self._server, *arguments)
        task.add_done_callback(lambda _: self._wake())
        return task


@contextmanager
def _failures() -> Iterator[None]:
    try:
        yield
    except Error as error:
        raise PostError(error) from None
    except (CancelledError, KilledWorker, OSError, KeyError):  # the last is the scheduler's, for an unknown worker
        raise PostError(TrialError("its worker was lost")) from None
