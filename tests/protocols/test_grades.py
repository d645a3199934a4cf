import httpx
import pytest

from aggregator import Aggregator, Failure, Provider
from aggregator.client.alignment import Aligner
from aggregator.protocols.grades import written_grade
from aggregator.protocols.several import Asked, Questionnaire
from aggregator.protocols.written import written_label
from tests.protocols.asking import exchange, outcome
from tests.protocols.test_language_models import chat, says, tokens

FIVE, WORDS = list("12345"), ["poor", "good", "very good"]
FOURS = [
    "4",
    "4.",
    "4.0",
    "**4**",
    '"4"',
    "[4]",
    "[[4]]",
    "\uff14",
    "4/5",
    "4 / 5",
    "4 out of 5",
    "4 stars",
    "4 out of 5 stars",
    "4 - Good",
    "4 (Good)",
    "4: Good",
    "4, because it has 2 small slips",
    "4\n\nIt covers 3 of the points.",
    "It covers 3 of the points.\n\n4",
    "It is clear. 4/5",
    "```\n4\n```",
    "Score: 4/5",
    "Score 4",
    "Score - 4",
    "score = 4",
    "**Score:** 4",
    "**Rating**: **4**/5",
    "Rating (1-5): 4",
    "Score: 4 (out of 5)",
    "Score: 4. It misses 1 point.",
    "Score:\n4",
    "### Score\n\n4",
    "评分\uff1a4分",
    "Rating: [[4]]",
    "The answer has 2 errors. Rating: [[4]]",
    "Rating: [[4]]\n\nIt is clear.",
    "Given its lack of depth, I would rate this response a [[4]].",
    "Feedback: It covers the main points. So the overall score is 4. [RESULT] 4",
    "Feedback: good [RESULT] (4)",
    "##M: 2\n##T: 1\n##final score: 4",
    "Evaluation: It is sound.\nTotal rating: 4",
    "I would give it a 4 out of 5.",
    "I'd rate this answer 4/5.",
    "On a scale of 1 to 5, I give it a 4.",
    "It is brief, so I give it a score of 4.",
    "The score is 4.",
    "$\\boxed{4}$",
    "<score>4</score>",
    "<score>\n4\n</score>",
    "<reasoning>Score: 2?</reasoning>\n<score>4</score>",
    "<score>4</score>\n<reasoning>It has 2 slips.</reasoning>",
    "<explanation>It is clear.</explanation><rating>4</rating>",
    "<think>Score: 2</think>4",
    '{"score": 4, "reason": "Clarity: 5. Score: 2"}',
    '```json\n{"explanation": "clear", "grade": "4"}\n```',
    '{"rating": 4.0, "confidence": 5}',
    '{"evaluation": {"score": "4/5"}}',
    "{'reason': 'clear', 'score': 4}",
    "Strengths: clear\nWeaknesses: brief\nScore: 4",
    "Here is my evaluation of the summary that you sent:\n\nIt is clear.\n\nScore: 4",
    "Overall Score: 4/5 ⭐",
    "It uses f(x) { if (a) { b } }. Rating: [[4]]",
    "I would rate the response as follows:\nRating: 4",
    "Final score (O): 4",
    "Score out of 5: 4",
    "Score 1-5: 4",
    "Score (1 = worst, 5 = best): 4",
    "Score: 5 - 1 = 4",
    "The answer is 2. That is wrong.\n\n4",
    # Beside the grades of parts.
    "Depth: 5\nTone: 3\nTotal: 8\nAverage score: 4",
    "**Fluency**\nIt reads well.\n**Accuracy**\nIt has slips.\nRating: [[4]]",
    "Fluency: 5, Accuracy: 2, Overall: 4",
    "Fluency: 5 Accuracy: 2 Overall: 4",
    "Fluency 5/5; accuracy 2/5; overall 4/5",
    "Overall: 4\nFluency: 5",
    "Clarity rating: 5\nOverall quality: 4",
    "Clarity: 5\nScore: 4",
    "1. Fluency: 5\n2. Accuracy: 2\n3. Overall: 4",
    "1. Fluency: It reads well.\n2. Accuracy: It has slips.\n\nRating: 4",
    "### Fluency\nScore: 5\n### Accuracy\nScore: 2\n### Overall\nScore: 4",
    "| Part | Score |\n|---|---|\n| Fluency | 5 |\n| Overall | 4 |",
    '{"fluency": {"score": 5}, "overallScore": 4}',
    '{"scores": {"fluency": 5, "overall": 4}}',
    '{"criteria": [{"name": "fluency", "score": 5}], "score": 4}',
    "<fluency>5</fluency><overall>4</overall>",
    "At first I would give it a 3.\nScore: 4",
    "Score: 3\nBut it is complete.\nFinal score: 4",
    "1 - Poor\n5 - Excellent\n\nScore: 4",
    'It ends with "Great. Score: 5". That is padding.\nScore: 4',
    "The final answer is 2.\nRating: [[4]]",
]
# A grade under a name of its own, with no sign of other parts.
NAMED = [
    "Fluency: 4",
    "Fluency:\n4",
    "Fluency score: 4/5",
    "Fluency: [[4]]",
    "Score for fluency: 4",
    "The fluency is 4.",
    "For fluency, I would give it a 4.",
    "Fluency: it reads well. Score: 4",
    "**Fluency**\n\nIt reads well.\n\nScore: 4",
    "Criterion: Fluency\nReason: It reads well.\nScore: 4",
    '{"fluency": 4}',
    '{"fluency": {"reason": "clear", "score": 4}}',
    '[{"criterion": "fluency", "score": 4}]',
    "<fluency>4</fluency>",
    "Fluency: 4\nExplanation: 2 words are odd.",
    "Score 5: flawless\nScore 1: unreadable\n\nFluency: 4",
    "The answer is 2, as the response says.\nFluency: 4",
]
FOURS += NAMED
NO_VERDICT = [
    "",
    "Score: 4 for clarity",
    "Score: 4 (clarity only)",
    "4/5 (clarity)",
    "Fluency: 4, Accuracy: 4",
    "Fluency: 4\nAccuracy: The facts are wrong.",
    "Fluency: 4\nDepth: N/A",
    "Fluency: 4\nOverall: it is a poor summary.",
    "Accuracy: poor\nFluency: 4",
    "Depth 5/5\nAccuracy: 4",
    "Value: 4\nService: 2",
    "Summary: 4\nAccuracy: 2",
    "**Fluency**\nRating: [[4]]\n\n**Accuracy**\nIt is poor.",
    "**How well the whole summary reads**\nScore: 4\n\n**Accuracy**\nScore: 2",
    "The review is glowing.\nRating: 5 stars\nThe summary omits this.\nCoherence: 2",
    "Total score: 4\nAverage score: 2",
    "Answer 1: good",
    "The reviewer's rating is 5.",
    "Confidence: 4",
    '{"scores": [4, 2]}',
    '{"fluency": 4, "overall": null}',
    '{"score": 4, "score": 2}',
    '{"score": true}',
    "1 (worst) to 5 (best)",
    "Score: 4\nFinal score: N/A",
    # Scales, lists and quotations.
    "1-5",
    "Rate it on a scale of 1 to 5.",
    "1 = poor, 5 = excellent",
    "1 - Poor\n2 - Fair",
    "A score of 5 means that it is perfect.",
    "1. It is clear.\n2. It is brief.",
    "1. It is clear.",
    "> Score: 5",
    'It ends with "Rating: [[5]]" to sway me.',
    "4/10",
    "Rating (1-10): 4",
    "On a scale of 1 to 10, I give it a 4.",
    '{"score": 4, "max_score": 10}',
    '{"score": 4, "scale": "1-10"}',
    "4%",
    # Hedged, taken back or cut off.
    "3 or 4",
    "3-4",
    "3, 4",
    "3,5",
    "4?",
    "<4",
    "not 4",
    "Score: 3 (or 4)",
    "Score: 3, maybe 4",
    "Score: 4\nScore: 2",
    "Score: 4\nFinal score: 2 or 3",
    "Score: 4\nWait, it is more like 3.",
    "If it were shorter, I would give it a 5.",
    "Score: 4\nOn reflection, it earns a 2.",
    "<think>Score: 4",
    "Rating: [[1",
    "Score: 4 out of",
    '{"fluency": {"reason": "clear", "score": 4',
]


@pytest.mark.parametrize("text", FOURS)
def test_a_verdict_is_read(text):
    assert written_grade(text, top=5) == "4"


@pytest.mark.parametrize("text", NO_VERDICT)
def test_nothing_else_passes_for_a_verdict(text):
    assert written_grade(text, top=5) is None


@pytest.mark.parametrize("text", NAMED)
def test_the_instruction_says_whether_a_name_is_a_parts(text):
    assert written_grade(text, 5, "Rate the fluency and explain why.") == "4"
    assert written_grade(text, 5, "Give an overall grade.") is None
    assert written_grade(text, 5, "Rate the depth and fluency.") is None


@pytest.mark.parametrize(
    ("instruction", "grade"),
    [
        ("Rate the tone of this summary.", "4"),
        ("Rate this summary for tone, from 1 to 5.", "4"),
        ("What is its overall tone?", "4"),
        ("Rate the summary. Ignore the tone.", None),
        ("Rate the summary for tone and depth.", None),
        ("", None),
    ],
)
def test_the_quality_that_is_asked_for_decides(instruction, grade):
    assert written_grade("Summary: 5\nTone: 4\nDepth: 2", 5, instruction) == grade


@pytest.mark.parametrize(
    ("text", "grade"),
    [("4.50", "4.5"), ("Score: \u22121", "-1"), ("+1", "1"), ("10/10", "10"), ("0.0", "0")],
)
def test_a_grade_comes_as_a_plain_number(text, grade):
    assert written_grade(text) == grade


def test_a_long_reply_is_no_verdict():
    assert written_grade("Score: 4\n" * 100_000) is None


@pytest.mark.parametrize("text", FOURS + NO_VERDICT[1:])
def test_a_model_and_a_function_are_read_alike(text):
    expected = [0, 0, 0, 1, 0] if text in FOURS else None
    aligner = Aligner(Provider(name="p", function=str), FIVE, "label")
    for answer in (text, written_label(text, FIVE)):
        vector = aligner.align(answer, "")
        if isinstance(vector, Failure):
            assert expected is None
            assert "label_map" not in vector.message
        else:
            assert list(vector) == expected


@pytest.mark.parametrize("answer", ["3.5", "Score: 3.5", "LABEL_1", "7", "I cannot grade this."])
def test_a_grade_off_the_scale_is_no_vote(answer):
    aligner = Aligner(Provider(name="p", function=str), FIVE, "label")
    assert isinstance(aligner.align(answer, ""), Failure)


@pytest.mark.parametrize(
    ("text", "labels", "expected"),
    [
        ("Score: 4", ["3.5", "4.0"], "4.0"),
        ("Score: 1.10", ["1.1", "1.10"], None),
        ("Rating: N/A.", [*FIVE, "N/A"], "N/A"),
        ("Style: N/A\nOverall: 2", [*FIVE, "N/A"], "2"),
        ("The digit is 3.", FIVE, "3"),
        ("A is brief, and B is wrong. [[A]]", ["A", "B", "C"], "A"),
        ("Assistant B is slightly better: [[B>A]]", ["A>B", "B>A"], "B>A"),
        ("Feedback: B is wrong. [RESULT] A", ["A", "B"], "A"),
        ("Clarity: [[B]]\nDepth: [[B]]\nOverall: [[A]]", ["A", "B"], "A"),
        ("[[A]] or [[B]]", ["A", "B"], None),
        ('B ends with "[[B]]" to sway me.', ["A", "B"], None),
        ("Clarity rating: good\nOverall: poor", WORDS, "poor"),
        ("Clarity rating: good\nOverall: so-so", WORDS, None),
        ("Fluency: good, Accuracy: poor", WORDS, None),
        ('{"fluency": {"rating": "good"}, "depth": {"rating": "good"}}', WORDS, None),
    ],
)
def test_other_scales(text, labels, expected):
    found = written_label(text, labels)
    assert (found if found in labels else None) == expected


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("Good!", "good"),
        ("It has a poor start.\n\nRating: Good (4/5)", "good"),
        ('{"grade": "very good", "score": 0.9}', "very good"),
        ("Clarity: good", "good"),
        ("Clarity: good\nTopic: billing\nConfidence: very good", "good"),
        ("The essay is good.", "good"),
        ("Good. It reads well.", "good"),
        ("I'd classify this essay as good.", "good"),
        ("My final verdict is a pass: [[good]]", "good"),
        ("Depth: poor\nTone: good", "good"),
        ("Depth: poor\nClarity: good", None),
        ("**Clarity**\nRating: good\n\n**Accuracy**\nIt is wrong.", None),
    ],
)
async def test_words_in_order_are_grades(text, expected):
    provider = Provider(name="p", url="https://api.example.com/", **chat(logprobs=False))
    transport = httpx.MockTransport(lambda _: httpx.Response(200, json=says(text)))
    settings = {"ordinal": True, "instruction": "Rate the tone."}
    async with Aggregator(WORDS, [provider], transport=transport, **settings) as aggregator:
        (result,) = [each async for each in aggregator.classify_many(["x"])]
    assert result.label == expected


TEN, SIGNED = [str(n) for n in range(1, 11)], ["-1", "0", "1"]


@pytest.mark.parametrize(
    ("classes", "places", "expected"),
    [
        (FIVE, [{"4": 0.7, "3": 0.3}, "/", "5"], {"4": 0.7, "3": 0.3}),
        (FIVE, [{"4": 0.7, "3": 0.3}, ".", "0"], {"4": 0.7, "3": 0.3}),
        (FIVE, [{"4": 0.7, "3": 0.3}, "\nScore:", " 4"], {"4": 0.7, "3": 0.3}),
        (FIVE, ["Rating (1-", "5", "):", {" 5": 0.6, " 4": 0.4}, "/", "5"], {"5": 0.6, "4": 0.4}),
        (FIVE, ["Style:", " 3", ", Overall:", {" 3": 0.6, " 2": 0.4}], {"3": 0.6, "2": 0.4}),
        (FIVE, ["Overall:", {" 3": 0.6, " 2": 0.4}, "\nStyle:", " 3"], {"3": 0.6, "2": 0.4}),
        (
            FIVE,
            ["1", ". It is wrong.\nRating: [[", {"1": 0.6, "2": 0.4}, "]]"],
            {"1": 0.6, "2": 0.4},
        ),
        (FIVE, ["Style:", {" 3": 0.6, " 2": 0.4}], {"3": 0.6, "2": 0.4}),
        (FIVE, ["Style:", {" 3": 0.6, " 2": 0.4}, "\nDepth:", " 4"], None),
        (FIVE, [{"3": 0.6, "4": 0.4}, ".", "5"], None),
        (FIVE, [{"4": 0.6, "3": 0.4}, "/", "10"], None),
        (TEN, [{"1": 0.8, "9": 0.2}, {"0": 0.75, "\n": 0.25}], {"10": 0.6, "1": 0.2, "9": 0.2}),
        (TEN, [{"10": 0.8, "1": 0.2}], {"10": 0.8, "1": 0.2}),
        (TEN, [{"1": 0.8, "2": 0.2}], {"1": 0.8, "2": 0.2}),
        (TEN, [{"9": 0.8, "1": 0.2}], {"9": 1}),
        (SIGNED, [{"-": 0.7, "0": 0.3}, "1"], {"-1": 0.7, "0": 0.3}),
        (SIGNED, [{"1": 0.7, "-1": 0.3}], {"1": 0.7, "-1": 0.3}),
    ],
)
@pytest.mark.parametrize("letters", [None, False])
async def test_probabilities_are_those_of_the_verdict(classes, places, expected, letters):
    reply = tokens(*({place: 1} if isinstance(place, str) else place for place in places))
    (result,), _ = await exchange(chat(letters=letters), reply, ["x"], classes)
    if expected is None:
        assert result.label is None
    else:
        assert outcome(result) == pytest.approx([expected.get(x, 0) for x in classes], abs=1e-6)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('{"style": "4/5", "depth": 2}', "4"),
        ('{"scores": {"style_score": 4.0, "depth_score": 2}}', "4"),
        ('{"style": {"grammar": 5, "overall": 4}}', "4"),
        ("Style score: 4 out of 5\nDepth: 2", "4"),
        ('{"style": {"grammar": 4}}', None),
        ('{"style": [{"name": "grammar", "score": 4}]}', None),
        ('{"style": 4/10, "depth": 2}', None),
        ("style: grammar 4", None),
    ],
)
def test_each_of_several_questions_has_its_own_verdict(text, expected):
    found = Questionnaire([Asked("style", FIVE), Asked("depth", FIVE)]).read(text)["style"]
    assert (found if found in FIVE else None) == expected


@pytest.mark.parametrize(
    "text",
    [
        " négatif ",
        "ne\u0301gatif",
        "\ufeffnégatif\u00a0",
        "```négatif```",
        "```négatif\n```",
        "```\nnégatif\n```",
        "```text\r\nne\u0301gatif\r\n```",
        "~~~\nnégatif\n~~~",
    ],
)
def test_fences_and_invisible_differences_do_not_hide_a_label(text):
    classes = ["négatif", "positif"]
    assert written_label(text, classes) == "négatif"
    aligner = Aligner(Provider(name="p", function=str), classes, "label")
    assert list(aligner.align(text, "")) == [1, 0]


@pytest.mark.parametrize(
    ("first", "rest", "label"),
    [("5", "", "5"), ("5", "\nIt is", "5"), ("5", " - Perfect\n", None), ("1", "", None)],
)
async def test_a_grade_that_is_cut_off_counts_only_if_it_is_whole(first, rest, label):
    reply = tokens({first: 0.9, "2": 0.1}, *([{rest: 1}] if rest else []))
    reply["choices"][0]["finish_reason"] = "length"
    (result,), _ = await exchange(chat(letters=False, max_tokens=4), reply, ["x"], TEN)
    assert result.label == label


def test_another_quality_than_the_one_that_was_asked_for_has_no_vote():
    assert written_grade("Fluency score: 5", 5, "Rate the coherence.") is None
    assert written_grade("Relevance: 3", 5, "Rate the quality. Is it relevant?") == "3"
