"""Redaction starts only with a model whose labels are understood, or with `model = false`."""

from pathlib import Path

import pytest

from aggregator import Aggregator, ConfigError, Provider
from aggregator.privacy import redaction
from aggregator.privacy.redaction import RedactionSettings, make_redactor
from tests.base_install import needs
from tests.privacy.spies import Blanker

COMMAND = "python -m spacy download en_core_web_lg"
CONFIG = """
classes = ["no", "yes"]
{settings}
[[providers]]
name = "a"
function = "{module}:say_yes"
answer = "label"
redact = true
"""
# For each of spaCy's models: its label for a person, those for places, and the others.
PUBLISHED = {
    "hr": ("PER DERIV_PER", "LOC", "MISC ORG"),
    "ko": ("PS", "LC", "DT OG QT TI"),
    "nb": ("PER", "DRV GPE_LOC GPE_ORG LOC", "EVT MISC ORG PROD"),
    "pl": ("persName", "geogName placeName", "date orgName time"),
    "ro": ("PERSON", "FACILITY GPE LOC", "DATETIME NAT_REL_POL NUMERIC_VALUE ORGANIZATION PERIOD"),
    "sv": ("PRS", "LOC", "EVN MSR OBJ ORG TME WRK"),
}
asked = []


def say_yes(item):
    asked.append(item)
    return "yes"


def write_config(settings=""):
    path = Path("providers.toml")
    path.write_text(CONFIG.format(settings=settings, module=__name__))
    return path


def pipeline_with(labels):
    """Each label is given to the word that spells it."""
    import spacy

    pipeline = spacy.blank("xx")
    patterns = [{"label": label, "pattern": label} for label in labels]
    pipeline.add_pipe("entity_ruler").add_patterns(patterns)
    return pipeline


def redact_with(pipeline, text):
    pipeline.to_disk("model")
    return make_redactor(RedactionSettings(model="model")).redact(text)[0]


@pytest.fixture(autouse=True)
def _no_model_is_installed(monkeypatch, tmp_path):
    monkeypatch.setattr(redaction, "STANDARD_MODELS", [])
    monkeypatch.chdir(tmp_path)
    asked.clear()


@needs("redact")
def test_the_library_refuses_to_start_without_a_model():
    with pytest.raises(ConfigError, match=f"{COMMAND}.*`model = false`"):
        Aggregator.from_config(write_config())


@needs("redact")
def test_a_provider_that_joins_later_is_refused_too():
    aggregator = Aggregator(["no", "yes"])
    with pytest.raises(ConfigError, match=COMMAND):
        aggregator.add_provider(Provider(name="a", function=say_yes, redact=True))
    assert not aggregator.providers


@needs("redact")
@pytest.mark.parametrize(
    "command", ["classify items.csv --column text --output labels.csv", "check", "preview"]
)
def test_a_command_stops_before_any_call(run, command):
    write_config()
    Path("items.csv").write_text("text\nI am Zebedee Quill\n")
    code, output = run(*command.split())
    assert code != 0
    assert COMMAND in " ".join(output.split())
    assert asked == []


@needs("redact")
def test_model_false_goes_on_and_check_says_what_stays_in(run):
    write_config("redaction.model = false")
    code, output = run("check", "--sample", "Zebedee, jo@foo.test")
    assert code == 0
    assert "leaves in people's names" in output
    assert asked == ["Zebedee, <EMAIL_ADDRESS>"]


def test_a_redactor_of_the_users_own_needs_no_model():
    with Aggregator.from_config(write_config(), redactor=Blanker()).blocking() as aggregator:
        aggregator.classify("a secret")
    assert asked == ["a <WORD>"]


@pytest.mark.parametrize("language", PUBLISHED)
def test_the_labels_of_spacys_own_models_are_understood(language):
    people, places, others = map(str.split, PUBLISHED[language])
    labels = [*people, *places, *others]
    expected = ["<PERSON>"] * len(people) + ["<LOCATION>"] * len(places) + others
    assert redact_with(pipeline_with(labels), " ".join(labels)).split() == expected


@pytest.mark.parametrize(
    ("labels", "message"),
    [
        (["PERSON", "LOC", "PATIENT", "TOWN"], r"a person or a place \(PATIENT, TOWN\)"),
        (["LOC", "ORG"], "finds no people's names"),
    ],
)
def test_a_model_that_could_pass_a_name_is_refused(labels, message):
    with pytest.raises(ConfigError, match=message):
        redact_with(pipeline_with(labels), "text")


def test_a_component_that_is_turned_off_does_not_count():
    pipeline = pipeline_with(["PERSON"])
    pipeline.disable_pipe("entity_ruler")
    with pytest.raises(ConfigError, match="finds no people's names"):
        redact_with(pipeline, "text")


def test_a_label_that_the_model_never_declared_is_replaced():
    pipeline = pipeline_with(["PERSON"])
    ruler = pipeline.add_pipe("span_ruler", config={"annotate_ents": True})
    ruler.add_patterns([{"label": "PATIENT", "pattern": "Quill"}])
    assert redact_with(pipeline, "Ask Quill") == "Ask <NAME>"
