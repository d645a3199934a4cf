"""A file job and `check` keep to the limits in Redis."""

import pytest

from tests.job import panel
from tests.job.conftest import classify as classify


def test_jobs_and_check_share_one_budget(redis, run, classify):
    panel.configure(head=f'state = "{redis.url}"\nmax_calls = 93\nhalf_life = 100')
    assert run("check", "--sample", "item 0")[0] == 0
    code, printed = classify()
    assert (code, panel.calls.total(), "Raise it" in printed) == (1, 90, True)
    assert (classify()[0], panel.calls.total()) == (1, 0)
    assert redis.client.hget("aggregator:budget", "calls") == b"93"
    assert not redis.client.exists("aggregator:state")


def test_a_job_takes_its_turns_in_redis(redis, classify):
    panel.configure(head=f'state = "{redis.url}"', each="rate_limit = 500")
    assert classify()[0] == 0
    assert redis.client.info("commandstats")["cmdstat_eval"]["calls"] >= 180


@pytest.mark.parametrize(
    ("trouble", "words"),
    [
        ("is down", "the budget can't be checked"),
        ("wants a password", "the budget can't be checked"),
        ("has no password variable", "`state_password_env`"),
    ],
)
def test_without_its_budget_a_job_sends_nothing(redis, classify, trouble, words):
    more = 'state_password_env = "UNSET_PASSWORD"' if "variable" in trouble else ""
    panel.configure(head=f'state = "{redis.url}"\nmax_calls = 90\n{more}', each="rate_limit = 900")
    if trouble == "is down":
        redis.kill()
    else:
        redis.client.config_set("requirepass", "secret")
    code, printed = classify()
    assert code != 0
    assert not panel.calls
    assert words in printed
    assert "is spent" not in printed


def test_a_job_that_shares_no_limit_needs_no_redis(redis, classify):
    panel.configure(head=f'state = "{redis.url}"')
    redis.kill()
    assert classify()[0] == 0
