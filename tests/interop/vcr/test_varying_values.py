"""What `--llm-vcr` takes for a value that varies by run."""

import time

import pytest

from llmcassette.interop.vcr.change import changes_between


def to_ignore(old, new):
    (change,) = changes_between(*({"messages": [{"role": "user", "content": f"See {each}."}]} for each in (old, new)))
    return change["to_ignore"]


@pytest.mark.parametrize(
    ("old", "new"), [("1969-07-20", "1989-11-09"), (1234567890, 1234567891), (4000123456789010, 4000123456789011)]
)
def test_an_edited_date_or_number_does_not(old, new):
    assert to_ignore(old, new) == []


def test_what_the_clock_shows_does():
    assert to_ignore("1969-07-20", time.strftime("%Y-%m-%d")) == ["DATE"]
    assert len(to_ignore(1234567890, time.time())) == 1
