"""The description of one provider."""

import ipaddress
import re
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Annotated, Any, Self

import httpx
from pydantic import (
    AfterValidator,
    Field,
    ImportString,
    SecretStr,
    StrictBool,
    ValidationError,
    ValidationInfo,
    ValidatorFunctionWrapHandler,
    field_validator,
    model_validator,
)

from aggregator._errors import ConfigError
from aggregator._results import LOCAL_MODEL
from aggregator._validation import Amount, Count, Positive, Validated, Whole, check_names
from aggregator.config.presets import implied_options, vendor_of, with_preset
from aggregator.protocols.base import AnswerKind, Protocol, make_protocol
from aggregator.protocols.json_template import check_expression
from aggregator.protocols.ollama import OPENAIS_ROUTE, OWN_ROUTE, OllamaChat

# Absolute, so that a later change of folder moves nothing.
UserPath = Annotated[Path, AfterValidator(lambda path: path.expanduser().absolute())]
BATCH_PRICE_SHARE = 0.5
"""What every batch API charges, against a live call."""
_HEADER_NAME = r"^[A-Za-z0-9!#$%&'*+.^_`|~-]+$"
_HeaderName = Annotated[str, Field(pattern=_HEADER_NAME)]
_HeaderText = Annotated[str, Field(pattern=r"^[ -~]*$")]
_Name = Annotated[str, Field(pattern=r"\S")]
_Cuts = tuple[Annotated[float, Field(strict=True)], ...]
_Function = ImportString[Callable[..., Any]]
_HTTP_ONLY = {"protocol", "url", "options", "headers", "api_key", "api_key_env", "auth", "aws"}
_HTTP_ONLY |= {"ca_bundle", "client_cert", "client_key"}


class AwsSigning(Validated):
    service: str
    region: str
    profile: str | None = None


class TokenPrice(Validated):
    """For a million tokens."""

    input: Amount
    output: Amount
    cache_read: Amount | None = None
    cache_write: Amount | None = None

    @model_validator(mode="after")
    def _check_read(self) -> Self:
        if (self.cache_read or 0) > self.input:  # The budget's reservation counts on this.
            raise ValueError("`cache_read` can't be more than `input`")
        return self


class Reading(Validated):
    """Where one question's answer is in a provider's reply, and what it means."""

    path: str | None = None
    answer: AnswerKind | None = None
    labels: tuple[str, ...] | None = Field(default=None, min_length=1)
    label_map: dict[str, str] = Field(default_factory=dict)
    drop_labels: tuple[str, ...] = ()
    otherwise: str | None = None
    cuts: _Cuts | None = None
    scale: Positive | None = None

    @field_validator("path")
    @classmethod
    def _check_path(cls, path: str | None) -> str | None:
        return check_expression(path)


class Provider(Validated):
    """An API, or a local function, that classifies items.

    It takes the settings of a `[[providers]]` table as keyword arguments.

    >>> Provider(name="rule", function=lambda text: "spam" if "$" in text else "ham").name
    'rule'
    """

    name: _Name
    """The name by which its history is kept. With a preset, the default is the `model`."""
    family: _Name | None = None
    """Providers that name the same family count as one, since they share their mistakes."""
    preset: str | None = None
    """A vendor whose address, protocol and key variable to use."""
    model: str | None = None
    """With a preset, the vendor's name for the model."""
    language: _Name | None = None
    """For `azure-language` and `comprehend`, the code of the items' language, such as `"de"`."""

    # Where it is. A URL, a header or a bound argument may hold a key, so none is in the repr.
    protocol: str | None = None
    """The format of its requests and replies."""
    url: str | None = Field(default=None, repr=False)
    """The full address to which requests are sent."""
    options: dict[str, Any] = Field(default_factory=dict, repr=False)
    """The protocol's own settings."""
    headers: dict[_HeaderName, _HeaderText] = Field(default_factory=dict, repr=False)
    """Headers to send with every request."""
    function: _Function | None = Field(default=None, repr=False)
    """A function of one item, or `module:name`, to call in place of a `url`."""
    batch_function: _Function | None = Field(default=None, repr=False)
    """Like `function`, but it takes a list of items and returns a list of answers."""

    # How to sign in.
    api_key: SecretStr | None = None
    """The key itself."""
    api_key_env: _Name | None = None
    """The environment variable that holds the key."""
    api_key_header: _HeaderName | None = None
    """Send the key in this header."""
    api_key_prefix: _HeaderText | None = None
    """Put this text before the key in its header."""
    api_key_query: _Name | None = None
    """Send the key as this query parameter."""
    auth: httpx.Auth | None = Field(default=None, repr=False)
    """In Python, any `httpx.Auth`."""
    aws: AwsSigning | None = None
    """Sign requests for AWS, given `{service, region, profile}`. This needs the `aws` extra."""

    # How to reach it safely.
    allow_http: StrictBool = False
    """Allow plain HTTP to a host that is not on this machine."""
    ca_bundle: UserPath | None = None
    """A PEM file of the certificate authorities to trust, in place of the usual ones."""
    client_cert: UserPath | None = None
    """A PEM file with a client certificate. It may hold the key too."""
    client_key: UserPath | None = None
    """A PEM file with the client certificate's key, which must have no password."""

    # What it may see.
    fields: tuple[str, ...] | None = Field(default=None, min_length=1)
    """The only fields of an item that this provider may see."""
    redact: StrictBool = False
    """Replace personal data in an item before it is sent, and withhold files other than images."""
    keep_image_metadata: StrictBool = False
    """Send images as they are. Otherwise their metadata is removed."""
    trust: Whole = 0
    """The provider sees only the items whose `sensitivity` is no higher than this."""
    local: StrictBool | None = None
    """Whether it runs on your own machines, so that frugal mode asks it first. A function is local
    by default.
    """

    # What its answers mean.
    answer: AnswerKind | None = None
    """What its answers are: `probabilities`, `top-k`, `logits`, `scores`, `score` or `label`. The
    protocol sets the default.
    """
    labels: tuple[str, ...] | None = Field(default=None, min_length=1)
    """Its own names for the classes that it knows, in the order of its output. The default is
    `classes`.
    """
    label_map: dict[str, str] = Field(default_factory=dict)
    """Which class each of its labels means, as `{its label: your class}`."""
    drop_labels: tuple[str, ...] = ()
    """Labels of its own to ignore."""
    otherwise: str | None = None
    """With `answer = "scores"`, the class that holds when none of the scores does."""
    cuts: _Cuts | None = None
    """With `answer = "score"`, rising numbers that divide the score among the `labels`."""
    scale: Positive | None = None
    """Its numbers are divided by this. Use 100 for percentages."""
    questions: dict[str, Reading] | None = Field(default=None, min_length=1)
    """With several questions, those that it answers and where each answer is. By default it answers
    all.
    """

    # How hard to push it, and when to give up.
    batch_size: Count = 1
    """The most items in one request."""
    concurrency: Count | None = None
    """The most requests at once. The default is 16, or 1 for a function that is not async."""
    rate_limit: Positive | None = None
    """The most requests in a second."""
    account: _Name | None = None
    """Providers that name the same account share their rate limit and their pauses."""
    timeout: Positive | None = None
    """The seconds that one attempt may take. The default is the `deadline`."""
    retries: Whole = 2
    """How many more attempts follow a failure that may pass."""
    breaker_failures: Count = 5
    """After this many failures in a row, the provider is not asked for a while."""
    breaker_seconds: Positive = 15.0
    """How many seconds it is then left alone, before one request tries it again."""
    max_reply_bytes: Count = 8 * 2**20
    """The largest reply that is read, before or after decompression."""
    batch_api: StrictBool | None = None
    """Whether `classify --batch` uses its batch API. It does by default at known vendors."""
    batch_deployment: _Name | None = None
    """On Azure OpenAI, the name of a batch deployment of the same model."""
    required: bool = False
    """An item gets no label without this provider's answer."""
    price: Amount | TokenPrice | None = None
    """The price of one call, or `{input, output}` for a million tokens, to which you may add
    `cache_read` and `cache_write`. Use one currency for all providers.
    """

    def __init__(self, /, **fields: Any) -> None:
        try:
            fields = with_preset(fields)
        except ValueError as error:
            raise ConfigError(f"{self._place(fields)}{error}") from None
        super().__init__(**fields)
        if isinstance(path := fields.get("function") or fields.get("batch_function"), str):
            vars(self)["_import"] = path, self.function or self.batch_function

    @classmethod
    def _place(cls, fields: Mapping[str, Any]) -> str:
        name = fields.get("name", fields.get("preset"))
        return f"provider {name!r}: " if isinstance(name, str) else "provider: "

    @field_validator("name")
    @classmethod
    def _check_name(cls, name: str) -> str:
        if name == LOCAL_MODEL:
            raise ValueError("the local model's answers go by this name; choose another")
        return name

    @field_validator("labels", "fields", mode="before")
    @classmethod
    def _check_names(cls, names: Any, about: ValidationInfo) -> tuple[str, ...] | None:
        return None if names is None else check_names(names, str(about.field_name))

    @field_validator("questions", mode="before")
    @classmethod
    def _expand_questions(cls, given: Any) -> Any:
        """A list gives only the names, and a text gives only the `path`."""
        if isinstance(given, str | list | tuple):
            return {name: {} for name in check_names(given, "questions")}
        if isinstance(given, Mapping):
            return {name: {"path": x} if isinstance(x, str) else x for name, x in given.items()}
        return given

    @field_validator("price", mode="wrap")
    @classmethod
    def _check_price(cls, price: Any, check: ValidatorFunctionWrapHandler) -> Any:
        try:
            return check(price)
        except (ValidationError, ConfigError):
            raise ValueError(
                "give an amount for a call, or { input = 0.4, output = 1.6 } for a million "
                "tokens. That may also have `cache_write`, and a `cache_read` of at most `input`"
            ) from None

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url is None:
            return None
        advice = "give a full address, such as https://host/path"
        try:
            parsed = httpx.URL(url.strip())
        except httpx.InvalidURL:
            raise ValueError(advice) from None
        if parsed.scheme not in ("http", "https") or not parsed.host or (parsed.port or 0) > 65535:
            raise ValueError(advice)
        return url.strip()

    @model_validator(mode="after")
    def _check_source(self) -> Self:
        if len(self._given("url", "function", "batch_function")) != 1:
            raise ValueError(
                "give a `preset`, or exactly one of `url`, `function` and `batch_function`"
            )
        if self.url is None:
            if unused := self._given(*sorted(_HTTP_ONLY)):
                raise ValueError(f"`{unused[0]}` means nothing for a local function; remove it")
            if self.function and self.batch_size > 1:
                raise ValueError("`function` takes one item; for batches, use `batch_function`")
            return self
        if self.protocol is None:
            raise ValueError('`protocol` is missing; add it, for example protocol = "instances"')
        protocol = make_protocol(self.protocol, self.options)
        if self.batch_size > (protocol.max_batch_size or self.batch_size):
            raise ValueError(
                f"batch_size: as configured, {self.protocol!r} carries at most "
                f"{protocol.max_batch_size} in a request; lower it, and raise `concurrency` instead"
            )
        return self

    @model_validator(mode="after")
    def _check_combinations(self) -> Self:
        for rivals in [
            ("api_key", "api_key_env"),
            ("api_key_header", "api_key_query"),
            ("auth", "aws"),
        ]:
            if len(self._given(*rivals)) > 1:
                raise ValueError(f"give `{rivals[0]}` or `{rivals[1]}`, not both")
        placement = self._given("api_key_header", "api_key_prefix", "api_key_query")
        if placement and not self._given("api_key", "api_key_env"):
            raise ValueError(f"`{placement[0]}` needs a key; add `api_key_env`")
        if self.client_key and not self.client_cert:
            raise ValueError("`client_key` needs its certificate; add `client_cert`")
        url = httpx.URL(self.url or "")
        if url.scheme == "http" and not (self.allow_http or is_loopback(url.host)):
            raise ValueError(
                "url: plain http shows items and keys to the network; use https, "
                "or set allow_http = true"
            )
        if isinstance(self.price, TokenPrice) and (self.url is None or self.batch_size > 1):
            raise ValueError("price: a price by the token needs a `url`, and batch_size = 1")
        return self

    def _given(self, *names: str) -> list[str]:
        return [name for name in names if getattr(self, name) not in (None, {})]


def protocol_of(provider: Provider) -> Protocol | None:
    if provider.protocol is None:
        return None
    url = httpx.URL(provider.url or "")
    options, host = implied_options(dict(provider)) | provider.options, url.host
    if provider.protocol == "openai-chat" and f".{host}".endswith(".api.openai.com"):
        # Otherwise a project's setting may keep every item, and newer models refuse the request.
        options = {"store": False, "token_limit_field": "max_completion_tokens"} | options
    caching_models = vendor_of(provider.preset, provider.protocol, provider.url).get("caches")
    if caching_models and re.search(caching_models, str(options.get("model"))):
        options = {"cache_prompt": True} | options
    is_ollama = (provider.preset, provider.protocol) == ("ollama", "openai-chat")
    if is_ollama and url.path.endswith((OPENAIS_ROUTE, OWN_ROUTE)):
        return OllamaChat(**options)
    return make_protocol(provider.protocol, options)


def import_path(provider: Provider) -> str | None:
    """Return the "module:name" that its function was given as, if it was."""
    path, function = vars(provider).get("_import", (None, None))
    return path if function is (provider.function or provider.batch_function) else None


def is_loopback(host: str) -> bool:
    try:
        address = ipaddress.ip_address(host)
    except ValueError:
        return host.rstrip(".").rpartition(".")[2] == "localhost"
    address = getattr(address, "ipv4_mapped", None) or address
    return address.is_loopback or address.is_unspecified  # Servers announce 0.0.0.0.
