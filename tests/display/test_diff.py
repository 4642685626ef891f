"""`llmcassette diff`."""

from fake import as_json, as_sse, event
from helpers import command, recorded


def test_diff_ignores_volatile_fields_chunk_boundaries_and_order(server, client, tmp_path):
    a = recorded(client, tmp_path / "a.json", "one", "two", stream=True)

    def in_one_chunk(seen):
        delta = {"content": "echo: " + seen.json["messages"][0]["content"]}
        return as_sse([event({"id": "other", "choices": [{"delta": delta, "finish_reason": "stop"}]})])

    server.routes["/v1/chat/completions"] = in_one_chunk
    done = command("diff", a, recorded(client, tmp_path / "b.json", "two", "one", stream=True))
    assert (done.returncode, done.stdout) == (0, "")


def test_diff_shows_changed_words_and_added_recordings(client, tmp_path):
    a = recorded(client, tmp_path / "a.json", "same", "the red rose")
    done = command("diff", a, recorded(client, tmp_path / "b.json", "same", "the white rose", "more"))
    assert done.returncode == 1
    assert done.stdout.splitlines()[:4] == [
        "recording 2, POST /v1/chat/completions",
        "  request.messages.0.content: the [-red-]{+white+} rose",
        "  answer.text: echo: the [-red-]{+white+} rose",
        "recording 3 added",
    ]


def test_diff_sees_attachments_and_swapped_answers(server, client, tmp_path):
    for name, answers in ("a", "12"), ("b", "21"), ("c", "12"):
        messages = [{"content": answer, "annotations": [{"url": name == "c"}]} for answer in answers]
        server.routes["/v1/chat/completions"] = [as_json({"choices": [{"message": each}]}) for each in messages]
        recorded(client, tmp_path / name, "same", "same")
    assert "[-1-]{+2+}" in command("diff", tmp_path / "a", tmp_path / "b").stdout
    assert "annotations" in command("diff", tmp_path / "a", tmp_path / "c").stdout
