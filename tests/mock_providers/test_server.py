"""The server as any HTTP client sees it."""

import json
import socket
import subprocess
import sys

import httpx
import numpy as np
import pytest

import mock_providers
from aggregator import Aggregator
from mock_providers import MockProvidersError
from tests.base_install import needs
from tests.mock_providers.conftest import TOYS

BLANK = {"instances": [[0] * 256]}


def tensor(**changes):
    fields = {"name": "x", "shape": [1, 256], "datatype": "UINT8", "data": [0] * 256}
    return {"inputs": [fields | changes]}


@pytest.fixture(scope="module")
def toys():
    with mock_providers.serve(models=TOYS) as server:
        yield server


def test_experts_know_their_own_domain_and_differ_by_seed(server, http, digits):
    assert len(server.models) == 40
    for domain, data in digits.items():
        body = {"instances": data.images[:100].tolist()}
        first, last = (http.post(server.url(f"{domain}-{s}"), json=body).json() for s in (0, 9))
        assert first.keys() == {"predictions"}
        assert first != last
        rows = np.array(first["predictions"])
        np.testing.assert_allclose(rows.sum(axis=1), 1)
        assert np.mean(rows.argmax(axis=1).astype(str) == data.labels[:100]) > 0.9


@pytest.mark.parametrize(
    ("protocol", "body", "hint"),
    [
        ("instances", "{", "JSON"),
        ("instances", {}, "instances"),
        ("instances", {"instances": []}, "at least 1"),
        ("instances", {"instances": ["text"]}, "16 x 16"),
        ("instances", {"instances": [[0] * 256, [0]]}, "16 x 16"),
        ("instances", {"instances": [[256] * 256]}, "0 to 255"),
        ("instances", {"instances": [[float("nan")] * 256]}, "0 to 255"),
        ("instances", {"instances": [{"b64": 1}]}, "base64"),
        ("instances", {"instances": [{"b64": "bm9uZQ=="}]}, "16 x 16"),
        ("open-inference", BLANK, "inputs"),
        ("open-inference", tensor(shape=[2, 256]), "fill"),
        ("open-inference", tensor(shape=[-1, 256]), "shape"),
        ("open-inference", tensor(datatype="PIXEL"), "datatype"),
        ("open-inference", tensor(datatype="BYTES"), "strings"),
        ("open-inference", tensor(data=[300] * 256), "UINT8"),
        ("open-inference", tensor(data=[None] * 256), "UINT8"),
        ("open-inference", tensor() | {"outputs": [{"name": "hidden"}]}, "probabilities"),
        ("huggingface", {"inputs": ["a", "b"]}, "string"),
        ("huggingface", {"inputs": "a", "parameters": {"top_k": 0}}, "top_k"),
        ("huggingface", {"inputs": "a", "parameters": {"function_to_apply": "none"}}, "function"),
        ("huggingface", {"inputs": "a", "parameters": {"candidate_labels": []}}, "at least 1"),
        ("huggingface", {"inputs": "a", "parameters": {"candidate_labels": ["b"]}}, "zero-shot"),
    ],
)
def test_bad_requests_get_400(server, http, protocol, body, hint):
    content = body if isinstance(body, str) else json.dumps(body)
    reply = http.post(server.url("mnist-0", protocol), content=content)
    assert reply.status_code == 400
    assert hint in reply.json()["error"]


def test_unknown_models_get_404(server, http):
    assert http.post(f"{server.base_url}/v1/models/nobody:predict", json=BLANK).status_code == 404


def test_control_needs_the_key_too(server, http):
    url = f"{server.base_url}/control/mnist-0"
    assert http.put(url, json={"outage": True}, headers={"Authorization": ""}).status_code == 401
    assert http.put(url, json={"outrage": True}).status_code == 400
    assert http.get(url).json()["faults"]["outage"] is False


def test_random_faults_repeat_and_differ_by_model(server, http):
    def statuses(name):
        server.set_faults(name, error_rate=0.3, throttle_rate=0.3)
        return [http.post(server.url(name), json=BLANK).status_code for _ in range(30)]

    first = statuses("mnist-0")
    assert set(first) == {200, 429, 500}
    assert statuses("mnist-1") != first
    assert statuses("mnist-0") == first


def test_faults_without_names_apply_to_every_model(toys, http):
    body = {"instances": ["a"]}
    toys.set_faults(throttle_rate=1, retry_after=7)
    waits = [http.post(toys.url(name), json=body).headers["Retry-After"] for name in toys.models]
    toys.set_faults()
    assert waits == ["7", "7", "7"]
    assert http.post(toys.url("kind"), json=body).status_code == 200


def test_other_models_get_text_and_bytes(toys, http):
    assert toys.models["kind"] == ["text", "bytes"]
    reply = http.post(toys.url("kind"), json={"instances": ["a", {"b64": "AAE="}]})
    assert reply.json() == {"predictions": [[1, 0], [0, 1]]}
    for shape in ([2], [2, 1]):
        body = tensor(shape=shape, datatype="BYTES", data=["a", "b"])
        [output] = http.post(toys.url("kind", "open-inference"), json=body).json()["outputs"]
        assert (output["shape"], output["data"]) == ([2, 2], [1, 0, 1, 0])


def ranking(**scores):
    return [{"label": label, "score": score} for label, score in scores.items()]


@pytest.mark.parametrize(
    ("name", "parameters", "expected"),
    [
        ("kind", {}, [ranking(text=1)]),
        ("kind", {"top_k": 1000}, [ranking(text=1, bytes=0)]),
        ("mentions", {"top_k": 2}, [ranking(jam=0.75, tea=0.25)]),
        ("mentions", {"candidate_labels": ["egg", "tea"]}, ranking(tea=1, egg=0)),
        ("mentions", {"candidate_labels": ["egg", "tea"], "top_k": 1}, ranking(tea=1)),
    ],
)
def test_huggingface_replies_are_ranked_and_cut(toys, http, name, parameters, expected):
    body = {"inputs": "tea, jam, jam, jam", "parameters": parameters}
    assert http.post(toys.url(name, "huggingface"), json=body).json() == expected


async def test_the_aggregator_reads_both_huggingface_forms(toys):
    zero_shot = {"task": "zero-shot", "hypothesis_template": "hot {}"}
    providers = [
        toys.provider("kind", "huggingface", label_map={"text": "tea", "bytes": "egg"}),
        toys.provider("mentions", "huggingface", labels=["tea", "egg"], options=zero_shot),
    ]
    async with Aggregator(classes=["tea", "egg"], providers=providers) as agg:
        result = await agg.classify("cold tea, hot egg")
    assert result.answers == {"kind": {"tea": 1, "egg": 0}, "mentions": {"tea": 0, "egg": 1}}


def test_a_models_own_mistake_gets_500(toys, http):
    reply = http.post(toys.url("broken"), json=BLANK)
    assert reply.status_code == 500
    assert "(1, 2)" in reply.json()["error"]


@pytest.mark.parametrize(
    ("misuse", "hint"),
    [
        (lambda server: server.url("knd"), "nearest.*kind"),
        (lambda server: server.url("kind", "grpc"), "open-inference"),
        (lambda server: server.set_faults("kind", latency=-1), "latency"),
        (lambda server: server.set_faults(error_rate=0.6, throttle_rate=0.6), "add up"),
    ],
)
def test_misuse_names_the_cure(toys, misuse, hint):
    with pytest.raises(MockProvidersError, match=hint):
        misuse(toys)


@pytest.mark.parametrize(
    ("settings", "hint"),
    [({"api_key": ""}, "api_key"), ({"port": -1}, "port"), ({"models": "no:where"}, "import")],
)
def test_bad_settings_name_the_cure(settings, hint):
    with pytest.raises(MockProvidersError, match=hint), mock_providers.serve(**settings):
        pass


def test_a_busy_port_is_reported(toys):
    port = httpx.URL(toys.base_url).port
    with pytest.raises(MockProvidersError, match=f"port {port}"), mock_providers.serve(port=port):
        pass


def test_the_server_stops_with_its_block(http):
    with mock_providers.serve(models=TOYS) as server:
        assert server.request_count("kind") == 0
    with pytest.raises(httpx.ConnectError):
        http.post(server.url("kind"))
    with pytest.raises(MockProvidersError, match="stopped"):
        server.set_faults()


@pytest.mark.slow
@needs("mock")
def test_the_server_dies_with_a_killed_parent():
    script = f"""
import mock_providers
with mock_providers.serve(models={TOYS!r}) as server:
    server.request_count("kind")
    print(server.base_url, flush=True)
    input()
"""
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", script], text=True, **pipes) as parent:
        url = httpx.URL(parent.stdout.readline().strip())
        with socket.create_connection((url.host, url.port), timeout=10) as connection:
            connection.sendall(b"GET /control/kind HTTP/1.1\r\nHost: localhost\r\n\r\n")
            assert b"200 OK" in connection.recv(4096)
            parent.kill()
            # A server that lived on would hold the connection open until the timeout.
            with connection.makefile("rb") as rest:
                rest.read()
