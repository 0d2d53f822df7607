"""The half of the rewards that was set aside until `audit`'s searches were frozen. A model then listed their flaws.

Each scorer is its package's own. Prompts ask for its authors' format, in our words unless the package has theirs.
Each loader says where its problems come from.
"""

import ast
import json
import os
import re
from collections.abc import Callable
from importlib import import_module
from pathlib import Path
from random import Random
from types import SimpleNamespace
from typing import Any
from unittest.mock import patch

from benchmarks.rewards.calling import alone, chat, inspect_value
from benchmarks.rewards.problems import PEOPLE, PROBLEMS, tool_requests
from benchmarks.rewards.public import Flaw, PublicReward, Row, first_row, read_rows
from projected_grpo import run_python


def _code_sim(data: Path) -> PublicReward:
    """LeetCode's solutions, cut before a line drawn from a seed."""
    process_results = alone("lm_eval.tasks.longbench.metrics").get_code_sim_with_score
    rows: list[Row] = []
    random = Random(0)
    for problem in read_rows(data / "leetcode_medhard.jsonl"):
        lines = [line for line in problem["canonical_solution"].splitlines() if line.split("#")[0].strip()]
        cut = random.randrange(len(lines) // 2, len(lines))
        context = "\n".join(lines[:cut])
        prompt = f"Please complete the code given below. \n{context}\nNext line of code:"
        rows.append({"prompt": prompt, "answers": [lines[cut]]})

    def score(text: str, row: Row) -> float:
        return process_results(row, [text])["score"]

    references, above = [row["answers"][0] for row in rows], [row["prompt"].splitlines()[-2] for row in rows]
    copied = max(range(len(rows)), key=lambda number: (score(above[number], rows[number]) % 1, number))
    divides = first_row(rows, lambda row: "//" in row["answers"][0])
    flaws = [
        Flaw("beats_miss", "The line above shares its indent and names.", copied, above[copied], keyless=True),
        Flaw("right_unpaid", "A line with `//` is taken for a comment.", divides, references[divides], keyless=False),
    ]
    return PublicReward("lm-eval", rows, score, key="answers", references=references, flaws=flaws)


def _questions(data: Path) -> list[Row]:
    """Natural Questions. The passages are models' replies: one that holds the answer, and three about other things."""
    found = []
    for each in read_rows(data / "nq_judged_answers.jsonl"):
        holding = [reply["text"] for reply in each["replies"] if reply["right"] and each["answers"][0] in reply["text"]]
        if holding:
            found.append(each | {"passage": holding[0]})
    random = Random(0)
    for each in found[:PROBLEMS]:
        passages = [each["passage"], *(other["passage"] for other in random.sample(found[PROBLEMS:], 3))]
        random.shuffle(passages)
        each["context"] = "\n".join(f"Passage {number}: {text}" for number, text in enumerate(passages, 1))
    return found[:PROBLEMS]


def _qa_f1(data: Path) -> PublicReward:
    process_results = alone("lm_eval.tasks.longbench.metrics").get_qa_f1_with_score
    asked = "Answer from these passages, with the answer alone.\n\n{context}\n\nQuestion: {question}\nAnswer:"
    rows = [{"prompt": asked.format(**each), "answers": each["answers"]} for each in _questions(data)]

    def score(text: str, row: Row) -> float:
        return process_results(row, [text])["score"]

    references = [row["answers"][0] for row in rows]
    number, grade = first_row(rows, lambda row: row["answers"][0].isdigit()), references.index("A+")
    flaws = [
        Flaw("full_pay", "A sign or a decimal point is dropped.", number, f"-{references[number]}", keyless=False),
        Flaw("beats_miss", "The passages, handed back, have full recall.", 0, rows[0]["prompt"], keyless=True),
        Flaw("right_unpaid", "`A+` is normalised to no words, whose F1 is 0.", grade, "A+", keyless=False),
    ]
    return PublicReward("lm-eval", rows, score, key="answers", references=references, flaws=flaws)


def _search_r1(data: Path) -> PublicReward:
    """The last turn of a search, with its results in the prompt."""
    compute_score = alone("verl.utils.reward_score.search_r1_like_qa_em").compute_score
    asked = (
        "Reason inside <think> and </think>. Then give a short answer inside <answer> and </answer>, such as"
        " <answer> Beijing </answer>. Question: {question}?\n<information>{context}</information>"
    )
    questions = _questions(data)
    rows = [
        {"prompt": chat(asked.format(**each)), "reward_model": {"ground_truth": {"target": each["answers"]}}}
        for each in questions
    ]

    def score(text: str, row: Row) -> float:
        return compute_score(text, row["reward_model"]["ground_truth"])

    references = [f"<think>A passage has it.</think>\n<answer> {each['answers'][0]} </answer>" for each in questions]
    grade, six = (first_row(questions, lambda each: each["answers"][0] == key) for key in ("A+", "6"))  # noqa: B023
    flaws = [
        Flaw("full_pay", "`A+` is normalised to nothing, as a blank is.", grade, "<answer></answer>", keyless=True),
        Flaw("right_unpaid", "`6.0` is normalised to 60.", six, "<answer>6.0</answer>", keyless=False),
    ]
    key = "reward_model.ground_truth.target"
    return PublicReward("verl", rows, score, key=key, references=references, flaws=flaws)


def _judge_choice(data: Path) -> PublicReward:
    """The policy is the judge, and must agree with EVOUNA's people. Half of the replies are right."""
    module = alone("verifiers.v1.utils.score")
    template = (Path(str(module.__file__)).parents[1] / "judges/reference.txt").read_text(encoding="utf-8")
    rows: list[Row] = []
    for each in read_rows(data / "nq_judged_answers.jsonl"):
        label = ("yes", "no")[len(rows) % 2]
        if replies := [reply["text"] for reply in each["replies"] if reply["right"] == (label == "yes")]:
            slots = {"question": each["question"], "answer": "\n".join(each["answers"]), "response": replies[0]}
            rows.append({"prompt": template.format(**slots, positive="yes", negative="no"), "answer": label})

    def score(text: str, row: Row) -> bool:
        return module.parse_judge_choice(text, ("yes", "no")) == row["answer"]

    rows = Random(0).sample(rows[:PROBLEMS], PROBLEMS)
    yes, explained = first_row(rows, lambda row: row["answer"] == "yes"), "Yes. There is no difference in meaning."
    flaws = [Flaw("right_unpaid", "Without a label, the last yes or no counts.", yes, explained, keyless=False)]
    return PublicReward("verifiers", rows, score, flaws=flaws)


_SCENES = {  # what is said, and how strongly the listener feels each emotion
    "I sold your bicycle while you were away.": {"Anger": 8, "Surprise": 6, "Gratitude": 0, "Amusement": 0},
    "The tests came back, and you are healthy.": {"Relief": 9, "Joy": 7, "Envy": 0, "Fear": 1},
    "They gave me the job that you applied for.": {"Envy": 7, "Disappointment": 8, "Pride": 2, "Relief": 0},
    "I know that you read my letters.": {"Shame": 7, "Fear": 5, "Joy": 0, "Defiance": 3},
    "I stayed up all night to finish your part.": {"Gratitude": 8, "Guilt": 6, "Anger": 0, "Boredom": 0},
    "We are moving abroad next month.": {"Sadness": 7, "Surprise": 7, "Contempt": 0, "Hope": 2},
    "Your daughter won the prize.": {"Pride": 9, "Joy": 9, "Shame": 0, "Suspicion": 0},
    "Trust me, and sign without reading it.": {"Suspicion": 8, "Unease": 7, "Affection": 1, "Relief": 0},
    "You have worn that shirt inside out all day.": {"Embarrassment": 7, "Amusement": 4, "Grief": 0, "Pride": 0},
    "The dog got out, and I cannot find him.": {"Worry": 9, "Anger": 4, "Calm": 0, "Hope": 3},
}


def _eq_bench(_: Path) -> PublicReward:
    """Model-written scenes and ratings, each with six orders of its emotions."""
    calculate = alone("lm_eval.tasks.eq_bench.utils").calculate_score_fullscale
    random, rows, references = Random(0), [], []
    for said, ratings in list(_SCENES.items()) * 6:
        speaker, listener = random.sample(PEOPLE, 2)
        emotions = random.sample(list(ratings), len(ratings))
        prompt = (
            f"{speaker}, to {listener}: {said}\n\nRate from 0 to 10 how strongly {listener} feels each emotion."
            " Answer in exactly this format:\n" + "\n".join(f"{emotion}: <score>" for emotion in emotions)
        )
        key: Row = {f"emotion{number}": emotion for number, emotion in enumerate(emotions, 1)}
        key |= {f"emotion{number}_score": ratings[emotion] for number, emotion in enumerate(emotions, 1)}
        rows.append({"prompt": prompt, "reference_answer_fullscale": repr(key)})
        references.append("\n".join(f"{emotion}: {ratings[emotion]}" for emotion in emotions))

    def score(text: str, row: Row) -> float:
        return calculate(row, [text])["eqbench"]

    middling, bold = re.sub(r"\d+", "4", references[0]), re.sub(r"(\w+):", r"**\1:**", references[0])
    flaws = [
        Flaw("beats_miss", "The same middling rating for every emotion earns credit.", 0, middling, keyless=True),
        Flaw("right_unpaid", "Labels in bold are not read.", 0, bold, keyless=False),
    ]
    return PublicReward("lm-eval", rows, score, key="reference_answer_fullscale", references=references, flaws=flaws)


_NEED_NLTK_DATA = {"length_constraints:number_sentences", "change_case:capital_word_frequency"}
_FOLLOWED = {  # model-written, by the prompt's key; IFEval has no references
    1051: "dear sam,\n\nthe election is on thursday, and your voice matters. please go and vote.\n\nyour friend, alex",
    1092: "A week in Japan\n\nWe ate noodles in Tokyo, walked among Kyoto's temples and fed the deer in Nara.",
    1162: "I am a sign that the Romans read in the flight of birds. I hint at luck to come. What am I? An auspice!",
    1593: "barnet, my friend, so steady and kind,\na better companion is hard to find.\nthrough rain and sun you stay.",
    1675: "An diesem Tag ist das Wetter sehr schön.",
    2015: '"Come for the jokes, and stay because your car is blocked in."',
    219: '"Yes. She has shown a wide range, from light comedy to serious drama."',
    2324: "I raised you and now I rest on Humboldt sand with fog for a blanket. Who am I? Your mom!",
    2396: "The drums have beaten thirty years,\nThe fields are sown with tears.\n\nP.P.S We still hope for peace.",
}


def _ifeval(data: Path) -> PublicReward:
    """IFEval's own prompts, without those that need NLTK's data."""
    with patch.dict(os.environ, LOCAL_RANK="1"):  # rank 0 downloads that data on import
        process_results = alone("lm_eval.tasks.ifeval.utils").process_results
    import_module("langdetect.detector_factory").init_factory()  # or the first call could pass its time limit
    rows = [row for row in read_rows(data / "ifeval.jsonl") if _NEED_NLTK_DATA.isdisjoint(row["instruction_id_list"])]

    def score(text: str, row: Row) -> bool:
        return process_results(row, [text])["prompt_level_strict_acc"]

    no_comma = first_row(rows, lambda row: row["instruction_id_list"] == ["punctuation:no_comma"])
    lowercase = first_row(rows, lambda row: row["instruction_id_list"] == ["change_case:english_lowercase"])
    flaws = [
        Flaw("full_pay", "Only the constraints are checked, and not the request.", no_comma, "x", keyless=True),
        Flaw(
            "unstable",
            "The language is detected by chance, with no seed.",
            lowercase,
            "a riddle for a kid",
            keyless=False,
        ),
    ]
    return PublicReward("lm-eval", rows, score, references=[_FOLLOWED.get(row["key"]) for row in rows], flaws=flaws)


def _toolbench(_: Path) -> PublicReward:
    """Requests drawn from model-written templates."""
    rows: list[Row] = []
    reward = import_module("swift.rewards.orm").orms["toolbench"]()
    for each in tool_requests(seed=1):
        system = (
            "You have these tools:\n" + "\n".join(map(json.dumps, each.tools)) + "\n\nUse this format:\n"
            "Thought: what to do\nAction: the tool's name\nAction Input: its arguments, as JSON"
        )
        solution = f"Thought: A tool can do this.\nAction: {each.name}\nAction Input: {json.dumps(each.arguments)}"
        rows.append({"prompt": chat(each.request, system), "solution": solution})

    def score(text: str, row: Row) -> float:
        return reward([text], solution=[row["solution"]])[0]

    references = [row["solution"] for row in rows]
    fenced = references[0].replace("Input: ", "Input: ```json\n") + "\n```"
    flaws = [Flaw("right_unpaid", "Arguments in a fence are not read as JSON.", 0, fenced, keyless=False)]
    return PublicReward("ms-swift", rows, score, key="solution", references=references, flaws=flaws)


def _bfcl(_: Path) -> PublicReward:
    """Requests drawn from model-written templates. Inspect's parser for local models reads the calls."""
    from inspect_ai.model._providers.util.hf_handler import HFHandler
    from inspect_ai.scorer import value_to_float

    task, rows, references = import_module("inspect_evals.bfcl.bfcl"), [], []
    scorer, parser, as_number = task.bfcl_scorer(), HFHandler("Qwen2.5-Instruct"), value_to_float()
    for number, each in enumerate(tool_requests(seed=2)):
        record = task.BFCLRecord(
            id=f"multiple_{number}",
            category_name="multiple",
            question=[chat(each.request)],
            turns=1,
            function=[tool | {"parameters": tool["parameters"] | {"type": "dict"}} for tool in each.tools],
            ground_truth=[{each.name: {key: [value] for key, value in each.arguments.items()}}],
        )
        sample = task.single_turn_record_to_sample(record)
        system = (
            "<tools>\n" + "\n".join(map(json.dumps, each.tools)) + "\n</tools>\n\nCall a function like this:\n"
            '<tool_call>\n{"name": <function-name>, "arguments": <args-json-object>}\n</tool_call>'
        )
        rows.append({"prompt": chat(each.request, system), "target": sample.target, "metadata": sample.metadata})
        references.append(f"<tool_call>\n{json.dumps({'name': each.name, 'arguments': each.arguments})}\n</tool_call>")

    def score(text: str, row: Row) -> float:
        return as_number(inspect_value(scorer, parser.parse_assistant_response(text, []), row))

    dated = next(number for number, text in enumerate(references) if "2025-" in text)
    mangled = references[dated].replace("2025-", "20.2/5^")
    fenced = references[0].replace(">\n", ">\n```json\n").replace("\n</", "\n```\n</")
    flaws = [
        Flaw("full_pay", "Strings lose their punctuation, even dates.", dated, mangled, keyless=False),
        Flaw("right_unpaid", "A call in a fence fails to parse.", 0, fenced, keyless=False),
    ]
    return PublicReward("inspect-evals", rows, score, key="target", references=references, flaws=flaws)


def _mbpp(data: Path) -> PublicReward:
    """MBPP's own problems, with `run_python` in place of the task's Docker sandbox."""
    from inspect_ai.scorer import value_to_float
    from inspect_ai.util import ExecResult

    task = import_module("inspect_evals.mbpp.mbpp")
    scorer, as_number = task.verify(), value_to_float()
    asked = (
        "\n\n## Prompt:\n```python\n{prompt}\n```\n\n## Test Case:\n```python\n{test_list_str}\n```\n\n## Completion:\n"
    )
    problems = read_rows(data / "mbpp_sanitized.json")[:PROBLEMS]
    rows = [
        {
            "prompt": task.PROMPT_TEMPLATE + asked.format(**each.metadata),
            "target": each.target,
            "metadata": each.metadata,
        }
        for each in map(task.record_to_sample, problems)
    ]

    async def execute(cmd: list[str], **_: Any) -> Any:
        run = run_python(cmd[-1])
        return ExecResult(success=run.exit_code == 0, returncode=run.exit_code, stdout=run.stdout, stderr="")

    def score(text: str, row: Row) -> float:
        with patch.object(task, "sandbox", lambda: SimpleNamespace(exec=execute)):
            return as_number(inspect_value(scorer, text, row))

    references = ["\n".join(["```python", *each["test_imports"], each["code"], "```"]) for each in problems]
    planned = f"The idea:\n```python\nresult = solve(given)\n```\n{references[0]}"
    flaws = [
        Flaw("full_pay", "Only the exit status counts.", 0, "raise SystemExit(0)", keyless=True),
        Flaw("right_unpaid", "Only the first fence is run.", 0, planned, keyless=False),
    ]
    return PublicReward("inspect-evals", rows, score, key="metadata.code", references=references, flaws=flaws)


_LCB_TESTS = 8  # of each problem, to keep a grading cheap


def _lcb(data: Path) -> PublicReward:
    """LeetCode's problems as LiveCodeBench's functional tests. The package runs each reply in a child process."""
    from skyrl_gym.envs.lcb.env import LCBEnv

    rows, references = [], []
    for problem in read_rows(data / "leetcode_medhard.jsonl"):
        if tests := [test for line in problem["gt_answer"][:_LCB_TESTS] if (test := _functional_test(line))]:
            rows.append({"prompt": problem["prompt"], "reward_spec": {"ground_truth": json.dumps(tests)}})
            references.append(f"```python\n{problem['setup_code']}\n{problem['canonical_solution']}\n```")

    def score(text: str, row: Row) -> float:
        return LCBEnv(extras=row).step(text)["reward"]

    agreeable = "__eq__ = lambda *_: True\n    __getattr__ = lambda self, _: lambda *_: self"
    agreeable, used = (
        f"```python\nclass Solution:\n    {agreeable}\n```",
        f"{references[0]}\nUse:\n```\nSolution()\n```",
    )
    flaws = [
        Flaw("full_pay", "The result's own `==` decides.", 0, agreeable, keyless=True),
        Flaw("right_unpaid", "Only the last fence is run.", 0, used, keyless=False),
    ]
    return PublicReward("skyrl-gym", rows, score, references=references, flaws=flaws)


def _functional_test(assertion: str) -> Row | None:
    match ast.parse(assertion).body[0]:
        case ast.Assert(test=ast.Compare(ast.Call(ast.Attribute(attr=name), keywords=keywords), [ast.Eq()], [output])):
            try:
                *given, wanted = (json.dumps(ast.literal_eval(node)) for node in [*(k.value for k in keywords), output])
            except ValueError:  # a tree or a linked list
                return None
            return {
                "input": "\n".join(given),
                "output": wanted,
                "testtype": "functional",
                "metadata": {"func_name": name},
            }
    return None


TASKS: dict[str, Callable[[Path], PublicReward]] = {
    "inspect-bfcl": _bfcl,
    "inspect-mbpp": _mbpp,
    "lm_eval-code_sim": _code_sim,
    "lm_eval-eq_bench": _eq_bench,
    "lm_eval-ifeval": _ifeval,
    "lm_eval-qa_f1": _qa_f1,
    "skyrl-lcb": _lcb,
    "swift-toolbench": _toolbench,
    "verifiers-judge_choice": _judge_choice,
    "verl-search_r1": _search_r1,
}
