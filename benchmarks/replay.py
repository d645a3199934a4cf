"""Serve recordings that have their items' text, as language models behind OpenAI's chat API.

A request's model names a recorded provider. If its prompt says "step by step", the answer comes
from the last recording that has that provider, and otherwise from the first. So two recordings of
the same items stand for two prompts. A token is four characters.
"""

import argparse
import csv
import json
import time
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np


def read(path: Path) -> tuple[dict[str, dict[str, str]], dict[str, str]]:
    """Return each provider's answers, and the true labels, by the items' text."""
    with np.load(path) as file:
        texts, names = json.loads(file["texts_json"].tobytes()), [*file["classes"].tolist(), "?"]
        columns = zip(file["providers"].tolist(), file["votes"].T, strict=True)
        answers = {x: {t: names[k] for t, k in zip(texts, v, strict=True)} for x, v in columns}
        return answers, {text: names[k] for text, k in zip(texts, file["truth"], strict=True)}


def write_sorted(truth: dict[str, str], path: Path) -> None:
    """Write the items sorted by class, as exported files often are."""
    with path.open("w", newline="", encoding="utf-8") as file:
        csv.writer(file).writerows([["text"], *([text] for text in sorted(truth, key=truth.get))])


def server(paths: list[Path], port: int, seconds: float) -> ThreadingHTTPServer:
    recordings = [read(path)[0] for path in paths]

    class Handler(BaseHTTPRequestHandler):
        protocol_version, disable_nagle_algorithm = "HTTP/1.1", True

        def do_POST(self) -> None:
            request = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
            model, texts = request["model"], [each["content"] for each in request["messages"]]
            having = [each[model] for each in recordings if model in each]
            label = having[-1 if "step by step" in texts[0] else 0].get(texts[-1], "?")
            usage = {
                "prompt_tokens": len("".join(texts)) // 4,
                "completion_tokens": len(label) // 4,
            }
            choice = {"message": {"content": label}, "finish_reason": "stop"}
            body = json.dumps({"model": model, "choices": [choice], "usage": usage}).encode()
            time.sleep(seconds)
            self.send_response(200)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

        def log_message(self, *_: object) -> None:
            pass

    ThreadingHTTPServer.request_queue_size = 256
    return ThreadingHTTPServer(("127.0.0.1", port), Handler)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("recordings", nargs="+", type=Path)
    parser.add_argument("--port", type=int, default=8300)
    parser.add_argument("--seconds", type=float, default=0.2, help="how long each reply takes")
    parser.add_argument("--items", type=Path, help="also write the items to this CSV file")
    arguments = parser.parse_args()
    if arguments.items:
        write_sorted(read(arguments.recordings[0])[1], arguments.items)
    server(arguments.recordings, arguments.port, arguments.seconds).serve_forever()
