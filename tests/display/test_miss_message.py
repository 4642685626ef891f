import pytest
from helpers import record

import llmcassette
from llmcassette import CassetteMiss


def test_a_miss_suggests_the_ignore_that_would_do(client, path):
    record(client, path, "other", "Today is 2026-01-02, job 123e4567-e89b-12d3-a456-426614174000.")
    later = "Today is 2027-11-12, job 00000000-e89b-12d3-a456-426614174999."
    with pytest.raises(CassetteMiss, match=r"recording 2 of 2(.|\n)*ignore=\[llmcassette.DATE, llmcassette.UUID\]"):
        record(client, path, later)
    assert record(client, path, later, ignore=[llmcassette.DATE, llmcassette.UUID]).play_count == 1
    with pytest.raises(CassetteMiss) as miss:
        record(client, path, later.replace("job", "task"))
    assert "ignore=" not in str(miss.value)
