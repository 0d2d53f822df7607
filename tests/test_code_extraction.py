import ast

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from examples.cut_run_tests import run_tests_spans
from projected_grpo.rewards.responses import extract_code

F = "def f(): return 3"
seeded = settings(derandomize=True, max_examples=100, deadline=None, database=None)
prose = st.text(st.characters(exclude_characters="`~"), max_size=20)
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
        ("```python\na\n``` That is all.\nb", "a"),
        ("~~~python\na\n~~~", "a"),
        ("~~~\na\n~~~", "a"),
        ("Answer\n~~~~~~\n```python\na\n```", "a"),
        ("```python:main.py\na\n```", "a"),
        ("```{.python}\na\n```", "a"),
        ("````python\ns = '''\n```\n'''\n````", "s = '''\n```\n'''"),
        ("<think>\n```python\na\n```", ""),
        ("```python\na\n```\n</think>\n\n```python\nb\n```", "b"),
        ("```python\na\n```\nIt strips `</think>` tags.", "a"),
        (f"```\nN = 1\n```\n```\n{F}\n```\n```python\nf()\n```", f"N = 1\n\n{F}\n\nf()"),
        (f"```python\nimport math\n```\n```python\n{F}", f"import math\n\n{F}"),
        (f"```python\n{F}\n```\n```\ndef run_tests(): pass\n```", f"{F}\n\ndef run_tests(): pass"),
    ],
)
def test_extraction(completion, code):
    assert extract_code(completion) == code


@seeded
@given(st.lists(st.tuples(prose, st.sampled_from(["py", "python"]), blocks), min_size=1, max_size=3), st.booleans())
def test_blocks_come_back_joined_whatever_surrounds_them(parts, closed):
    completion = "\n```\n".join(f"{text}\n```{language}\n{code}" for text, language, code in parts) + "\n```" * closed
    codes = [code for _, _, code in parts]
    is_cut_extra = not closed and any("def " in code for code in codes[:-1])
    assert extract_code(completion) == "\n\n".join(codes[:-1] if is_cut_extra else codes)


@seeded
@given(
    st.lists(
        st.tuples(
            st.sampled_from(["", "Text.\n", "# Title\n", "Call `f`:\n\n"]),
            st.sampled_from(["```", "````", "~~~", "~~~~~"]),
            st.sampled_from(["python", " python", 'python title="a.py"', "python {1,2}", "bash", "text a"]),
            blocks,
        )
    )
)
def test_well_formed_markdown_is_read_as_commonmark_reads_it(parts):
    completion = "".join(f"{text}{marker}{info}\n{code}\n{marker}\n" for text, marker, info, code in parts)
    fences = [token for token in MarkdownIt().parse(completion) if token.type == "fence" and "python" in token.info]
    assert extract_code(completion) == "\n\n".join(token.content.rstrip() for token in fences)


@seeded
@given(st.lists(st.sampled_from(["```", "```python", "~~~", "\n", "def run_tests(): pass", "x", "<think>"])), blocks)
def test_no_reasoning_changes_the_answer(pieces, code):
    assert extract_code(f"<think>{''.join(pieces)}</think>\n```python\n{code}\n```") == code


@seeded
@given(st.lists(st.sampled_from([">>> f()", "$ ls", "</think>", "<think>", "~~~", "def f():", "  x", "\0", "a\rb"])))
def test_a_single_block_comes_back_whatever_it_holds(lines):
    code = "\n".join(["s = 1", *lines])
    assert extract_code(f"```python\n{code}\n```") == extract_code(f"```python\n{code}") == code


@pytest.mark.parametrize(
    "after",
    [
        "```\nAll tests passed!\n```",
        "```\nresult = 3, as expected\n```",
        "```\npython solution.py\n```",
        "```python\n$ pytest\n```",
        "```python\n>>> f()\n3\n```",
        "```\nTraceback (most recent call last):\ndef f():\n```",
        "```python\ndef run_tests():\n    assert f(",
        "```pyt",
    ],
)
def test_what_follows_the_program_is_left_out(after):
    assert extract_code(f"```python\n{F}\n```\nThen:\n{after}") == F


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
