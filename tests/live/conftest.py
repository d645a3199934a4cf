from tests.client.conftest import _no_backoff as _no_backoff
