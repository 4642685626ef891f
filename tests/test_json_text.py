import json

from hypothesis import given
from hypothesis import strategies as st
from strategies import seeded, values

from llmcassette import json_text


@seeded
@given(values, st.integers(1, 6))
def test_nesting_is_measured_exactly(value, limit):
    def depth(node):
        children = node.values() if isinstance(node, dict) else node
        return 1 + max(map(depth, children), default=0) if isinstance(node, dict | list) else 0

    wrapped = [value, '\\"[[[[[[[{', "\\"]
    assert json_text.is_deeper(json.dumps(wrapped).encode(), limit) == (depth(wrapped) > limit)


def test_a_huge_number_is_noticed_wherever_it_stands():
    assert all(json_text.may_hold_huge_number(b" " * start + b"7" * 4301) for start in range(101))
    assert not json_text.may_hold_huge_number(b"7" * 4300 + b" " + b"7" * 4300)
