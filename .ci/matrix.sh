# The steps of `matrix`, for .ci/run.

# Old versions of vcrpy cannot patch aiohttp 3.14, or the httpx2 that openai 3 is built on.
for_old_vcrpy=("aiohttp<3.14" "openai<3")
few_plugins=(-W "ignore:Unknown config option")  # for where pytest is old, or pytest-asyncio is absent

from_setup() {
    python3 -c "import configparser; (setup := configparser.ConfigParser()).read('setup.cfg'); print(setup['$1']['$2'])"
}

# The test extra without the libraries that the first argument names, and with the other arguments.
# A test that imports one of those libraries skips: see tests/conftest.py.
environment_without() {
    export LLMCASSETTE_TEST_WITHOUT=$1
    environment "-e ." "$(from_setup options.extras_require test | grep -vE "^($(tr "_ " "-|" <<<"$1"))")" "${@:2}"
}

step_lowest() {
    # The lowest httpx asks for an older h11 than httpx2 does, but works with either.
    echo "h11>=0.16" >"$work/overrides.txt"
    export UV_OVERRIDE=$work/overrides.txt
    floors=$(from_setup options install_requires | sed "s/>=/==/")
    # These clients need later versions of our dependencies, and the lowest openai has no aiohttp extra.
    environment_without "cohere google langchain litellm mcp ollama openai pydantic_ai" "$floors" "${for_old_vcrpy[@]}"
    "$bin/pytest" -n 2 -q -m "not (real_server or heavy or newest or recent_clients)"
}

step_openai() {
    environment_without "langchain litellm pydantic_ai" "openai==$1.*"
    "$bin/pytest" -n 2 -q -k "test_openai.py or (openai and not recent_clients)"
}

step_vcrpy() {
    if [[ $1 == [78].* ]]; then held_back=("${for_old_vcrpy[@]}"); else held_back=(); fi
    environment "-e .[test]" "vcrpy==$1.*" "${held_back[@]}"
    "$bin/pytest" -n 2 -q -k "vcr or test_convert or pytest_recording or tornado"
}

step_pytest() {
    environment "-e ." "pytest==$1.*" pytest-recording pytest-xdist aiohttp requests
    "$bin/pytest" "${few_plugins[@]}" -n 2 -q "$(git ls-files "tests/*test_vcr_flag.py")"
}

# It cannot be installed beside pytest-recording.
step_pytest_vcr() {
    environment "-e ." pytest pytest-vcr
    "$bin/pytest" "${few_plugins[@]}" -q -m heavy -k test_pytest_vcr "$(git grep -l "def test_pytest_vcr" tests)"
}

# Its urllib3-future writes over urllib3's files. So it comes last, and no file is a link into uv's cache.
step_niquests() {
    export UV_LINK_MODE=copy
    environment "-e .[test]"
    uv pip install --python "$bin/python" -c "$pins" niquests
    "$bin/python" -c "import urllib3, urllib3_future; assert urllib3.__version__ == urllib3_future.__version__"
    "$bin/pytest" -n 2 -q -k test_http_clients
    "$bin/pytest" -q -m niquests
}

# LangChain's adapters need mcp 1, and fastmcp needs mcp 2.
step_mcp() {
    environment "-e .[test]" "mcp==$1.*" langchain-mcp-adapters langgraph openai-agents uvicorn
    "$bin/pytest" -n 2 -q -m "not real_server and not newest" -k mcp
}

step_python() {
    if [[ $1 == *t ]]; then package="python-freethreading"; else package="python"; fi
    from_conda "python$1" "$package=${1%t}"
    python=$work/python$1/bin/python
    case $1 in
        3.15)
            environment "-e .[test]"
            "$bin/pytest" -n 2 -q
            ;;
        3.14t)
            environment_without "gevent langchain litellm"  # these, or what they need, have no free-threaded wheels
            PYTHON_GIL=0 "$bin/pytest" -n 2 -q  # or the first extension that asks for the GIL would turn it on
            ;;
        *)  # Between the oldest and the newest, only what rests on the interpreter's own internals.
            environment "-e .[test]"
            "$bin/pytest" -n 2 -q -k "transports or test_cassette.py or test_decorator.py"
            ;;
    esac
}
