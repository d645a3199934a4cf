"""The aggregator's own settings, and the TOML file that holds them."""

import tomllib
from collections.abc import Callable, Iterable, Iterator, Mapping, Sized
from contextlib import contextmanager
from functools import cached_property
from os import PathLike
from pathlib import Path
from typing import Any, Self

from pydantic import Field, InstanceOf, StrictBool, ValidationInfo, field_validator

from aggregator._errors import ConfigError
from aggregator._validation import (
    Amount,
    Count,
    Positive,
    Whole,
    check_classes,
    check_names,
    check_setting_names,
)
from aggregator.config.learning import LearningSettings
from aggregator.config.local_model import LocalModelSettings
from aggregator.config.modules import make_importable
from aggregator.config.provider import Provider, UserPath
from aggregator.config.redaction import RedactionSettings
from aggregator.config.redis_address import RedisAddress
from aggregator.config.task import (
    Task,
    check_descriptions,
    named_questions,
    only_question,
    yes_or_no_questions,
)
from aggregator.ensemble.class_changes import check_renames

_PATH_SETTINGS = ("state", "record", "ledger", "cache", "key_file")
_PROVIDER_PATHS = ("ca_bundle", "client_cert", "client_key")
_PROVIDER_CODE = ("function", "batch_function", "protocol")


class Settings(LearningSettings):
    """The arguments of `Aggregator`, checked. `task` has those that each question goes by."""

    class_shares: Any = None  # Its form depends on the task, so `task` checks it.
    classes: tuple[str, ...] = ()
    """The names of the classes. Give two or more."""
    instruction: str | None = None
    """What the task is. Language models and reviewers are told this."""
    descriptions: Any = None
    """What each class means, as `{class: description}`. Language models and reviewers see these.
    """
    providers: list[Provider] = Field(default_factory=list)
    """The providers to ask, as `[[providers]]` tables or as `Provider` objects."""
    questions: list[dict[str, Any]] = Field(default_factory=list)
    """Several questions that one call answers, as `[[questions]]` tables. They replace `classes`.
    """
    multi_label: StrictBool = False
    """Whether several classes may hold for one item. Each class is then a yes/no question."""
    renamed_classes: Any = None
    """Classes to rename or merge in stored files, as `{old name: new name}`."""
    deadline: Positive = 10.0
    """The seconds that one item may take, retries included."""
    min_answers: Count = 1
    """An item that has fewer answers than this gets no label."""
    enough_answers: Count | None = None
    """Decide as soon as this many providers have answered, including the required ones."""
    frugal: StrictBool | float | None = None
    """Ask only as many providers as an item needs. Give the share of labels that may differ from
    asking everyone, or `true` for 0.02.
    """
    local_model: LocalModelSettings | None = None
    """Let a local model answer where it is sure. Give `true`, a change rate or a table."""
    encoder: str | Path | Callable[..., Any] | None = None
    """How items become features: an ONNX model's hub id or folder, or a function. The default needs
    no download.
    """
    max_calls: Whole | None = None
    """The most calls that may be made."""
    max_cost: Amount | None = None
    """The most that calls may cost. Every remote provider then needs a `price`."""
    state: InstanceOf[RedisAddress] | UserPath | None = None
    """A file that keeps what was learnt, or a `redis://` address through which replicas share it.
    """
    state_password_env: str | None = None
    """The environment variable that holds the password for Redis."""
    save_interval: Positive | None = None
    """The seconds between saves of the state. The default is 60 for a file, and 1 for Redis."""
    record: UserPath | None = None
    """A file in which to record the answers and the true labels."""
    max_providers: Count | None = None
    """The most providers that may see one item."""
    redaction: RedactionSettings = Field(default_factory=RedactionSettings.model_construct)
    """A table of settings for the providers that have `redact`."""
    ledger: UserPath | None = None
    """A file in which to note which provider was sent which item."""
    cache: UserPath | None = None
    """A file of answers, so that no provider is sent the same item twice."""
    cache_size: Count = 100_000
    """The most answers that the cache holds. The oldest are dropped first."""
    cache_max_age: Positive = 7 * 24 * 3600.0
    """The seconds for which a cached answer is used. The default is one week."""
    key_file: UserPath | None = None
    """A file with the key that hashes items, so that later runs recognise them. By default,
    the ledger, the cache and a journal each have a key beside them.
    """

    def by_name(self) -> dict[str, Any]:
        return {name: getattr(self, name) for name in SETTING_NAMES} | {"method": self.named_method}

    def keeping_method(self, stored: Mapping[str, LearningSettings]) -> Self:
        """A question that names its own method has no say in that of the others."""
        have_own = {table.get("name") for table in self.questions if "method" in table}
        return super().keeping_method({n: x for n, x in stored.items() if n not in have_own})

    @cached_property
    def task(self) -> Task:
        names = [*LearningSettings.model_fields, "min_answers"]
        usual = {name: getattr(self, name) for name in names}
        if self.questions:
            self._check_beside_questions()
            task = named_questions(self.questions, usual)
            classes = tuple(dict.fromkeys(x for each in task.questions for x in each.classes))
            renames = {a: b for each in task.questions for a, b in each.renamed_classes.items()}
        else:
            classes = check_classes(self.classes)
            renames = check_renames(self.renamed_classes or {}, classes)
            if self.multi_label:
                task = yes_or_no_questions(classes, renames, self.class_shares, usual)
            else:
                task = only_question(classes, renames, usual)
        descriptions = check_descriptions(self.descriptions, classes, renames)
        return task.described(self.instruction, descriptions)

    def _check_beside_questions(self) -> None:
        if self.multi_label:
            raise ConfigError("give `questions` or `multi_label`, not both")
        for name in ("classes", "class_shares", "renamed_classes"):
            if isinstance(given := getattr(self, name), Sized) and len(given):
                raise ConfigError(f"with `questions`, each has its own `{name}`; move it into them")

    @field_validator("classes", mode="before")
    @classmethod
    def _check_classes(cls, classes: Any) -> tuple[str, ...]:
        return () if classes is None else check_names(classes, "classes")

    @field_validator("providers", "questions", mode="before")
    @classmethod
    def _check_is_list(cls, tables: Any, about: ValidationInfo) -> Any:
        if isinstance(tables, Provider | Mapping | str):
            start = f"[[{about.field_name}]]"
            raise ValueError(f"must be a list; in a file, start each one with {start}")
        return tables

    @field_validator("providers")
    @classmethod
    def _check_providers(cls, providers: list[Provider]) -> list[Provider]:
        check_names([provider.name for provider in providers], "providers")
        return providers

    @field_validator("state", mode="before")
    @classmethod
    def _read_state(cls, state: Any) -> Any:
        if isinstance(state, str) and "://" in state:
            return RedisAddress.parse(state)
        if not isinstance(state, str | PathLike | RedisAddress | None):
            raise ValueError("give a file's path, or a redis:// address")
        return state

    @field_validator("redaction", mode="before")
    @classmethod
    def _default_redaction(cls, redaction: Any) -> Any:
        return {} if redaction is None else redaction

    @field_validator("local_model", mode="before")
    @classmethod
    def _expand_local_model(cls, given: Any) -> Any:
        if isinstance(given, bool | None):
            return {} if given else None
        if isinstance(given, Mapping) and "encoder" in given:
            raise ValueError("`encoder` is a top-level setting; move it out of this table")
        return {"change_rate": given} if isinstance(given, int | float) else given

    @field_validator("frugal", mode="before")
    @classmethod
    def _check_frugal(cls, frugal: Any) -> Any:
        if not (
            isinstance(frugal, bool | None) or (isinstance(frugal, float) and 0 < frugal <= 0.5)
        ):
            raise ValueError("give true, or the share of labels that may change, such as 0.02")
        return frugal

    @property
    def has_lasting_key(self) -> bool:
        """Items are then known by the same hashes in every run."""
        return self.cache is not None or self.key_file is not None

    @property
    def local_model_file(self) -> Path | None:
        """By default it lies beside the state file. Without either, the model is not kept."""
        if self.local_model is None:
            return None
        if self.local_model.file is not None:
            return self.local_model.file
        return Path(f"{self.state}.local.npz") if isinstance(self.state, Path) else None

    @property
    def has_budget(self) -> bool:
        return self.max_calls is not None or self.max_cost is not None

    def has_provider_for(self, sensitivity: int) -> bool:
        return any(provider.trust >= sensitivity for provider in self.providers)

    @property
    def files(self) -> dict[str, Path]:
        places = {name: getattr(self, name) for name in _PATH_SETTINGS}
        if self.local_model is not None:
            places["local_model.file"] = self.local_model_file
        return {name: place for name, place in places.items() if isinstance(place, Path)}

    def model_post_init(self, context: Any) -> None:
        if not self.model_fields_set:  # It stands only for the defaults.
            return
        needed = max(question.min_answers for question in self.task.questions)
        if 0 < len(self.providers) < needed:
            raise ValueError(
                f"min_answers is {needed}, but there are {len(self.providers)} "
                "providers; lower it or add providers"
            )
        if self.enough_answers is not None and self.enough_answers < needed:
            raise ValueError("enough_answers is below min_answers; raise it")
        if self.max_providers is not None and self.max_providers < needed:
            raise ValueError("max_providers is below min_answers; raise it")
        named: dict[Path, str] = {}
        for name, path in self.files.items():
            if named.setdefault(path.resolve(), name) != name:
                first = named[path.resolve()]
                raise ValueError(f"{first} and {name} name the same file; give each its own")


SETTING_NAMES = list(Settings.model_fields)


def load_settings(path: Path, **overrides: Any) -> Settings:
    """Check a configuration file, without reading any key or state."""
    with blaming(path):
        return read_settings(path, **overrides)


def read_settings(path: Path, **overrides: Any) -> Settings:
    """Like `load_settings`, but its errors don't name the file."""
    table = read_table(path) | overrides
    check_setting_names(overrides, SETTING_NAMES)
    if "classes" not in table and "questions" not in table:
        advice = 'add classes = ["...", "..."] on the first line'
        raise ConfigError(f"`classes` is missing; {advice}")
    return Settings(**table)


def read_table(path: Path) -> dict[str, Any]:
    """Return only what a file states, which may be a part of a configuration."""
    table = _read_config(path)
    check_setting_names(table, SETTING_NAMES)
    _check_placement(table)
    return table


def _check_placement(table: Mapping[str, Any]) -> None:
    """In TOML, a line that is added at the end of the file belongs to the last table."""
    for provider in _provider_tables(table):
        for name in provider:
            if name in SETTING_NAMES and name not in Provider.model_fields:
                raise ConfigError(
                    f"unknown setting {name!r} for a provider. It is a top-level setting, so move "
                    "it above the first [[providers]]"
                )


@contextmanager
def blaming(path: Path) -> Iterator[None]:
    try:
        yield
    except ConfigError as error:
        raise ConfigError(f"{path}: {error}") from None


def _read_config(path: Path) -> dict[str, Any]:
    """Return a TOML file's settings, with paths taken relative to the file."""
    try:
        table = tomllib.loads(path.read_text(encoding="utf-8-sig"))
    except OSError as error:
        problem = f"cannot read the file: {error.strerror}"
    except UnicodeDecodeError:
        problem = "the file is not UTF-8 text; save it as UTF-8"
    except tomllib.TOMLDecodeError as error:
        problem = f"the file is not valid TOML: {error}"
    else:
        return _with_paths_beside(path, table)
    # Raised outside the handlers: a decoding error holds the whole file, keys included.
    raise ConfigError(problem)


def _with_paths_beside(path: Path, table: dict[str, Any]) -> dict[str, Any]:
    folder = path.absolute().parent
    _anchor(table, _PATH_SETTINGS, folder)
    if isinstance(table.get("local_model"), dict):
        _anchor(table["local_model"], ["file"], folder)
    for provider in _provider_tables(table):
        _anchor(provider, _PROVIDER_PATHS, folder)
        for reference in map(provider.get, _PROVIDER_CODE):
            if isinstance(reference, str) and (":" in reference or "." in reference):
                make_importable(reference, folder)
    if isinstance(encoder := table.get("encoder"), str) and encoder:
        if (model := folder / Path(encoder).expanduser()).is_dir():
            table["encoder"] = model
        elif ":" in encoder:
            make_importable(encoder, folder)
    if isinstance(table.get("redaction"), dict):
        table["redaction"] = RedactionSettings(**table["redaction"]).relative_to(folder)
    return table


def _anchor(table: dict[str, Any], names: Iterable[str], folder: Path) -> None:
    """Take these settings' paths relative to `folder`."""
    for name in names:
        if isinstance(table.get(name), str) and "://" not in table[name]:
            table[name] = folder / Path(table[name]).expanduser()


def _provider_tables(table: Mapping[str, Any]) -> list[dict[str, Any]]:
    """Anything of another form is refused later, with its own message."""
    providers = table.get("providers")
    if not isinstance(providers, list):
        return []
    return [each for each in providers if isinstance(each, dict)]
