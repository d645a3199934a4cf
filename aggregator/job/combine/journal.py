"""Keep a journal in step with a table. The table has the last word on answers, but not reviews."""

import json
from collections.abc import Iterator, Sequence
from contextlib import closing, contextmanager
from pathlib import Path

import numpy as np

from aggregator._errors import StateError
from aggregator.config.task import UNNAMED, YES, Task
from aggregator.ensemble.answers import Floats, Ints
from aggregator.ensemble.sparse import SparseAnswers
from aggregator.job.description import JobDescription
from aggregator.job.journal import COMBINED, Journal, is_of_combine
from aggregator.storage.answer_store import AnswerStore
from aggregator.storage.atomic import LEFT_ALONE

_DIGEST, _ANSWERS_AT_ONCE = "digest of the answers", 20_000


def read_last_run(path: Path, *, is_multi_label: bool) -> tuple[JobDescription | None, list[str]]:
    """Return the last run's description and its reviewed classes. Refuse `classify`'s journal."""
    if not path.exists() or not path.stat().st_size:
        return None, []
    with AnswerStore.reading(path) as store:
        if not is_of_combine(path):
            if store.items.first_ticket() is None and not store.providers.every_name():
                return None, []
            raise StateError(
                f"{path} holds answers that providers were asked for, so `combine` can't use it. "
                "It was left as it is; name another --output or --journal"
            )
        if store.task.is_multi_label != is_multi_label:
            how = "with" if store.task.is_multi_label else "without"
            raise StateError(f"{path} was made {how} --multi-label; name another --journal")
        given = store.labels.reviewed_classes()
    reviewed = [question or name for question, name in given if not question or name == YES]
    return JobDescription.read(path), reviewed


@contextmanager
def open_for(task: Task, path: Path) -> Iterator[Journal]:
    """The caller holds the lock, and has seen to it that no reviewed class is dropped."""
    if task.is_single and is_of_combine(path):
        _drop_other_classes(path, task.by_name[UNNAMED].classes)
    with closing(AnswerStore(path, task)) as store:
        store.properties.set(COMBINED, 1)
        yield Journal(store, None)


def _drop_other_classes(path: Path, classes: Sequence[str]) -> None:
    """A slip in the table makes a class, which must go once the slip is corrected."""
    with closing(AnswerStore.for_review(path)) as store:
        own = store.questions[UNNAMED].classes.own
        dropped = [position for position, each in own.items() if each.name not in classes]
        if len(dropped) == len(own):
            raise StateError(f"{path} has none of these classes. {LEFT_ALONE}")
        store.drop_classes(dropped)


def replace_answers(
    journal: Journal, providers: Sequence[str], answers: Sequence[SparseAnswers]
) -> None:
    """`answers` has an entry for each question. The old answers go only once the new are in."""
    store, names = journal.store, json.dumps(list(providers))
    digest = journal.key.hash(f"{names}{list(store.task.outputs)}".encode() + journal.ids.tobytes())
    for part in (x for each in answers for x in (each.items, each.providers, each.given)):
        digest = journal.key.hash(digest + part.tobytes())
    if store.properties.get(_DIGEST) == digest:
        return
    store.properties.set(_DIGEST, b"")
    last = store.outcomes.last()
    with store.atomically():
        for name in providers:
            store.describe(name, np.ones(store.task.width, bool), None, None)
    step = max(1, _ANSWERS_AT_ONCE * len(journal.ids) // max(len(x.items) for x in answers))
    for start in range(0, len(journal.ids), step):
        items, columns, vectors = _vectors(answers, start, start + step)
        store.add_answers(journal.ids[items], columns, providers, vectors)
    with store.atomically():
        store.outcomes.delete_up_to(last)
        store.providers.keep_only(providers)
        store.properties.set(_DIGEST, digest)


def _vectors(answers: Sequence[SparseAnswers], start: int, stop: int) -> tuple[Ints, Ints, Floats]:
    """Return each of these items with each provider that answered, and all of its answers."""
    m, k = answers[0].n_providers, answers[0].n_classes
    runs = [slice(*each.items.searchsorted([start, stop])) for each in answers]
    pairs = [x.items[run] * m + x.providers[run] for x, run in zip(answers, runs, strict=True)]
    every = np.sort(np.concatenate(pairs))
    every = every[np.diff(every, prepend=-1) > 0]  # `np.unique` takes many times as long.
    vectors = np.zeros((len(every), len(answers), k))
    for n, (each, run, own) in enumerate(zip(answers, runs, pairs, strict=True)):
        given = each.given[run]
        shares = given if each.has_probabilities else given[:, None] == np.arange(k)
        vectors[every.searchsorted(own), n] = shares
    return every // m, every % m, vectors.reshape(len(every), len(answers) * k)
