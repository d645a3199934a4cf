import pickle

import numpy as np
import pytest

from aggregator import (
    Aggregator,
    ConfigError,
    InputError,
    OnlineEnsemble,
    StateError,
    TooFewAnswersError,
    read_recording,
)
from tests import questions
from tests.questions import QUESTIONS, TAGS, answers_to, items, providers, tags_of

TWO = [{"name": "tone", "classes": ["bad", "good"]}, {"name": "spam", "classes": ["no", "yes"]}]


def saying(reply, name="a", **fields):
    return {"name": name, "function": lambda item: reply, **fields}


async def classified(aggregator, count, start=0):
    return [result async for result in aggregator.classify_many(items(count, start))]


async def tagged(reply, **fields):
    async with Aggregator(TAGS, [saying(reply, **fields)], multi_label=True) as aggregator:
        return await aggregator.classify("x")


async def test_independent_scores_stay_as_they_are():
    result = await tagged({"hate": 0.95, "spam": 0.01, "violence": 0.93}, answer="scores")
    assert result.labels == ["hate", "violence"]
    assert result.probabilities == pytest.approx({"hate": 0.95, "spam": 0.01, "violence": 0.93})
    assert (result.label, result.error, result.confidence) == (None, None, pytest.approx(0.93))
    assert result.questions["spam"].label == "no"


@pytest.mark.parametrize(
    ("reply", "fields", "labels"),
    [
        ([0.9, 0.1, 0.2], {}, ["hate"]),
        (np.array([-3, 2, 0.1]), {"answer": "logits"}, ["spam", "violence"]),
        ({"hate": 2, "spam": 6}, {"answer": "score", "cuts": [4]}, ["spam"]),
        ({"SPAM": 80}, {"scale": 100}, ["spam"]),
        (["violence", "hate"], {"answer": "label"}, ["hate", "violence"]),
        ([], {}, []),
        ({"hate": True, "spam": False, "violence": "yes"}, {}, ["hate", "violence"]),
        ({"slur": 0.2, "threat": 0.9}, {"label_map": {"slur": "hate", "threat": "hate"}}, ["hate"]),
        ({"hate": 0.9, "spam": 0, "violence": 0, "weapons": 1}, {}, ["hate"]),
        ({"dog": 1, "spam": 0.7}, {"labels": TAGS}, ["spam"]),
    ],
)
async def test_forms_of_a_multi_label_answer(reply, fields, labels):
    result = await tagged(reply, **fields)
    assert (result.labels, result.failures) == (labels, {})


@pytest.mark.parametrize("reply", [{"error": "quota"}, {"scores": {"hate": 0.9}}, "hate, spam"])
async def test_a_reply_of_another_shape_is_not_taken_for_a_clean_item(reply):
    with pytest.raises(TooFewAnswersError, match="bad_reply"):
        await tagged(reply, labels=TAGS)


async def test_an_unknown_label_is_not_taken_for_the_absence_of_a_class():
    result = await tagged({"hate_speech": 0.9, "spam": 0.9, "violence": 7})
    assert result.labels == ["spam"]
    assert result.needs_review
    assert result.questions["hate"].failures["a"].kind == "unmapped_label"
    assert result.questions["violence"].failures["a"].kind == "bad_reply"


async def test_one_call_answers_each_question_from_its_own_place():
    reply = {"mood": {"top": "POS"}, "junk": 0.8}
    readings = {
        "tone": {"path": "mood.top", "answer": "label", "label_map": {"POS": "good"}},
        "spam": "junk",
    }
    panel = [saying(reply, questions=readings), saying([0.6, 0.4], "b", questions=["tone"])]
    async with Aggregator(questions=TWO, providers=panel) as aggregator:
        result = await aggregator.classify("x")
    assert result.spent.calls == 2
    assert result.questions["tone"].probabilities == pytest.approx({"bad": 0.3, "good": 0.7})
    assert result.questions["spam"].answers == {"a": pytest.approx({"no": 0.2, "yes": 0.8})}
    assert result.questions["spam"].weights == {"a": 1}
    assert result.probabilities["spam.yes"] == pytest.approx(0.8)
    assert pickle.loads(pickle.dumps(result)) == result


async def test_a_bad_answer_costs_only_its_question_and_is_not_cached(tmp_path):
    panel = [saying({"tone": [0.1, 0.9], "spam": "perhaps"})]
    async with Aggregator(questions=TWO, providers=panel, cache=tmp_path / "c.db") as aggregator:
        result, again = await aggregator.classify("x"), await aggregator.classify("x")
    assert [each.label for each in result.questions.values()] == ["good", None]
    assert result.error.startswith("question 'spam': 0 of 1")
    assert result.questions["tone"].failures == {}
    assert result.failures["a"].message.startswith("question 'spam'")
    assert again.cached == []
    async with Aggregator(questions=TWO, providers=[saying({})]) as aggregator:
        with pytest.raises(TooFewAnswersError, match="no answer to it"):
            await aggregator.classify("x")


async def test_a_single_question_shows_nothing_new():
    async with Aggregator(["no", "yes"], [saying([0.2, 0.8])]) as aggregator:
        shown = repr(await aggregator.classify("x"))
    assert not [name for name in ("score", "labels", "questions") if name in shown]


async def test_grades_from_judges_who_disagree():
    judges = [saying(grade, grade, answer="label") for grade in "145"]
    async with Aggregator(list("12345"), judges, ordinal=True) as aggregator:
        result = await aggregator.classify("x")
    assert (result.label, result.score) == ("4", pytest.approx(10 / 3))


@pytest.mark.parametrize(
    ("settings", "message"),
    [
        ({"questions": TWO, "classes": ["a", "b"]}, "each has its own `classes`"),
        ({"questions": TWO, "multi_label": True}, "not both"),
        ({"questions": [TWO[0], TWO[0]]}, "'tone' 2 times"),
        ({"questions": [TWO[0] | {"ordnal": True}]}, "question 'tone'.*did you mean 'ordinal'"),
        ({"questions": TWO[0]}, r"\[\[questions\]\]"),
        ({"questions": TWO, "providers": [saying(0, questions=["ton"])]}, "did you mean 'tone'"),
        ({"questions": TWO, "providers": [saying(0, questions=["tone"])]}, "'spam': 0 providers"),
        ({"questions": TWO, "providers": [saying(0, labels=["bad", "good"])]}, "only one question"),
        ({"classes": TAGS, "providers": [saying(0, questions=["a"])]}, "goes with"),
        ({"classes": TAGS, "multi_label": True, "class_shares": {"hat": 0.1}}, "'hate'"),
        ({"classes": TAGS, "multi_label": True, "ordinal": True}, "no order"),
        ({"classes": ["1", "10", "2"], "ordinal": True}, "order of their numbers"),
        ({}, "classes needs at least two"),
    ],
)
def test_mistakes_in_the_settings(settings, message):
    with pytest.raises(ConfigError, match=message):
        Aggregator(**settings)


@pytest.mark.slow
async def test_labels_teach_measure_and_outlast_a_restart(tmp_path):
    settings = {
        "questions": QUESTIONS,
        "providers": providers("both"),
        "state": tmp_path / "state.npz",
        "record": tmp_path / "answers.db",
    }
    async with Aggregator(**settings) as aggregator:
        results = await classified(aggregator, 400)
        for n, result in enumerate(results[:100]):
            aggregator.teach(result, answers_to(n), chosen_at_random=True)
        aggregator.teach(
            results[100].questions["tone"], answers_to(100)["tone"], chosen_at_random=True
        )
        with pytest.raises(InputError, match="question 'stars'"):
            aggregator.teach(results[101], {"tone": "c0", "stars": "9"}, chosen_at_random=True)
        assert len(aggregator.suggest_labels(results[101:], 7)) == 7
        weights = aggregator.weights
    async with Aggregator(**settings) as aggregator:
        assert aggregator.weights == pytest.approx(weights)
        audit, card = aggregator.audit(), aggregator.scorecard()
        later = await classified(aggregator, 400, start=400)
    assert {name: own.labels for name, own in audit.questions.items()} == {
        "tone": 101,
        "stars": 100,
    }
    right = [x.questions["tone"].label == answers_to(400 + n)["tone"] for n, x in enumerate(later)]
    assert (
        audit.questions["tone"].accuracy.low
        < np.mean(right)
        < audit.questions["tone"].accuracy.high
    )
    assert audit.questions["stars"].mean_absolute_error.value < 0.5
    assert next(iter(card.questions["tone"].providers)) == "both0"
    assert "stars" in str(audit)
    assert "stars" in str(card)
    stars = read_recording(settings["record"], "stars")
    assert stars.ordinal
    assert (stars.votes + 1 == questions.GRADES[:800, :3]).all()
    assert (stars.truth[:100] + 1 == questions.STARS[:100]).all()
    with pytest.raises(StateError, match="several questions, so name one"):
        read_recording(settings["record"])
    with pytest.raises(StateError, match="several questions"):
        OnlineEnsemble.load(settings["state"])


@pytest.mark.slow
async def test_a_stream_matches_the_classes_of_each_item():
    """The labels of one class come in another order, and are wrong for other items."""
    holds = np.random.default_rng(0).random((200, 3)) < 0.5
    said = holds ^ (np.arange(200)[:, None] % 10 == [0, 0, 1])

    async def answer(item):
        return np.where(said[int(item.split()[1])], 0.9, 0.1)

    async with Aggregator(TAGS, [{"name": "a", "function": answer}], multi_label=True) as agg:
        results = await classified(agg, 200)
        for k, tag in enumerate(TAGS):
            assert agg.audit().accuracy is None
            assert list(agg.audit().recall) == TAGS[:k]
            for n in range(100) if k else reversed(range(100)):
                agg.teach(results[n], {tag: bool(holds[n, k])}, chosen_at_random=True)
        assert agg.audit().accuracy.value == pytest.approx(0.8)


async def test_a_state_keeps_questions_that_are_renamed_dropped_or_saved_by_two(tmp_path):
    settings = {"providers": providers("tags"), "multi_label": True, "state": tmp_path / "s.npz"}
    async with Aggregator(TAGS, **settings) as one, Aggregator(TAGS, **settings) as other:
        one.teach((await classified(one, 60))[0], tags_of(0))
        await classified(other, 40, start=60)
    renamed = {"renamed_classes": {"hate": "abuse"}}
    async with Aggregator(["abuse", "spam"], **settings, **renamed) as aggregator:
        await classified(aggregator, 10, start=100)
    cards = Aggregator(["abuse", *TAGS[1:]], **settings, **renamed).scorecard().questions
    assert [(card.items, card.labels) for card in cards.values()] == [(110, 1), (110, 1), (100, 1)]
    with pytest.raises(StateError, match="learnt for the questions"):
        Aggregator(["cat", "dog"], state=settings["state"])


async def test_the_cache_serves_every_question(tmp_path):
    settings = {"questions": QUESTIONS, "providers": providers("both"), "cache": tmp_path / "c.db"}
    async with Aggregator(**settings) as aggregator:
        first, second = await aggregator.classify("item 1"), await aggregator.classify("item 1")
    assert second.spent.calls == 0
    assert second.answers == first.answers


@pytest.mark.slow
async def test_frugal_mode_stops_only_when_every_question_is_safe():
    settings = {"classes": TAGS, "providers": providers("tags", 4), "multi_label": True}
    async with Aggregator(**settings) as full, Aggregator(**settings, frugal=True) as frugal:
        theirs, ours = [(await classified(each, 1500))[500:] for each in (full, frugal)]
    assert sum(result.spent.calls for result in ours) < 0.7 * 4 * len(ours)
    for tag in TAGS:
        pairs = zip(ours, theirs, strict=True)
        assert np.mean([(tag in a.labels) != (tag in b.labels) for a, b in pairs]) < 0.04


@pytest.mark.parametrize("limit", [{"enough_answers": 1}, {"max_providers": 2}])
async def test_a_limit_on_calls_leaves_no_question_unasked(limit):
    panel = [saying([0.2, 0.8], name, questions=["tone"]) for name in "abc"]
    panel.append(saying(0.9, "d", questions=["spam"]))
    async with Aggregator(questions=TWO, providers=panel, **limit) as aggregator:
        assert {result.error for result in await classified(aggregator, 30)} == {None}
