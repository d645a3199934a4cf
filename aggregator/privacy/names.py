"""The names of people and places that a spaCy model finds."""

import threading

import spacy

from aggregator._errors import ConfigError

# These are the labels of spaCy's published models, in capitals. None is for what may be sent.
_LABELS = {
    "PERSON": "PERSON PER PRS PS PERSNAME DERIV_PER PET_NAME",
    "LOCATION": "GPE LOC FAC FACILITY LC PLACENAME GEOGNAME GPE_LOC GPE_ORG DRV",
    "PHONE_NUMBER": "PHONE",
    None: """
        CARDINAL DATE DATETIME DT EVENT EVN EVT LANGUAGE LAW MISC MONEY MOVEMENT MSR NAT_REL_POL
        NORP NUMERIC_VALUE OBJ OG ORDINAL ORG ORGANIZATION ORGNAME PERCENT PERIOD PROD PRODUCT QT
        QUANTITY TI TIME TITLE_AFFIX TME WORK_OF_ART WRK
    """,
}
_KINDS = {label: kind for kind, labels in _LABELS.items() for label in labels.split()}
_WAY_OUT = "choose one of spaCy's own models, or set `model = false` to leave names and places in"


class Names:
    def __init__(self, model: str) -> None:
        try:
            self._pipeline = spacy.load(model)
        except Exception as error:
            raise ConfigError(
                f"redaction.model: spaCy cannot load {model!r} ({type(error).__name__}); "
                "install it again, or set `model = false`"
            ) from error
        self._check_labels(model)
        self._in_use = threading.Lock()

    def _check_labels(self, model: str) -> None:
        labels = {
            label
            for name, own_labels in self._pipeline.pipe_labels.items()
            if name in self._pipeline.pipe_names
            and "doc.ents" in self._pipeline.get_pipe_meta(name).assigns
            for label in own_labels
        }
        if unknown := sorted(label for label in labels if label.upper() not in _KINDS):
            raise ConfigError(
                f"redaction.model: {model!r} has labels that may or may not mean a person or a "
                f"place ({', '.join(unknown)}); {_WAY_OUT}"
            )
        if not any(_KINDS[label.upper()] == "PERSON" for label in labels):
            raise ConfigError(f"redaction.model: {model!r} finds no people's names; {_WAY_OUT}")

    def find(self, text: str) -> list[tuple[int, int, str]]:
        # Outside a memory zone spaCy keeps every word that it meets. A zone serves one thread.
        with self._in_use, self._pipeline.memory_zone():
            return [
                (entity.start_char, entity.end_char, kind)
                for entity in self._pipeline(text).ents
                # A custom component can give a label that it never declared.
                if (kind := _KINDS.get(entity.label_.upper(), "NAME"))
            ]
