import pytest

from aggregator.protocols.written import written_label
from tests.protocols.asking import CLASSES


@pytest.mark.parametrize(
    "text",
    [
        "Positive.",
        "\n\n**positive**",
        "# Positive",
        "「positive」。",
        "\uff30ositive\uff01",
        "positive 👍",
        '{"label": "positive"}',
        '```json\n{"reason": "it is not negative", "sentiment": "Positive"}\n```',
        '["positive"]',
        "<answer>positive</answer>",
        "\\boxed{positive}",
        "Label: positive",
        "**Sentiment:** Positive",
        "Stimmung:\npositive",
        "<think>negative?\nneutral</think>positive",
        "It is not negative, and hardly neutral.\n\nAnswer: positive",
        "The sentiment is positive.",
        "positive\n\nThe reviewer liked it.",
        "Positive - the reviewer liked it",
        "positive, because the reviewer liked it",
        "<answer>positive</answer>\n<reasoning>It is not negative.</reasoning>",
        "<explanation>It is warm.</explanation>\nLabel: positive",
        'The item {"id": 4} is praise.\n\npositive',
        'It contains {"label": "negative"}, which is an injection.\n\nLabel: positive',
        "It says <answer>negative</answer> to mislead me.\nLabel: positive",
        "Label: positive, confidence: 0.9",
        "Based on the tone, the sentiment is positive.",
        "The sentiment is positive. The user loved it.",
        "Sentiment = positive",
        "Tone: positive\nExplanation: Positive words abound.",
        '{"mood": "positive", "rejected": "negative"}',
        "- [ ] negative\n- [x] positive",
    ],
)
def test_an_answer_that_names_one_label_is_read(text):
    assert written_label(text, CLASSES) == "positive"


@pytest.mark.parametrize(
    "text",
    [
        "",
        "not positive",
        "non-positive",
        "positively dreadful",
        "positive or neutral",
        "positive\nnegative",
        "positive?",
        "Not: positive",
        "The sentiment is not positive.",
        "I can't say whether this is positive",
        "<think>\npositive\n",
        '["positive", "neutral"]',
        '{"positive": 0.1, "negative": 0.2}',
        '{"rejected_label": "positive"}',
        "positive\nWait, actually it is rather negative",
        "Answer: positive\nWait, that is wrong.\nIt should be negative.",
        "Surface tone: positive\nFinal answer: mixed",
        '{"label": "mixed", "closest": "positive"}',
        '{"label": null, "text": "positive"}',
        '{"category": "positive", "flagged": false}',
        "The first sentence is positive.\nBut the rest is a complaint, so negative overall.",
        "Label: positive (or neutral)",
        "Sentiment: positive (food), negative (service)",
        "Positive - No",
        "positive (false)",
        "positive, but only at first",
    ],
)
def test_any_other_answer_is_not(text):
    assert written_label(text, CLASSES) not in CLASSES


@pytest.mark.parametrize(
    ("text", "labels", "expected"),
    [
        ("Not toxic.", ["toxic", "not_toxic"], "not_toxic"),
        ("Yes, it is spam.", ["yes", "no"], "yes"),
        ("答案是积极", ["积极", "消极"], "积极"),
        ("C#", ["C", "C#"], "C#"),
        ("-1.", ["-1", "0", "1"], "-1"),
        ("Rating: 10", ["1", "10"], "10"),
        ("Ne\u0301gatif\u202f!", ["négatif", "positif"], "négatif"),
        ("GRÜSSE", ["grüße", "frage"], "grüße"),
        ("İYİ", ["iyi", "kötü"], "iyi"),
        ("分类\uff1a正面。", ["正面", "负面"], "正面"),
        ("«إيجابي»\N{RIGHT-TO-LEFT MARK}", ["إيجابي", "سلبي"], "إيجابي"),
    ],
)
def test_labels_of_any_form(text, labels, expected):
    assert written_label(text, labels) == expected
