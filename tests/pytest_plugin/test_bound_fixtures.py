"""`bind` with the name of a fixture."""

import pytest
from helpers import python

import llmcassette


def test_a_fixtures_value_is_bound_by_its_name(suite, pytester, server):
    pytester.makeini("[pytest]\nllmcassette_bind = tmp_path")
    check = "assert str(tmp_path) in get(tmp_path)"
    suite.write(
        test_a=f"""
        import uuid
        @pytest.fixture(scope="session")
        def run_id(): return uuid.uuid4()
        @pytest.fixture(scope="module")
        def index(run_id): get(run_id)
        @pytest.fixture
        def folder(tmp_path):
            yield get("setup") and tmp_path
            get(tmp_path)
        @pytest.mark.llmcassette(bind=["folder", "run_id"])
        def test_marker(index, folder): assert str(folder) in get(folder)
        @llmcassette.use(bind=["tmp_path"])
        def test_decorator(tmp_path): {check}
        @pytest.mark.llmcassette
        def test_ini(tmp_path): {check}
        def test_block(tmp_path):
            with llmcassette.use("block.json"): {check}
        """,
        test_b="""
        @pytest.fixture
        def llmcassette_config(): return {"bind": ["tmpdir"]}
        def test_config(llm_cassette, tmpdir): assert str(tmpdir) in get(tmpdir)
        """,
    )
    suite.run(passed=5)
    seen = len(server.seen)
    suite.run("--llm-record=none", passed=5)
    assert len(server.seen) == seen


def test_a_name_that_is_no_fixture_is_an_error(path):
    with pytest.raises(llmcassette.CassetteError, match="no such fixture"), llmcassette.use(path, bind=["tmp_paht"]):
        pass
    done = python("-c", f"import llmcassette; llmcassette.use({str(path)!r}, bind=['tmp_path']).start()")
    assert "Pass the value: bind={'tmp_path': ...}" in done.stderr
