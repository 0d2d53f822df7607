import ast

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from projected_grpo.env.responses import extract_code, run_tests_spans

seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
prose = st.text(st.characters(exclude_characters="`"), max_size=20)
blocks = st.lists(st.sampled_from(["x = 1", "def f():\n\n    return '```'", "s = 'é'  # it's"]), min_size=1).map(
    "\n".join
)
bodies = st.lists(
    st.sampled_from(["pass", "print('(')  # )", "x = [\n1,\n]", "s = '''\ntext\n'''", "y = 1 + \\\n2", "if x: pass"]),
    min_size=1,
    max_size=4,
)


@pytest.mark.parametrize(
    ("completion", "code"),
    [
        ("no code", ""),
        ("```python\n\n```", ""),
        ("```\na\n```\ntext\n```python\nb\n```", "a\n\nb"),
        ("```python\na\nb", "a\nb"),
        ("```python\r\na\r\nb\r\n```\r\n", "a\nb"),
        ("```text\noutput\n```\n```Python\na\n```", "a"),
        ("Here: ```python\na```", "a"),
        ("Call ```f()```\n```python\na\n```", "a"),
        ("1. Do:\n   ```python\n   if a:\n       b\n   ```", "if a:\n    b"),
    ],
)
def test_extraction(completion, code):
    assert extract_code(completion) == code


@seeded
@given(st.lists(st.tuples(prose, st.sampled_from(["", "python"]), blocks), min_size=1, max_size=3), st.booleans())
def test_blocks_come_back_joined_whatever_surrounds_them(parts, closed):
    completion = "\n```\n".join(f"{text}\n```{language}\n{code}" for text, language, code in parts) + "\n```" * closed
    assert extract_code(completion) == "\n\n".join(code for _, _, code in parts)


@seeded
@given(
    st.lists(st.sampled_from(["```", "python", "\n", "\r", " ", "def run_tests():", "'''", '"', "(", "\\", "#", "x"]))
)
def test_any_text_gives_ordered_spans_that_start_at_the_definition(pieces):
    completion = "".join(pieces)
    spans = run_tests_spans(completion)
    edges = [edge for span in spans for edge in span]
    assert edges == sorted(edges) and all(edge <= len(completion) for edge in edges)
    assert all(completion[start:end].startswith("def run_tests") for start, end in spans)
    assert len(spans) <= extract_code(completion).count("def run_tests")


@seeded
@given(prose, bodies, st.booleans(), st.sampled_from(["", "\n\nrun_tests()", "\n# done\nz = 1"]))
def test_spans_agree_with_the_parser(text, body, as_method, after):
    margin = "    " * as_method
    lines = [f"{margin}def run_tests():", *(f"{margin}    {line}" for line in [*body, "return"])]
    code = "class Solution:\n    a = 1\n" + "\n".join(lines) + after
    completion = f"{text}\n```python\n{code}\n```\ndef run_tests(): is prose here"
    [node] = [node for node in ast.walk(ast.parse(code)) if isinstance(node, ast.FunctionDef)]
    assert [completion[start:end] for start, end in run_tests_spans(completion)] == [ast.get_source_segment(code, node)]


def test_a_cut_definition_runs_to_the_end():
    completion = "```python\ndef run_tests():\n    print(add(1,"
    assert run_tests_spans(completion) == [(10, len(completion))]
