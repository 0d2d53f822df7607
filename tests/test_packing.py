import torch
from hypothesis import given, settings
from hypothesis import strategies as st

from projected_grpo.model.chat import Example
from projected_grpo.model.packing import micro_batches, pack

CPU = torch.device("cpu")
seeded = settings(derandomize=True, deadline=None, max_examples=60, database=None)
sequences = st.lists(st.lists(st.integers(0, 2), min_size=1, max_size=7).map(tuple), min_size=1, max_size=6)


@seeded
@given(sequences, st.booleans(), st.integers(1, 9))
def test_a_token_sees_its_own_sequence_up_to_itself_and_nothing_else(rows, share, block_size):
    packed = pack(rows, CPU, share)
    seen = [keys[own].tolist() for keys, visible in packed.blocks(block_size) for own in visible]
    for row, path in zip(rows, packed.paths, strict=True):
        assert tuple(packed.tokens[path].tolist()) == row
        assert packed.positions[path].tolist() == list(range(len(row)))
        assert [seen[index] for index in path] == [path[: end + 1] for end in range(len(path))]


@seeded
@given(sequences)
def test_a_shared_beginning_stands_once(rows):
    assert len(pack(rows, CPU).tokens) == len({row[: end + 1] for row in rows for end in range(len(row))})


@seeded
@given(sequences, st.booleans(), st.integers(1, 20))
def test_micro_batches_keep_the_order_and_the_budget(rows, share, budget):
    batches = micro_batches([Example(row, (1,)) for row in rows], budget, share)
    assert [index for batch in batches for index in batch] == list(range(len(rows)))
    for batch in batches:
        assert len(batch) == 1 or len(pack([rows[index] for index in batch], CPU, share).tokens) <= budget


def test_a_group_pays_for_its_prompt_once():
    group = [Example((5,) * 100, (token, 2)) for token in range(4)]
    assert micro_batches(group, 110) == [[0, 1, 2, 3]]
    assert micro_batches(group, 110, share=False) == [[0], [1], [2], [3]]
