import socket
from contextlib import nullcontext

import pytest
import trustme

from aggregator.backends.redis.connection import RedisConnection, Unreachable
from aggregator.config.redis_address import RedisAddress


@pytest.mark.parametrize("holder", ["127.0.0.1", "another.example"])
async def test_the_certificate_must_be_the_hosts_own(redis, tmp_path, holder):
    authority, trusted, certificate = trustme.CA(), tmp_path / "ca.pem", tmp_path / "server.pem"
    authority.cert_pem.write_to_path(trusted)
    authority.issue_cert(holder).private_key_and_cert_chain_pem.write_to_path(certificate)
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    redis.kill()
    redis.start(
        *("--tls-port", str(port), "--tls-auth-clients", "no"),
        *("--tls-cert-file", certificate, "--tls-key-file", certificate),
    )
    address = RedisAddress.parse(f"rediss://127.0.0.1:{port}/0?ssl_ca_certs={trusted}")
    connection = RedisConnection(address, None)
    with nullcontext() if holder == "127.0.0.1" else pytest.raises(Unreachable):
        async with connection.using() as client:
            assert await client.ping()
    await connection.aclose()
