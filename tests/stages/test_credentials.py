"""Where a block uses several credentials, each keeps its own answers."""

import base64
import json
import random
import uuid

import httpx
import pytest
from helpers import stored

import llmcassette
from llmcassette import CassetteMiss

USERS = ["admin", "guest", "auditor"]


def jwt(user, key):
    parts = ({"alg": "none"}, {"sub": user, "iss": key, "iat": random.random()})
    return ".".join(base64.urlsafe_b64encode(json.dumps(part).encode()).decode().rstrip("=") for part in parts) + ".x"


WAYS = {
    "bearer": lambda user, key: {"headers": {"authorization": f"Bearer {user}-{key}"}},
    "api key": lambda user, key: {"headers": {"x-api-key": f"{user}-{key}"}},
    "tenant": lambda user, key: {"headers": {"x-tenant-id": str(uuid.uuid5(uuid.NAMESPACE_URL, user + key))}},
    "basic": lambda user, key: {"auth": (user, key)},
    "query": lambda user, key: {"params": {"api_key": f"{user}-{key}-0123456789"}},
    "cookie": lambda user, key: {"headers": {"cookie": f"theme=dark; session={user}-{key}"}},
    "renewed token": lambda user, key: {"headers": {"authorization": f"Bearer {jwt(user, key)}"}},
    "signed": lambda user, key: {
        "headers": {"authorization": f"AWS4-HMAC-SHA256 Credential={user}{key}/day, Signature={random.random()}"}
    },
}


@pytest.fixture
def get():
    """Each reply names the user for whom it was made. It has no network."""
    transport = httpx.MockTransport(lambda request: httpx.Response(200, json=[request.extensions["user"]]))
    with httpx.Client(transport=transport, base_url="https://shop.example") as client:

        def get(target, user, way=WAYS["bearer"], key="k1"):
            signed = way(user, key) if user and key else {}
            return client.get(target, extensions={"user": user}, **signed).json()[0]

        yield get


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_the_same_credentials_get_their_own_answers_in_any_order(get, path, way):
    for seed, mode in enumerate(["once", "none", "all", "none", "changed", "none"]):
        users = random.Random(seed).sample(USERS * 2, 6)
        with llmcassette.use(path, record_mode=mode):
            assert [get("/me", user, way) for user in users] == users
    assert len(stored(path)) == 6 and "admin-k1" not in path.read_text()


@pytest.mark.parametrize("way", WAYS.values(), ids=WAYS)
def test_other_credentials_get_the_answers_of_their_roles(get, path, way):
    for seed, mode in enumerate(["once", "none", "changed", "none"]):
        users = random.Random(seed).sample([*USERS, None], 4)
        with llmcassette.use(path, record_mode=mode):
            for user in USERS:
                get(f"/welcome/{user}", user, way, f"key{seed}")
            assert [get("/me", user, way, f"key{seed}") for user in users] == users
            if seed >= 2:
                assert [get("/new", user, way, f"key{seed}") for user in users] == users


@pytest.mark.parametrize("way", [lambda *_: {}, lambda *_: WAYS["bearer"]("dummy", "")], ids=["none", "one dummy"])
def test_without_its_credentials_a_block_replays_in_order(get, path, way):
    users = ["admin", "guest", "guest", "admin"]
    for each in (WAYS["bearer"], way):
        with llmcassette.use(path):
            assert [get("/me", user, each) for user in users] == users


def test_a_second_credential_does_not_get_the_answers_of_the_first(get, path):
    with llmcassette.use(path):
        get("/welcome", "admin"), get("/me", "admin")
    assert all("credential" not in each["request"] for each in stored(path))
    with pytest.raises(CassetteMiss, match="Another credential of this run"), llmcassette.use(path):
        get("/welcome", "admin"), get("/me", "guest")
    with llmcassette.use(path, ignore=["Authorization"]):
        assert [get("/welcome", "admin"), get("/me", "guest")] == ["admin", "admin"]
    for mode, users in ("new_episodes", ["guest", "admin"]), ("none", ["admin", "guest"]), ("none", ["guest", "admin"]):
        with llmcassette.use(path, record_mode=mode):
            assert [get("/welcome", "admin"), *(get("/me", user) for user in users)] == ["admin", *users]


def test_a_cookie_that_the_server_sets_is_no_second_credential(server, path):
    with httpx.Client(base_url=server.url) as http:
        for _ in range(2):
            with llmcassette.use(path):
                http.get("/a"), http.get("/b")
        assert http.cookies
    assert all("credential" not in each["request"] for each in stored(path))


def test_a_credential_that_is_recognized_never_gets_anothers_answer(get, path):
    with llmcassette.use(path):
        get("/settings", "admin"), get("/me", "guest")
    with pytest.raises(CassetteMiss, match="another of the block's credentials"), llmcassette.use(path):
        get("/settings", "guest")
