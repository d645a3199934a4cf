"""Errors, named by who can fix them. None of them quotes an item or a key."""


class AggregatorError(Exception):
    """The root of every error that this library raises."""


class ConfigError(AggregatorError, ValueError):
    """A setting or a provider's description is wrong."""

    def __init__(self, *args: object, setting: str | None = None) -> None:
        super().__init__(*args)
        self.setting = setting  # Given if the message names the setting already.


class InputError(AggregatorError, ValueError):
    """An item, an answer or an array has the wrong form."""


class StateError(AggregatorError):
    """A stored file cannot be read or written. It was left as it is."""


class ReplyError(AggregatorError):
    """Raised by a protocol for a reply that it cannot read. The message is shown to the user."""
