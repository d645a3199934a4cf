"""Whoever has learnt a label can find out that it is gone."""

import time
from contextlib import closing

import numpy as np
import pytest

from aggregator import read_recording
from aggregator._tickets import item_key
from aggregator.config.task import UNNAMED
from aggregator.ensemble.labels import TrueLabel
from aggregator.storage.reviews import Reviewer
from tests.storage.making import CLASSES, Recorder, review, said


@pytest.fixture
def store(tmp_path):
    """Its items have the ids 1 to 3, and the first has a label."""
    with closing(Recorder(tmp_path / "answers.db", CLASSES)) as store:
        store.tickets = [store.append(i, {"p": said(1, 0, 0)}) for i in range(3)]
        store.set_truth(store.tickets[0], "b")
        store.flush()
        yield store


def changes(store, after=0):
    found = store.questions[UNNAMED].label_changes(after)
    return list(found), found.taken_back, found.skipped


def test_only_a_skip_of_a_random_item_is_a_change(store):
    review(store, [2], None)
    review(store, [3], None, is_drawn=False)
    (label,), taken_back, skipped = changes(store)
    assert (label.ticket, label.label, label.providers) == (store.tickets[0], "b", ("p",))
    assert not taken_back
    assert list(skipped) == [item_key(store.tickets[1])]
    assert changes(store, time.time()) == ([], {}, {})


def test_a_label_that_is_taken_back_counts_nowhere(store):
    before = time.time()
    store.labels.take_back(UNNAMED, [1, 2])
    labels, taken_back, _ = changes(store)
    assert not labels
    assert list(taken_back) == [item_key(store.tickets[0])]
    assert before <= taken_back[item_key(store.tickets[0])] <= time.time()
    assert not store.labels.reviews()
    assert not store.questions[UNNAMED].true_labels(np.array([1])).is_skipped.any()
    recording = read_recording(store.path)
    assert (recording.truth, recording.chosen_at_random, recording.skipped) == (None, None, None)


def test_offering_the_item_again_hides_no_withdrawal(store):
    store.labels.take_back(UNNAMED, [1])
    store.labels.offer({1: 1}, 1)
    assert store.labels.reviews()[1].is_drawn
    assert list(changes(store)[1]) == [item_key(store.tickets[0])]


def test_a_skip_withdraws_the_reviewers_own_label_and_no_other(store):
    review(store, [2], "a")
    review(store, [1, 2], None)
    (label,), taken_back, skipped = changes(store)
    assert label.ticket == store.tickets[0]
    assert list(taken_back) == list(skipped) == [item_key(store.tickets[1])]


def test_a_disagreement_withdraws_the_label_until_it_is_settled(store):
    review(store, [2], "a")
    store.reviews.give(Reviewer("second"), {2: {UNNAMED: "b"}})
    labels, taken_back, skipped = changes(store)
    assert [label.ticket for label in labels] == store.tickets[:1]
    assert list(taken_back) == list(skipped) == [item_key(store.tickets[1])]
    store.reviews.give(Reviewer("third"), {2: {UNNAMED: "c"}}, overrules=True)
    labels, taken_back, skipped = changes(store)
    assert [label.label for label in labels] == ["b", "c"]
    assert not taken_back
    assert not skipped


def test_an_undo_restores_a_taught_label_and_never_removes_a_later_one(store):
    reviewer = Reviewer(tab="tab")
    store.reviews.give(reviewer, {1: {UNNAMED: "a"}}, overrules=True)
    store.reviews.undo(reviewer)
    assert [label.label for label in changes(store)[0]] == ["b"]
    store.reviews.redo(reviewer)
    assert [label.label for label in changes(store)[0]] == ["a"]
    store.set_truth(store.tickets[0], "c")
    store.flush()
    store.reviews.undo(reviewer)
    assert [label.label for label in changes(store)[0]] == ["c"]


def test_only_a_later_label_follows_a_withdrawal(store):
    before = time.time()
    store.labels.take_back(UNNAMED, [1])
    store.add_label(TrueLabel.of(store.tickets[0], before, "b", True, {}))
    store.flush()
    assert not changes(store)[0]
    review(store, [1], "c")
    (label,), taken_back, _ = changes(store)
    assert label.label == "c"
    assert not taken_back
