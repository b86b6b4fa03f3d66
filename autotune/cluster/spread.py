"""Giving each card its next item when it finishes one.

Dask runs the tasks, moves the data and notices deaths. It cannot place them, not knowing which workers share a card.
"""

import threading
import time
from abc import ABC, abstractmethod
from collections import Counter, deque
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, TypeVar

from autotune.backends.device import Device
from autotune.cluster.cards import Card
from autotune.cluster.crew import RESUMABLE, Crew
from autotune.cluster.post import Parcel, Post, PostError
from autotune.cluster.resident import Opening
from autotune.errors import Error, TrialError

T = TypeVar("T")

_MOST_CRASHES = 3  # in a row, on one card
_LOOK_SECONDS = 0.5


class Backlog(ABC, Generic[T]):
    """Work that any of some devices can do."""

    depth: ClassVar[int]  # items that a card is given at a time
    items: deque[T]
    error: Error | None = None  # what last cost it a card

    @property
    def wanted(self) -> bool:
        return bool(self.items)

    @abstractmethod
    def opening(self, card: Card) -> Opening: ...

    @abstractmethod
    def request(self, item: T, card: Card) -> tuple[object, Sequence[Parcel]]:
        """What the card's resident is called with."""

    @abstractmethod
    def finish(self, item: T, card: Card, answer: Any) -> None: ...


class Spread:
    """A card works through one of its workers, and through another when that one is lost."""

    def __init__(self, crew: Crew, backlog_for: Callable[[Device], Backlog[Any]]) -> None:
        self._crew, self._backlog_for = crew, backlog_for
        self._backlogs: set[Backlog[Any]] = set()
        self._posts: dict[Post, Backlog[Any]] = {}
        self._crashes: Counter[Card] = Counter()
        self._news = threading.Event()

    def run(self, report: Callable[[], None]) -> None:
        """Until all is done that can be. Then raises if work is left for which there is no card."""
        self._staff()
        looked = time.monotonic()
        while self._has_prospects():
            self._news.wait(_LOOK_SECONDS)
            self._news.clear()
            sound = [self._tend(post, backlog) for post, backlog in list(self._posts.items())]
            if not all(sound) or time.monotonic() - looked > _LOOK_SECONDS:
                self._crew.refresh()
                self._staff()
                looked = time.monotonic()
            report()
        for backlog in self._backlogs:
            if backlog.wanted:
                raise backlog.error or Error(f"no worker is left for the rest. {RESUMABLE}")

    def _has_prospects(self) -> bool:
        if any(post.items or backlog.wanted for post, backlog in self._posts.items()):
            return True
        return self._crew.may_grow and any(backlog.wanted and not backlog.error for backlog in self._backlogs)

    def _staff(self) -> None:
        """One post for each card."""
        for post in [post for post in self._posts if post.member not in self._crew.members.values()]:
            self._close(post)
        for card in self._crew.cards:
            if self._crashes[card] < _MOST_CRASHES and all(post.card != card for post in self._posts):
                seat = self._crew.seat(card, Counter(post.member for post in self._posts))
                self._posts[Post(*seat, self._news.set)] = backlog = self._backlog_for(card.device)
                self._backlogs.add(backlog)
                self._news.set()

    def _tend(self, post: Post, backlog: Backlog[Any]) -> bool:
        """Take its answers, and give it more. False if it failed."""
        try:
            for item, answer in post.answers():
                del self._crashes[post.card]
                backlog.finish(item, post.card, answer)
            while (
                backlog.wanted and len(post.items) < backlog.depth and post.is_open(lambda: backlog.opening(post.card))
            ):
                post.give(backlog.items[0], *backlog.request(backlog.items[0], post.card))
                backlog.items.popleft()
        except PostError as failure:
            self._fail(post, backlog, failure.cause)
        return post in self._posts

    def _fail(self, post: Post, backlog: Backlog[Any], cause: Error) -> None:
        self._close(post)
        if isinstance(cause, TrialError):
            self._crashes[post.card] += 1
            if self._crashes[post.card] < _MOST_CRASHES:
                return
            cause = Error(f"{post} failed {_MOST_CRASHES} times in a row; the last time, {cause}")
        self._crashes[post.card], backlog.error = _MOST_CRASHES, cause
        if self._posts:
            self._crew.note(f"Going on without {post}: {cause}")

    def _close(self, post: Post) -> None:
        self._posts.pop(post).items.extendleft(reversed(post.items.values()))
        post.close()
