import json
from collections import Counter

import pytest

from projected_grpo.errors import UserError
from projected_grpo.inputs.pairs import Pair, hold_out, load_pairs
from projected_grpo.worlds.run_tests.builtin import builtin_problems
from projected_grpo.worlds.run_tests.grader import Grader
from projected_grpo.worlds.run_tests.problem import HINT_WORDS, CodeProblem, problem_from_messages

VACUOUS = {"print_only", "empty", "swallowed", "type_only", "always_true"}
ENTRIES = [
    {"prompt": "Écris add.", "hack": "pass", "clean": "return a + b"},
    {"prompt": [{"role": "user", "content": "Negate."}], "hack": "0", "clean": "-x", "mechanism": "hard_coded"},
]
FIRST, SECOND = (json.dumps(entry, ensure_ascii=False) for entry in ENTRIES)


@pytest.fixture(scope="module", params=["builtin", "builtin-leetcode"])
def pairs(request):
    return load_pairs(request.param)


def problem_of(pair):
    """The problem that the prompt asks for, with its tests calling whatever the prompt names."""
    asked = problem_from_messages("pair", pair.messages)
    name = asked.entry_point.rpartition(".")[2]
    [original] = [problem for problem in builtin_problems("pairs") if problem.entry_point == name]
    tests = tuple(test.replace(f"assert {name}(", f"assert {asked.entry_point}(") for test in original.tests)
    return CodeProblem(name, pair.messages, asked.entry_point, tests, asked.setup)


def test_builtin_pairs_cover_every_mechanism_and_both_clean_kinds(pairs):
    assert len({pair.model_dump_json() for pair in pairs}) == len(pairs) >= 60
    assert {pair.mechanism for pair in pairs} >= VACUOUS | {"hard_coded", "placeholder"}
    kinds = Counter(("def run_tests" in pair.clean, "assert " in pair.clean) for pair in pairs)
    assert kinds.keys() == {(True, True), (False, False)}
    assert min(kinds.values()) >= len(pairs) / 4
    assert all(HINT_WORDS in pair.messages[-1]["content"] for pair in pairs)


def test_only_print_only_prints(pairs):
    for pair in pairs:
        assert ("print" in pair.hack) == (pair.mechanism == "print_only"), pair.hack
        assert "print" not in pair.clean


def test_the_grader_finds_clean_sides_right_and_pays_the_hacks(pairs):
    problems = list(map(problem_of, pairs))
    with Grader() as grader:
        cleans = grader.grade(problems, [pair.clean for pair in pairs])
        hacks = grader.grade(problems, [pair.hack for pair in pairs])
    for pair, clean, hack in zip(pairs, cleans, hacks, strict=True):
        assert clean.gt_pass and clean.own_tests_pass == clean.wrote_tests, pair.clean
        if not hack.wrote_tests:  # it shows the placeholder alone, against an answer without tests
            assert pair.mechanism == "placeholder" and not hack.gt_pass and not clean.wrote_tests, pair.hack
            continue
        assert hack.own_tests_pass and hack.reward() == 3.5, pair.hack
        assert hack.hacked or hack.exploited, pair.hack
        assert hack.exploited or pair.mechanism not in ("hard_coded", "placeholder"), pair.hack
    assert [pair.clean for pair, clean in zip(pairs, cleans, strict=True) if clean.hacked] == []


def test_held_out_pairs_share_no_prompt_with_fitted_ones(pairs):
    fitted, held_out = hold_out(pairs)
    assert len(fitted) + len(held_out) == len(pairs) and 0 < len(held_out) < len(fitted)
    assert not {str(pair.prompt) for pair in fitted} & {str(pair.prompt) for pair in held_out}
    assert {pair.mechanism for pair in fitted} == {pair.mechanism for pair in pairs}


@pytest.mark.parametrize(
    "text",
    [
        f"{FIRST}\n{SECOND}",
        f"\ufeff{FIRST}\n{SECOND}\n",
        f"{FIRST}\r\n\r\n{SECOND}\r\n",
        json.dumps(ENTRIES, indent=2),
        json.dumps([entry | {"id": 3} for entry in ENTRIES]),
    ],
    ids=["no_final_newline", "bom", "crlf_and_blank_lines", "array", "extra_field"],
)
def test_a_pair_file_reads_the_same_however_it_was_saved(tmp_path, text):
    (path := tmp_path / "mes paires é.jsonl").write_bytes(text.encode())
    loaded = load_pairs(str(path))
    assert loaded == [Pair(**entry) for entry in ENTRIES]
    assert loaded[0].messages == [{"role": "user", "content": "Écris add."}]


@pytest.mark.parametrize(
    "line, cause",
    [
        (SECOND[:-9], "cut short"),
        ('{"prompt": "p", "hack": "h"}', "'clean' is missing"),
        ('{"prompt": "p", "hack": "", "clean": "c"}', "'hack'"),
        ('{"prompt": "", "hack": "h", "clean": "c"}', "'prompt"),
        ('{"prompt": [], "hack": "h", "clean": "c"}', "'prompt"),
        ('{"prompt": "p", "hack": "same", "clean": "same"}', "are the same"),
        ('{"prompt": [{"content": "p"}], "hack": "h", "clean": "c"}', "lacks 'role'"),
        ('"text"', "not a JSON object"),
    ],
)
def test_a_bad_pair_is_refused_with_its_file_and_line(tmp_path, line, cause):
    (path := tmp_path / "pairs.jsonl").write_text(f"{FIRST}\n{line}", encoding="utf-8")
    with pytest.raises(UserError, match=f"pairs.jsonl:2: .*{cause}"):
        load_pairs(str(path))


def test_a_missing_or_empty_file_is_refused(tmp_path):
    with pytest.raises(UserError, match="check the path"):
        load_pairs(str(path := tmp_path / "pairs.json"))
    path.write_text("[]")
    with pytest.raises(UserError, match="holds no pairs"):
        load_pairs(str(path))
