"""The package's one error."""

from importlib.util import find_spec


class MockProvidersError(Exception):
    """The mock providers could not be trained, started or controlled."""


def require_extra(*modules: str, extra: str = "mock") -> None:
    """Check, without importing them, that modules from an extra are installed."""
    if missing := [module for module in modules if find_spec(module) is None]:
        raise MockProvidersError(
            f"The mock providers need {', '.join(missing)}. Install the `{extra}` extra: "
            f'in a checkout of smee-aggregator, run pip install ".[{extra}]"'
        )
