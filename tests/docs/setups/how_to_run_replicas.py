"""The replicas share a Redis that the test starts, whatever address the page gives."""

import shutil
from pathlib import Path

import pytest

from tests.backends.redis_server import RedisServer
from tests.docs.setups.how_to_serve import Services


def prepare(workspace):
    if not (program := shutil.which("redis-server") or shutil.which("valkey-server")):
        pytest.skip("redis-server is not installed")
    redis = RedisServer(program, Path.cwd())
    workspace.request.addfinalizer(redis.kill)
    Services(workspace)
    check_example = workspace.toml

    def toml(text):
        check_example(text)  # This leaves the state unopened.
        workspace.configure({"state": redis.url})

    workspace.toml = toml


def check(workspace):
    services = workspace.names["services"]
    replicas = list(services.aggregators.values())
    for replica in replicas * 2:
        services.run(replica._engine.backend.save())
    assert [replica.scorecard().items for replica in replicas] == [2, 2]
