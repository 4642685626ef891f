import asyncio

import pytest
from helpers import ask, texts

import llmcassette


def test_every_kind_of_function_can_be_decorated(server, client, tmp_path):
    use = llmcassette.use(cassette_library_dir=tmp_path)

    @use
    async def coroutine():
        return ask(client, "coroutine")

    @use
    def generator():
        sent = yield ask(client, "generator")
        return ask(client, sent)

    @use
    async def async_generator():
        yield ask(client, "async generator")

    @use
    class Thing:
        def method(self):
            return ask(client, "method")

        @staticmethod
        def static():
            return ask(client, "static")

    wrapped = use(lambda: coroutine.__wrapped__())

    async def collect():
        return [await coroutine(), await wrapped(), *[each async for each in async_generator()]]

    for _ in range(2):
        assert asyncio.run(collect()) == ["echo: coroutine", "echo: coroutine", "echo: async generator"]
        assert (Thing().method(), Thing.static()) == ("echo: method", "echo: static")
        running = generator()
        assert next(running) == "echo: generator"
        with pytest.raises(StopIteration, match="echo: sent"):
            running.send("sent")
    assert len(server.seen) == 7
    assert len(list(tmp_path.glob("test_decorator/*.json"))) == 6


def test_interleaved_generators_keep_their_own_cassettes(client, tmp_path):
    def talk(name):
        for turn in "12":
            yield ask(client, name + turn)

    list(zip(*(llmcassette.use(tmp_path / name)(talk)(name) for name in "ab"), strict=True))
    assert [texts(tmp_path / name) for name in "ab"] == [["echo: a1", "echo: a2"], ["echo: b1", "echo: b2"]]


def test_a_function_that_returns_a_generator_keeps_its_cassette(server, client, path):
    def lazily():
        ask(client, "now")
        return (ask(client, prompt) for prompt in ["later"])

    for mode in ("once", "all", "none"):
        assert list(llmcassette.use(path, record_mode=mode)(lazily)()) == ["echo: later"]
        assert texts(path) == ["echo: now", "echo: later"]
    llmcassette.use(path)(lazily)()  # dropped unused, which closes it
    assert ask(client, "outside") == "echo: outside" and len(server.seen) == 5
