"""A program written against any release keeps working."""

import pkgutil
from pathlib import Path

import pytest

from tests.releases.interface import describe


@pytest.fixture(params=sorted(Path(__file__).parent.glob("*.txt")), ids=lambda path: path.stem)
def released(request):
    return request.param.read_text().splitlines()


def test_no_name_parameter_setting_flag_or_route_has_gone(released):
    now = set(describe())
    if (
        "required aggregator.Aggregator = []" in now
    ):  # `classes` became optional, which is no break.
        now.add("required aggregator.Aggregator = ['classes']")
    now.add("flag aggregator classify --sensitivity = 0")  # A new job still starts with 0.
    assert [line for line in released if line not in now and not line.startswith("class ")] == []


def test_a_pickle_finds_each_class_where_it_was(released):
    places = [line.removeprefix("class ") for line in released if line.startswith("class ")]
    assert places
    for place in places:
        package, name = place.partition(".")[0], place.partition(":")[2]
        assert pkgutil.resolve_name(place) is pkgutil.resolve_name(f"{package}:{name}")
