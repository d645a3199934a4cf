import re

import pytest

from tests.service.conftest import INFER, SECRET

HEALTH = {"/health", "/v2/health/live", "/v2/health/ready", "/v2/models/aggregator/ready"}
BEARER = {"authorization": "Bearer sesame"}


async def test_every_route_but_health_needs_the_token(start, vendors):
    client = await start(token="sesame")
    paths = (await client.get("/openapi.json", headers=BEARER)).json()["paths"]
    routes = [(method, path) for path, methods in paths.items() for method in methods]
    unlisted = ["/docs", "/openapi.json", "/docs/static/swagger-ui.css", "/nowhere", "/health/x"]
    assert len(routes) == 15
    for method, path in [*routes, *(("get", path) for path in unlisted)]:
        for wrong in (b"", b"Bearer", b"Bearer sesam", b"Bearer sesame2", b"sesame", b"Basic \xff"):
            reply = await client.request(
                method, path, json={"items": ["a"]}, headers={b"authorization": wrong}
            )
            assert reply.status_code == (200 if path in HEALTH else 401), path
        assert (await client.request(method, path, headers=BEARER)).status_code != 401
    assert reply.headers["www-authenticate"] == "Bearer"
    assert vendors.batches == []


async def test_with_a_token_the_service_answers_to_any_name(start):
    client = await start(token="sesame")
    client.headers.update(BEARER | {"host": "aggregator.internal"})
    assert (await client.classify("no"))[0]["label"] == "no"


async def test_a_browser_may_read_with_the_token_as_its_password_but_not_write(start):
    client = await start(token="sesame")
    prompt = await client.get("/docs", headers={"accept": "text/html"})
    assert prompt.headers["www-authenticate"].startswith("Basic")
    assert (await client.get("/docs", auth=("anyone", "sesame"))).status_code == 200
    assert (await client.get("/docs", auth=("sesame", ""))).status_code == 401
    assert (await client.post("/reload", auth=("anyone", "sesame"))).status_code == 401


@pytest.mark.parametrize(
    ("headers", "status"),
    [
        ({"host": "127.0.0.1:8000", "origin": "http://127.0.0.1:8000"}, 200),
        ({"host": "[::1]:8000"}, 200),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "document"}, 200),
        ({"host": "rebound.test:8000"}, 403),
        ({"host": "localhost.rebound.test"}, 403),
        ({"host": ""}, 403),
        ({"origin": "https://elsewhere.test"}, 403),
        ({"origin": "http://localhost:3000"}, 403),
        ({"origin": "null"}, 403),
        ({"sec-fetch-site": "cross-site", "sec-fetch-dest": "image"}, 403),
    ],
    ids=str,
)
async def test_without_a_token_web_pages_are_kept_out(start, headers, status):
    client = await start()
    assert (await client.post("/reload", headers=headers)).status_code == status
    assert (await client.get("/metrics", headers=headers)).status_code == status


async def test_only_json_is_taken(start, vendors):
    client = await start()
    for path in ("/classify", "/labels", INFER):
        for headers in ({}, {"content-type": "text/plain; application/json"}):
            reply = await client.post(path, content='{"items": ["a"]}', headers=headers)
            assert reply.status_code == 415
    assert vendors.batches == []


async def test_a_wrong_address_is_not_echoed(start):
    client = await start()
    for path, status in [(f"/{SECRET}", 404), (f"/scorecard/?{SECRET}", 404), ("/classify", 405)]:
        reply = await client.get(path)
        assert (reply.status_code, reply.json().keys()) == (status, {"error", "kind"})
        assert SECRET not in reply.text + str(reply.headers)
    assert SECRET not in (await client.get("/metrics")).text


async def test_the_docs_need_nothing_from_elsewhere(start):
    client = await start()
    page = await client.get("/docs")
    assert "://" not in page.text
    assert page.headers["content-security-policy"].startswith("default-src 'self'")
    links = re.findall(r'(?:src|href)="(.+?)"', page.text)
    assert [(await client.get(link)).status_code for link in links] == [200] * 3
    schema = await client.get("/openapi.json")
    used = set(re.findall(r'"#/components/schemas/(.+?)"', schema.text))
    assert {"ClassifyRequest", "Result", "LabelsRequest", "Inference", "Scorecard"} <= used
    assert used <= schema.json()["components"]["schemas"].keys()
