"""Combine three pretrained sentiment models whose labels differ, by configuration alone.

Needs the `pretrained` extra. The first run downloads about 2.6 GB of models.
"""

from collections import Counter

import mock_providers
from aggregator import Aggregator

CLASSES = ["negative", "neutral", "positive"]

# Each is the rest of a [[providers]] table with protocol = "huggingface".
SETTINGS = {
    # It knows no "neutral", so it only says how the rest divides. Case is ignored.
    "two-labels": {"labels": ["NEGATIVE", "POSITIVE"]},
    "five-stars": {
        "labels": ["1 star", "2 stars", "3 stars", "4 stars", "5 stars"],
        "label_map": {
            "1 star": "negative",
            "2 stars": "negative",
            "3 stars": "neutral",
            "4 stars": "positive",
            "5 stars": "positive",
        },
    },
    # It is sent its labels with each request.
    "zero-shot": {
        "labels": ["bad", "average", "good"],
        "label_map": {"bad": "negative", "average": "neutral", "good": "positive"},
        "options": {"task": "zero-shot", "hypothesis_template": "The reviewer found it {}."},
    },
}

# Written and labelled by a language model. The labels only score the outcome.
REVIEWS = [
    ("positive", "Boils in a minute and looks lovely too."),
    ("negative", "The zip broke on the second day."),
    ("neutral", "An ordinary hotel at an ordinary price."),
    ("positive", "I could not put this book down."),
    ("negative", "Cold soup, and an hour's wait for it."),
    ("neutral", "It does the job, nothing more."),
    ("positive", "The staff made us feel like family."),
    ("negative", "The app crashes whenever I try to pay."),
    ("neutral", "Good sound, but the battery is so-so."),
    ("positive", "Five years on, it still runs like new."),
    ("negative", "Two hours that I will never get back."),
    ("neutral", "The film was okay, I suppose."),
    ("positive", "Best noodles I have had in years."),
    ("negative", "Our room smelled of damp and smoke."),
    ("neutral", "Some chapters drag and others shine."),
    ("positive", "Not a single complaint from me."),
    ("negative", "Great, another charger that melts."),
    ("neutral", "Neither better nor worse than my last."),
    ("positive", "Light, warm and worth every penny."),
    ("negative", "Support never answered my emails."),
    ("neutral", "Average coffee, average cake."),
    ("positive", "I expected little and was blown away."),
    ("negative", "I wanted to love it, but I can't."),
    ("neutral", "Fine for one night, if a bit plain."),
    ("positive", "The children ask to play it every day."),
    ("negative", "It shrank two sizes in one wash."),
    ("neutral", "The box holds a cable and a manual."),
    ("positive", "Set up in minutes, and works perfectly."),
    ("negative", "Flimsy, noisy and overpriced."),
    ("neutral", "Decent enough, though I may not return."),
    ("positive", "A funny, tender and beautiful play."),
    ("negative", "Save your money."),
    ("neutral", "Nice view, small room. It evens out."),
    ("positive", "These boots kept me dry all winter."),
    ("negative", "The driver was late and then rude."),
    ("neutral", "About what you'd expect for the price."),
]


def load() -> dict[str, mock_providers.Model]:
    """Runs in the server's process."""
    pretrained = mock_providers.load_pretrained
    return {
        "two-labels": pretrained("distilbert/distilbert-base-uncased-finetuned-sst-2-english"),
        "five-stars": pretrained("nlptown/bert-base-multilingual-uncased-sentiment"),
        "zero-shot": pretrained("facebook/bart-large-mnli", candidate_labels=CLASSES),
    }


def show(first: str, cells: list) -> None:
    print(f"{first:41}" + "".join(f"{cell:12}" for cell in map(str, cells)).rstrip())


def main(server: mock_providers.Server) -> None:
    providers = [
        server.provider(name, protocol="huggingface", concurrency=1, **settings)
        for name, settings in SETTINGS.items()
    ]
    columns = [*SETTINGS, "combined"]
    matches = Counter()
    show("Review", columns)
    with Aggregator(classes=CLASSES, providers=providers, deadline=120).blocking() as agg:
        for intended, text in REVIEWS:
            result = agg.classify(text)
            labels = {name: max(row, key=row.get) for name, row in result.answers.items()}
            labels["combined"] = result.label
            show(text, [labels.get(name, "failed") for name in columns])
            matches.update(name for name, label in labels.items() if label == intended)
        print()
        show(f"As intended, of {len(REVIEWS)}", [matches[name] for name in columns])
        show("Weight", [f"{agg.weights[name]:.2f}" for name in SETTINGS])
    if result.fallback:
        print(f"The answers were averaged: {result.fallback}")


if __name__ == "__main__":
    with mock_providers.serve(models="sentiment_models:load") as server:
        main(server)
