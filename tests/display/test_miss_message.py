import base64
import json
import re
import uuid

import pytest
from helpers import ask, record, user

import llmcassette
from llmcassette import CassetteMiss


def test_a_miss_suggests_the_ignore_that_would_do(server, client, path):
    server.say = lambda _: "Done."
    record(client, path, "other", "Today is 2026-01-02, job 123e4567-e89b-12d3-a456-426614174000.")
    later = "Today is 2027-11-12, job 00000000-e89b-12d3-a456-426614174999."
    with pytest.raises(CassetteMiss, match=r"recording 2 of 2(.|\n)*ignore=\[llmcassette.DATE, llmcassette.UUID\]"):
        record(client, path, later)
    assert record(client, path, later, ignore=[llmcassette.DATE, llmcassette.UUID]).play_count == 1
    with pytest.raises(CassetteMiss) as miss:
        record(client, path, later.replace("job", "task"))
    assert "ignore=" not in str(miss.value)


def missed(*arguments, **options):
    with pytest.raises(CassetteMiss) as miss:
        record(*arguments, **options)
    return miss.value.args[0]


def hinted(message):
    return eval(re.search(r"pass ignore=(\[.*\])\.", message)[1], {"re": re, "llmcassette": llmcassette})


@pytest.mark.parametrize(
    ("old", "new", "given", "still_a_miss"),
    [
        ("Read /tmp/tmpab12cd34/a.txt", "Read /var/x/tmpzz98_y76/a.txt", [], "Read /tmp/tmpab12cd34/b.txt"),
        ("In /tmp/tmpab12cd34 now", "In /tmp/tmpzz98yy76 now", [], "In /etc/ssh now"),
        (r"C:\Temp\tmpab12cd34\a.txt", r"D:\tmpzz98yy76\a.txt", [], r"D:\work\a.txt"),
        ("/tmp/pytest-of-a/pytest-1/t0/a", "/var/x/pytest-of-a/pytest-2/t0/a", [], "/var/x/t0/a"),
        ("/tmp/pytest-of-a/pytest-1/t0/a", "/tmp/pytest-of-b/pytest-22/t0/a", [], "/tmp/pytest-of-a/pytest-1/t1/a"),
        ("At 1700000000.25, 3 left", "At 1800000000123, 3 left", [], "At 1700000000.25, 4 left"),
        ("On 2026-01-02", "On 2027-01-02", ["DATE"], "By 2026-01-02"),
        ("Run A7 at 1700000000", "Run a8 at 1700000001", ["user", re.compile(r"a\d", re.I)], "Run"),
    ],
)
def test_a_hint_works_as_it_is_written(server, client, path, old, new, given, still_a_miss):
    server.say = lambda _: "Done."
    record(client, path, old)
    message = missed(client, path, new, ignore=given)
    assert ("names a field" in message) == (given == ["DATE"])
    assert record(client, path, new, ignore=hinted(message)).play_count == 1
    missed(client, path, still_a_miss, ignore=hinted(message))


def test_an_edited_path_gets_no_hint(client, path):
    record(client, path, "May I delete /tmp/cache/x.db")
    assert "Only a" not in missed(client, path, "May I delete /etc/passwd")


def test_a_space_of_another_kind_is_spelled_out(client, path):
    record(client, path, "a b")
    assert r"[- -]{+\xa0+}" in missed(client, path, "a\xa0b")


def test_an_epoch_time_that_is_a_number_is_ignored_by_its_field(client, path):
    with llmcassette.use(path):
        ask(client, "a", extra_body={"meta": {"at": 1700000000}})
    with pytest.raises(CassetteMiss) as miss, llmcassette.use(path):
        ask(client, "a", extra_body={"meta": {"at": 1700000001.5}})
    assert hinted(str(miss.value)) == ["meta.at"]


def test_no_hint_leads_to_a_recording_that_is_used_up(client, path):
    record(client, path, "On 2026-01-02")
    assert "ignore=" not in missed(client, path, "On 2026-01-02", "On 2026-01-03")


@pytest.mark.parametrize(
    ("old", "new"),
    [
        ("Be terse.\n{}", "Be kind.\n{}"),
        ("{}", "Answer the question. {}"),
        ("Q:{} Be terse", "Question:{} Be kind"),
        ("请简短回答{}", "请详细回答{}"),
        ("{} Be terse.", "{}\n\nBe terse."),
    ],
)
def test_misses_from_one_edit_have_one_cause(client, tmp_path, old, new):
    def cause(name, history, text, template):
        def converse(template):
            with llmcassette.use(tmp_path / name):
                client.chat.completions.create(model="m", messages=user("Hi") * history + user(template.format(text)))

        converse(old)
        with pytest.raises(CassetteMiss) as miss:
            converse(template)
        return miss.value.args[0].cause

    causes = [cause(f"t{n}", n, text, new) for n, text in enumerate(["Answer me", "a kind\nterse\none", "你好"])]
    assert len({each.key for each in causes}) == 1
    assert cause("other", 0, "Answer me", f"{old} Thanks").key != causes[0].key
    assert json.loads(json.dumps(causes[1]))[1][0].startswith("messages.*.content: ")


def test_misses_that_one_hint_mends_have_one_cause(client, tmp_path):
    for n in "12":
        record(client, tmp_path / n, f"Case {n} on 2026-01-0{n}")
    first, second = (missed(client, tmp_path / n, f"Case {n} on 2027-0{n}-01").cause for n in "12")
    assert first.key == second.key and "llmcassette.DATE" in first.lines[-1]


@pytest.mark.parametrize("stream", [False, True])
@pytest.mark.parametrize(
    "value",
    [
        lambda: str(uuid.uuid4()),
        lambda: uuid.uuid4().hex,
        lambda: f"/tmp/pytest-of-a/pytest-{uuid.uuid4().int}/a",
        lambda: f"/tmp/tmp{uuid.uuid4().hex[:8]}",
    ],
)
def test_where_an_answer_quotes_the_value_the_hint_is_a_bind_that_works(client, path, value, stream):
    with llmcassette.use(path):
        ask(client, f"Close {value()}", stream=stream)
    with pytest.raises(CassetteMiss) as miss, llmcassette.use(path):
        ask(client, f"Close {value()}", stream=stream)
    assert "ignore=" not in str(miss.value)
    bind = eval(re.search(r"pass bind=(\[.*?\])\.(?: Or|$)", str(miss.value))[1])
    with llmcassette.use(path, bind=bind):
        assert ask(client, prompt := f"Close {value()}", stream=stream) == f"echo: {prompt}"


def test_a_tools_result_that_differs_names_the_decorator(client, path):
    def report(result, question="Weather?"):
        call = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
        answer = [
            {"role": "assistant", "tool_calls": [call]},
            {"role": "tool", "tool_call_id": "call_1", "content": result},
        ]
        with llmcassette.use(path):
            client.chat.completions.create(model="m", messages=[*user(question), *answer])

    report("rain")
    with pytest.raises(CassetteMiss, match=r"@llmcassette\.tool"):
        report("sun")
    with pytest.raises(CassetteMiss) as miss:
        report("rain", "Snow?")
    assert "llmcassette.tool" not in str(miss.value)


def test_ignored_text_and_binary_data_are_told_in_words(client, path):
    def look(word, image):
        url = "data:image/png;base64," + base64.b64encode(image).decode()
        parts = [
            {"type": "text", "text": f"{uuid.uuid4()} is {word}"},
            {"type": "image_url", "image_url": {"url": url}},
        ]
        with llmcassette.use(path, ignore=[llmcassette.UUID]):
            client.chat.completions.create(model="m", messages=user(parts[::-1]))

    look("open", bytes(3000))
    with pytest.raises(CassetteMiss) as miss:
        look("closed", bytes(4000))
    assert "<ignored> is [-open-]{+closed+}" in str(miss.value)
    assert re.search(r"\[-<image/png, 3,000 bytes, .*>-\]\{\+<image/png, 4,000 bytes, .*>\+\}", str(miss.value))
