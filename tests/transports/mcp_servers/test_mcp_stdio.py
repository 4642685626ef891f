"""A server's process, its command and its environment."""

import shutil
import sys

import anyio
import fake_mcp
import pytest
from helpers import KEY, ROOT, ask, python, stored
from mcp import ClientSession, StdioServerParameters, stdio_client
from mcp_clients import Shop, call, calling

import llmcassette
from llmcassette import CassetteMiss
from llmcassette.transports import open_cassettes
from llmcassette.transports.mcp.command import Command
from llmcassette.transports.nesting import within_call

TOKEN = "d41d8cd9-8f00b204-e9800998-ecf8427e"


@pytest.fixture
def shop(tmp_path):
    return Shop("stdio", tmp_path)


def copied(folder):
    folder.mkdir(parents=True)
    return shutil.copy(fake_mcp.__file__, folder / "server.py")


def test_neither_paths_nor_keys_nor_the_environment_are_stored_or_count(shop, path, tmp_path):
    shop.script, shop.env = copied(tmp_path / "here"), {"SHOP_TOKEN": TOKEN}
    shop.arguments = ["--api-key", "opensesame-1234", f"--data={tmp_path}/here", KEY]
    assert shop.run(path, calling("env", "echo opensesame-1234")) == [TOKEN, "echo: opensesame-1234"]
    assert not any(text in path.read_text() for text in (TOKEN, KEY, "opensesame", "here", str(tmp_path), sys.prefix))
    shop.asked()
    shop.script, shop.env = tmp_path / "gone" / "server.py", {}
    shop.arguments = ["--api-key", "another-sesame-5678", "--data=/srv/there", KEY[:-4] + "9z8y"]
    assert shop.run(path, calling("env", "echo another-sesame-5678"))[0] == "llmcassette-redacted"
    assert shop.asked() == []


def test_other_arguments_are_another_server(shop, path):
    shop.arguments = ["--town", "Ayr"]
    shop.run(path, calling("who"))
    shop.arguments = ["--town", "Ely"]
    with pytest.raises(CassetteMiss, match=r"\[-Ayr-\]\{\+Ely\+\}"):
        shop.run(path, calling("who"))


@pytest.mark.parametrize("is_project", [False, True])
def test_scripts_of_one_name_in_two_folders_keep_their_own_answers(shop, path, tmp_path, is_project):
    scripts = {name: copied(tmp_path / name) for name in ("north", "south")}
    if is_project:
        (tmp_path / "pyproject.toml").touch()

    async def main(names):
        for name in names:
            shop.script = scripts[name]
            async with shop.session() as session:
                assert await call(session, "who") == name

    for names in (["north", "south"], ["south", "north"]):
        with llmcassette.use(path):
            anyio.run(main, names)
    assert shop.calls() == ["who", "who"]
    assert ("north/server.py" in path.read_text()) == is_project


@pytest.mark.parametrize(
    ("command", "url"),
    [
        ("/opt/bin/python3.12 -m shop.server", "shop.server?command=python+-m+shop.server"),
        ("npx -y @acme/server-files@2 /home/ada", "server-files?command=npx+-y+@acme/server-files@2+<path>"),
        ("uv run --with httpx /srv/x/shop.py", "shop?command=uv+run+--with+httpx+shop.py"),
        (
            "docker run -e GH_TOKEN=abc -v /a/b:/c acme/gh",
            "gh?command=docker+run+-e+GH_TOKEN=<key>+-v+<path>:<path>+acme/gh",
        ),
        ("/x/bin/db postgres://ada:pw@localhost:5544/d", "db?command=db+postgres://<key>@localhost/d"),
        ("db --file=/tmp/tmpab12cd_x.db sqlite:////var/a.db", "db?command=db+--file=<path>+sqlite://a.db"),
        ("remote https://a.example/v1?token=abc", "remote?command=remote+https://a.example/v1%3Ftoken=<key>"),
        ("remote --header Authorization:abc", "remote?command=remote+--header+Authorization:<key>"),
    ],
)
def test_a_command_as_it_is_stored(command, url, path):
    program, *arguments = command.split()
    assert Command(program, arguments, {}).server(str(path)).url == f"https://{url}"


def test_a_cassette_from_before_stdio_was_recorded_names_the_way_on(shop, path, client):
    with llmcassette.use(path):
        ask(client, "hi")

    async def work(session):
        return ask(client, "hi"), await call(session, "echo", "a")

    with pytest.raises(CassetteMiss, match=r'"changed", or pass live=\["mcp"\]'):
        shop.run(path, work)
    assert shop.asked() == []
    for options in ({"live": ["mcp"], "block_network": True}, {"record_mode": "changed"}, {}):
        assert shop.run(path, work, **options) == ("echo: hi", "echo: a")
    assert shop.calls() == ["echo", "echo"]


def test_a_server_that_dies_is_a_failure_of_the_moment(shop, path):
    async def work(session):
        with pytest.raises(Exception, match="Connection closed"):
            await call(session, "die")

    with pytest.warns(UserWarning, match="exit of the server .* was not stored"):
        shop.run(path, work)
    for _ in range(2):
        shop.run(path.with_name("kept.json"), work, record_errors=True)
    assert shop.calls() == ["die", "die"]


def test_junk_from_the_server_is_not_recorded(shop, path):
    shop.arguments = ["--junk"]
    assert shop.run(path, calling("echo a")) == shop.run(path, calling("echo a")) == ["echo: a"]
    assert "Welcome" not in path.read_text()


def test_a_server_that_cannot_start(shop, path, tmp_path, client):
    async def main():
        absent = StdioServerParameters(command=str(tmp_path / "absent"))
        async with stdio_client(absent, sys.__stderr__) as streams, ClientSession(*streams) as session:
            await session.initialize()

    with pytest.raises(FileNotFoundError), llmcassette.use(path):
        ask(client, "hi")
        anyio.run(main)
    with pytest.raises(CassetteMiss, match="cannot start"), llmcassette.use(path, record_mode="changed"):
        ask(client, "hi")
        anyio.run(main)


def test_a_call_within_a_recorded_call_passes_by(shop, path):
    async def work(session):
        with within_call(open_cassettes.current()):
            await call(session, "echo", "inner")
        return await call(session, "echo", "outer")

    shop.run(path, work)
    assert "outer" in path.read_text() and "inner" not in path.read_text()


@pytest.mark.parametrize("live", [[], ["mcp"]])
def test_of_a_server_with_cassette_env_either_it_or_its_calls_are_recorded(shop, path, server, live, recwarn):
    async def main():
        async with shop.session() as session:
            return await call(session, "fetch", f"{server.url}/stock")

    for _ in range(2):
        with llmcassette.use(path, live=live) as cassette:
            shop.env = cassette.env
            assert anyio.run(main) == "200"
    assert {each["request"]["url"].partition(":")[0] for each in stored(path)} == {"http" if live else "mcp"}
    assert len(server.seen) == 1 and cassette.all_played
    assert not [each for each in recwarn if "llmcassette:" in str(each.message)]


BEFORE_ANY_CASSETTE = """
import sys, anyio, llmcassette
from pathlib import Path
from mcp_clients import Shop, call

async def main():
    async with Shop("stdio", Path(sys.argv[1])).session() as session:
        for _ in range(2):
            with llmcassette.use(Path(sys.argv[1], "cassette.json")):
                print(await call(session, "echo", "a"))
        print(await call(session, "who"))

anyio.run(main, backend=sys.argv[2])
"""


def test_a_server_that_was_started_before_the_first_cassette(shop, path, tmp_path):
    done = python("-c", BEFORE_ANY_CASSETTE, tmp_path, "asyncio", cwd=ROOT / "tests")
    assert (done.stdout.split("\n"), done.stderr) == (["echo: a", "echo: a", "tests", ""], "")
    assert shop.calls() == ["echo", "who"]


def test_under_trio_such_a_server_is_refused(shop, tmp_path):
    done = python("-c", BEFORE_ANY_CASSETTE, tmp_path, "trio", cwd=ROOT / "tests")
    assert "started under Trio before the first cassette" in done.stderr and shop.calls() == []


def test_a_listing_that_has_gone_live_again_is_not_unplayed(shop, path):
    shop.run(path, calling("echo a"))
    shop.run(path, calling("echo b", "echo a"), record_mode="changed")
    assert shop.asked().count("tools/list") == 2 and shop.cassette.all_played
