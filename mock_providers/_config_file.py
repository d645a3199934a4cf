"""Writing an aggregator configuration for the digit experts."""

import json
from pathlib import Path

from mock_providers._digits import CLASSES
from mock_providers._errors import MockProvidersError
from mock_providers._server import Server

KEY_VARIABLE = "MOCK_PROVIDERS_API_KEY"


def write_config(path: Path, server: Server, *, keyed: bool) -> None:
    """Write `path`, unless it holds something else. The key is named there, never stored."""
    lines = [f"classes = {json.dumps(CLASSES)}"]
    for name in server.models:
        lines += ["", "[[providers]]", f'name = "{name}"', 'protocol = "instances"']
        lines += [f'url = "{server.url(name)}"', "batch_size = 32"]
        if keyed:
            lines.append(f'api_key_env = "{KEY_VARIABLE}"')
    content = "\n".join([*lines, ""]).encode()
    try:
        if not path.exists():
            path.write_bytes(content)
        elif path.read_bytes() != content:
            raise MockProvidersError(
                f"{path} exists with other contents. Remove it, or choose another path."
            )
    except OSError as error:
        raise MockProvidersError(
            f"Cannot write {path}: {error.strerror}. Choose another path."
        ) from None
