from hypothesis import given
from hypothesis import strategies as st
from strategies import seeded

from llmcassette.display.word_diff import changes


@seeded
@given(st.text("ab \n."), st.text("ab \n."))
def test_word_changes_turn_the_old_text_into_the_new(old, new):
    for start, end, text in reversed(changes(old, new)):
        old = old[:start] + text + old[end:]
    assert old == new
