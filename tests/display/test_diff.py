"""`llmcassette diff`."""

import json
import shutil
import uuid

import pytest
from fake import as_json, as_sse, event
from helpers import ask, command, record, recorded, shared, stored

import llmcassette
from llmcassette.cli import main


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


@pytest.mark.parametrize("folder", shared("recordings") + shared("samples") + shared("vcrpy/*-*"))
def test_every_public_file_equals_a_copy_in_another_layout_until_that_is_edited(folder, tmp_path, capsys):
    compared = 0
    for original in sorted(folder.glob("*.*")):
        try:
            is_http = llmcassette.load(original)[-1].replayable
        except llmcassette.CassetteError as error:
            assert "not HTTP" in str(error)
            continue
        file, copy = original, tmp_path / "copy.json"
        if original.suffix == ".yaml":
            llmcassette.convert(original, file := tmp_path / f"{original.stem}.json")
        recordings = stored(file)
        copy.write_text(json.dumps(recordings, indent="\t"))
        assert (main(["diff", str(original), str(copy)]), capsys.readouterr().out) == (0, "")
        if is_http:
            recordings[-1]["request"]["method"] = "EDITED"
            copy.write_text(json.dumps(recordings))
            assert main(["diff", str(original), str(copy)]) == 1 and "EDITED" in capsys.readouterr().out
            compared += 1
    assert compared


def test_a_reworded_answer_is_shown_as_it_was_and_as_it_is(server, client, tmp_path):
    for name, text in ("a", "Dear Ann,\nIt will rain in Oslo today."), ("b", "Dear Ann,\nToday, Oslo gets\nsome rain."):
        server.say = lambda _, text=text: text
        record(client, tmp_path / f"{name}.json", "Weather?")
    shown = command("diff", tmp_path / "a.json", tmp_path / "b.json").stdout
    assert (
        "old: …\n         It will rain in Oslo today.\n    new: …\n         Today, Oslo gets\n         some rain.\n"
        in shown
    )


@pytest.mark.parametrize("mode", ["changed", "all"])
def test_a_bound_value_does_not_show_as_a_changed_answer(server, client, tmp_path, mode):
    server.say = lambda text: f"Closed {text.split()[-2]} and {text.split()[-1]}."
    for name, rule in ("a", "Be polite."), ("b", "Be brief."):
        if name == "b":
            shutil.copy(tmp_path / "a.json", tmp_path / "b.json")
        tickets = f"{uuid.uuid4()} {uuid.uuid4()}"
        record(client, tmp_path / f"{name}.json", f"{rule} {tickets}", record_mode=mode, bind=[llmcassette.UUID])
    assert command("diff", tmp_path / "a.json", tmp_path / "b.json", "--answers").returncode == 0
    with llmcassette.use(tmp_path / "b.json", bind=[llmcassette.UUID]):
        assert ask(client, f"{rule} {tickets}") == "Closed {} and {}.".format(*tickets.split())


def test_each_tool_result_is_shown_with_its_own_call(server, client, tmp_path):
    function = {"name": "look", "arguments": "{}"}
    calls = [{"id": f"call_{uuid.uuid4().hex[:24]}", "type": "function", "function": function} for _ in range(2)]
    asked = {"role": "assistant", "content": None, "tool_calls": calls}
    answer = {"id": "chatcmpl-1", "object": "chat.completion", "choices": [{"index": 0, "message": asked}]}
    server.routes["/v1/chat/completions"] = as_json(answer)
    question = {"role": "user", "content": "Look twice."}
    results = [{"role": "tool", "tool_call_id": call["id"], "content": "seen"} for call in calls]
    for name, later in (("old.json", [question]), ("new.json", [question, asked, *results])):
        with llmcassette.use(tmp_path / name):
            for messages in ([question], later):
                client.chat.completions.create(model="m", messages=messages)
    shown = command("diff", tmp_path / "old.json", tmp_path / "new.json").stdout
    assert [shown.count(f'"tool_call_id":"<tool call {number}>"') for number in (1, 2)] == [1, 1]
