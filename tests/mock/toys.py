"""Models that the server's process can load without torch."""

from mock_providers import Model


def models():
    print("Loaders may print.", flush=True)
    return {
        "kind": Model(
            lambda inputs: [[isinstance(x, str), isinstance(x, bytes)] for x in inputs],
            ["text", "bytes"],
        ),
        "broken": Model(lambda inputs: [[1.0]], ["a", "b"]),
    }
