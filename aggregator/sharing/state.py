"""Keep a stream's counts and true labels in step with the other replicas'.

Redis holds the total, and beside it all that each running replica has put in. A push replaces the
replica's own part and moves the total by the difference, in one transaction. So a push whose reply
was lost can be repeated, and what a restarted Redis has forgotten is put back, with nothing counted
twice.
"""

import asyncio
import logging
import random
import secrets
from collections import deque
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from aggregator._errors import StateError
from aggregator.ensemble.by_name import read_answers
from aggregator.ensemble.lessons import MOST_LESSONS
from aggregator.ensemble.stream import Stream
from aggregator.ensemble.tally import Tally
from aggregator.sharing.encoding import Lesson, decode_tally, encode_tally
from aggregator.sharing.limits import SharedBudget
from aggregator.sharing.link import Link, Unreachable

VERSION = 1
_TRIES, _FORGET_RUNS_AFTER = 8, 30 * 24 * 3600

_log = logging.getLogger("aggregator")


@dataclass(frozen=True)
class _Push:
    own: Tally
    lessons: list[Lesson]
    n_taught: int
    resets: frozenset[str]


@dataclass(frozen=True)
class _Pull:
    revision: bytes | None
    total: Tally
    lessons_revision: bytes | None
    lessons: list[Lesson] | None
    """None if they are as they were."""


class SharedState:
    def __init__(
        self, stream: Stream, link: Link, budget: SharedBudget | None, interval: float
    ) -> None:
        self.interval = interval
        self._stream, self._link, self._budget = stream, link, budget
        self._nothing = self._installed = stream.tally()
        """What the stream held after the last look. All that it holds beyond that is its own."""
        self._lessons: deque[Lesson] = deque(maxlen=MOST_LESSONS)
        self._resets: set[str] = set()
        self._revision: bytes | None = None
        self._lessons_revision: bytes | None = None
        self._syncing = asyncio.Lock()
        self._begin_run()

    def note_lesson(self, lesson: Lesson) -> None:
        self._lessons.append(lesson)
        self._n_taught += 1
        self._has_news = True

    def reset(self, name: str) -> None:
        self._collect()
        self._stream.reset(name)
        self._installed, self._has_news = self._stream.tally(), True
        self._lessons = deque((lesson.without(name) for lesson in self._lessons), MOST_LESSONS)
        self._resets.add(name)

    async def open(self) -> None:
        await self.save()

    async def save(self) -> None:
        with suppress(Unreachable):
            await self._sync()

    async def aclose(self) -> None:
        try:
            await self._sync()
            finished = self._run
            self._begin_run()
            with suppress(Unreachable):
                async with self._link.using() as redis:
                    await self._forget_runs(redis, [finished])
        except Unreachable:
            if self._has_news:
                _log.error("What was learnt since %s went away is not shared", self._link.address)
        finally:
            self._syncing = asyncio.Lock()  # The next use may be on another event loop.
            await self._link.aclose()

    def _begin_run(self) -> None:
        self._run, self._own, self._n_taught = secrets.token_hex(8), self._nothing, 0
        self._lessons.clear()
        self._has_news = False

    def _collect(self) -> None:
        if self._stream.memory.n_items != self._installed.n_items:
            now = self._stream.tally()
            self._own = self._own.plus(now.minus(self._installed))
            self._installed, self._has_news = now, True

    async def _sync(self) -> None:
        from redis.exceptions import WatchError

        async with self._syncing:
            self._collect()
            push = _Push(self._own, list(self._lessons), self._n_taught, frozenset(self._resets))
            async with self._link.using(insist=True) as redis:
                await self._beat(redis)
                revision = await redis.hget(self._link.key("state"), "revision")
                for n_tries in range(_TRIES if self._has_news or revision != self._revision else 0):
                    try:
                        self._install(push, await self._exchange(redis, push))
                        break
                    except WatchError:
                        await asyncio.sleep(random.uniform(0, 0.005 * 2**n_tries))
            if self._budget is not None:
                await self._budget.settle()

    async def _beat(self, redis: Any) -> None:
        key, now = self._link.key("replicas"), (await redis.time())[0]
        await redis.zadd(key, {self._run: now})
        alive = await redis.zcount(key, now - 10 * max(self.interval, 1), "+inf")
        # After an outage the others may not have been heard from yet.
        self._link.n_replicas = max(alive, self._link.n_replicas - 1)
        if dead := await redis.zrangebyscore(key, "-inf", now - _FORGET_RUNS_AFTER):
            await self._forget_runs(redis, [run.decode() for run in dead])

    async def _forget_runs(self, redis: Any, runs: list[str]) -> None:
        parts = [f"{part}:{run}" for run in runs for part in ("run", "taught")]
        await redis.hdel(self._link.key("state"), *parts)
        await redis.zrem(self._link.key("replicas"), *runs)

    async def _exchange(self, redis: Any, push: _Push) -> _Pull:
        state, listed = self._link.key("state"), self._link.key("lessons")
        run, taught = f"run:{self._run}", f"taught:{self._run}"
        async with redis.pipeline() as pipe:
            await pipe.watch(state)
            names = ["version", "revision", "lessons", "total", run, taught]
            version, revision, lessons_revision, total, own, n_taught = await pipe.hmget(
                state, names
            )
            before, stored = await asyncio.to_thread(self._decode, version, total, own)
            n_new = push.n_taught - int(n_taught or 0)
            changes_lessons = n_new > 0 or bool(push.resets)
            lessons = None
            if changes_lessons or lessons_revision != self._lessons_revision:
                lessons = self._decode_lessons(await pipe.lrange(listed, 0, -1))
            if not changes_lessons and stored.n_items == push.own.n_items:
                return _Pull(revision, before, lessons_revision, lessons)

            after, fields = await asyncio.to_thread(_added, before, stored, push, run)
            fields |= {
                "version": VERSION,
                "revision": secrets.token_bytes(8),
                taught: push.n_taught,
            }
            pipe.multi()
            if changes_lessons and lessons is not None:
                for name in push.resets:
                    lessons = [lesson.without(name) for lesson in lessons]
                lessons = [*lessons, *(push.lessons[-n_new:] if n_new else ())][-MOST_LESSONS:]
                fields["lessons"] = lessons_revision = fields["revision"]
                pipe.delete(listed)
                if lessons:
                    pipe.rpush(listed, *(lesson.encode() for lesson in lessons))
            pipe.hset(state, mapping=fields)
            await pipe.execute()
        return _Pull(fields["revision"], after, lessons_revision, lessons)

    def _decode(self, version: bytes | None, *blobs: bytes | None) -> list[Tally]:
        address = self._link.address
        if version not in (None, b"%d" % VERSION):
            raise StateError(f"the state in {address} is from a newer release; upgrade")
        try:
            tallies = [self._nothing if blob is None else decode_tally(blob) for blob in blobs]
        except Exception:  # Damage surfaces from zipfile, numpy or json, as many types.
            raise StateError(f"the state in {address} is damaged, and was left as it is") from None
        if mismatch := self._nothing.mismatch(tallies[0]):
            raise StateError(f"the state in {address} {mismatch}; end the URL with another #name")
        return tallies

    def _decode_lessons(self, contents: list[bytes]) -> list[Lesson]:
        try:
            lessons, classes = list(map(Lesson.decode, contents)), self._nothing.classes
            for lesson in lessons:
                read_answers(lesson.answers, classes)
                classes.index(lesson.label)
        except (TypeError, ValueError):
            raise StateError(f"the true labels in {self._link.address} are damaged") from None
        return lessons

    def _install(self, push: _Push, pull: _Pull) -> None:
        """Keep what the stream has learnt while the exchange was under way."""
        self._collect()
        self._resets -= push.resets
        stream, total = self._stream, pull.total.plus(self._own.minus(push.own))
        for name in self._resets:
            total = total.without(name)
        stream.replace_tally(total)
        self._installed, self._revision = stream.tally(), pull.revision
        n_unpushed = self._n_taught - push.n_taught
        self._has_news = self._own is not push.own or n_unpushed > 0 or bool(self._resets)
        if pull.lessons is not None:
            classes, self._lessons_revision = stream.memory.classes, pull.lessons_revision
            unpushed = list(self._lessons)[-n_unpushed:] if n_unpushed else []
            stream.forget_lessons()
            for answers, label, is_random in [*pull.lessons, *unpushed]:
                stream.enrol(answers)
                stream.teach(read_answers(answers, classes), classes.index(label), is_random)


def _added(total: Tally, stored: Tally, push: _Push, run: str) -> tuple[Tally, dict[str, Any]]:
    total = total.plus(push.own.minus(stored))
    for name in push.resets:
        total = total.without(name)
    return total, {"total": encode_tally(total), run: encode_tally(push.own)}
