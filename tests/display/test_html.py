from helpers import ask

import llmcassette


def test_html_escapes_recorded_text_and_loads_nothing(client, path):
    with llmcassette.use(path) as cassette:
        ask(client, "<script>x</script><img src=x>", user='"><a href=x>')
    page = cassette._repr_html_()
    assert "echo: &lt;script&gt;" in page
    assert not any(markup in page for markup in ("<script", "<img", "<a ", "<link", "url("))
