"""Whatever several reviewers do, in whatever order, each can take back exactly their own part."""

import random
from contextlib import closing

import numpy as np
import pytest

from aggregator.config.task import UNNAMED
from aggregator.storage.reviews import Reviewer
from tests.storage.making import CLASSES, Recorder, said

TEAM = [Reviewer("first", "1"), Reviewer("second", "2"), Reviewer("", "3"), Reviewer("", "4")]


@pytest.fixture
def new_store(tmp_path):
    """Its items have the ids 1 to 3, and the first has a taught label."""

    def new_store(name):
        store = Recorder(tmp_path / name, CLASSES)
        tickets = [store.append(i, {"p": said(1, 0, 0)}) for i in range(3)]
        store.set_truth(tickets[0], "b")
        store.flush()
        return closing(store)

    return new_store


def state(store):
    labels = store.questions[UNNAMED].true_labels(np.arange(1, 4))
    return [x.tolist() for x in (labels.classes, labels.is_skipped, labels.is_disputed)]


def play(store, actions):
    for reviewer, item, label, overrules in actions:
        store.reviews.give(reviewer, {item: {UNNAMED: label}}, overrules=overrules)


@pytest.mark.parametrize("seed", range(12))
def test_undoing_everything_is_as_if_the_reviewer_had_never_come(new_store, seed):
    rng = random.Random(seed)
    actions = [
        (rng.choice(TEAM), rng.randint(1, 3), rng.choice([*CLASSES, None]), rng.random() < 0.2)
        for _ in range(14)
    ]
    leaver = actions[-1][0]
    with new_store("all.db") as store, new_store("others.db") as others:
        play(store, actions)
        play(others, [action for action in actions if action[0] != leaver])
        before = state(store)
        while store.reviews.undo(leaver):
            pass
        assert state(store) == state(others)
        while store.reviews.redo(leaver):
            pass
        assert state(store) == before
