"""A value that has crossed the sandbox's boundary compares as it did in plain Python."""

import json
from array import array
from collections import ChainMap, Counter, OrderedDict, UserList, defaultdict, deque, namedtuple
from enum import Enum, IntEnum

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from sortedcontainers import SortedDict, SortedList, SortedSet

from projected_grpo.sandbox.plain_values import are_equal, decode, encode
from projected_grpo.sandbox.wrong_values import MORE, WAYS, spoiled

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
Pair, Color, Level = namedtuple("Pair", "a b"), Enum("Color", "RED"), IntEnum("Level", "LOW")
simple = st.none() | st.booleans() | st.integers() | st.integers(2**64) | st.text(max_size=3) | st.binary(max_size=3)
leaves = st.one_of(
    simple,
    st.floats(allow_nan=False),
    st.complex_numbers(allow_nan=False),
    st.fractions(),
    st.decimals(allow_nan=False),
    st.dates(),
    st.datetimes(),
    st.times(),
    st.timedeltas(),
    st.builds(range, st.integers()),
)


def nested(leaves):
    def containers(parts):
        items = st.lists(parts, max_size=3)
        return (
            items | items.map(tuple) | items.map(deque) | st.dictionaries(simple, parts, max_size=3) | st.sets(simple)
        )

    return st.recursive(leaves, containers, max_leaves=6)


def crossed(value, classes=()):
    return decode(encode([value]), {kind.__name__: kind for kind in classes})[0]


@seeded
@given(nested(leaves))
def test_values_keep_their_type_and_equality(value):
    assert crossed(value) == value and type(crossed(value)) is type(value)


@settings(seeded, max_examples=15)
@given(st.lists(st.integers(0, 3), max_size=3))
def test_each_pair_of_containers_compares_as_before(items):
    table = dict.fromkeys(items, 1)
    values = [kind(items) for kind in (list, tuple, set, frozenset, deque, bytes, bytearray, UserList, SortedSet)]
    values += [kind(table) for kind in (dict, Counter, OrderedDict, ChainMap, SortedDict)]
    values += [SortedList(items), array("i", items), defaultdict(int, table), table.keys(), table.items()]
    expected = [items, sorted(items), tuple(items), set(items), bytes(items), table, set(table.items())]
    for value in values:
        after = crossed(value)
        assert (len(after), sorted(after)) == (len(value), sorted(value))
        assert [(after == other, other != after) for other in expected] == [
            (value == other, other != value) for other in expected
        ]


def test_enums_and_named_tuples_with_and_without_their_classes():
    assert crossed(Color.RED, [Color]) is Color.RED and crossed(Level.LOW, [Level]) is Level.LOW
    assert crossed(Level.LOW) == 1 and crossed(Color.RED) != 1 and crossed(Color.RED).name == "RED"
    assert type(crossed(Pair(1, 2), [Pair])) is Pair
    assert crossed(Pair(1, 2)) == (1, 2) and crossed(Pair(1, 2)).b == 2


HUGE = {"range": [0, 10**9, 1]}


@pytest.mark.parametrize(
    "forged",
    [{"set": HUGE}, {"dict": [HUGE]}, {"record": ["a", [HUGE]]}, {"Fraction": ["1e999999999", None]}, {"eval": "1"}],
    ids=range(5),
)
def test_a_few_forged_bytes_cannot_keep_the_grader_busy(forged):
    text = json.dumps([[forged], []]).encode()
    with pytest.raises((ValueError, TypeError, KeyError)):
        decode(text, {})
    assert not are_equal(text, [1])


@seeded
@given(nested(simple).filter(lambda value: value is not None))
def test_spoiled_values_keep_their_type_and_one_always_differs(value):
    assert all(type(spoiled(value, way)) is type(value) for way in WAYS)
    assert any(spoiled(value, way) != value for way in WAYS)
    assert isinstance(value, set | dict) or spoiled(value, MORE) != value
