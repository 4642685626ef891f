from llmcassette.display.grouping import Group, Symptom, by_cause, in_same_places


def test_the_cause_with_the_most_places_comes_first_and_names_each_once():
    often = [Symptom("often", "a", number) for number in range(3)]
    wide = [Symptom("wide", "b", 3), Symptom("wide", "a", 4)]
    assert by_cause(often + wide) == [Group(["b", "a"], [3, 4]), Group(["a"], [0, 1, 2])]


def test_causes_go_together_only_where_all_their_places_are_the_same():
    first, other, second = Group(["a", "b"], [1]), Group(["a"], [2]), Group(["a", "b"], [3])
    assert in_same_places([first, other, second]) == [[first, second], [other]]
