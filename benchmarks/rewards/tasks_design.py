"""The half of the rewards that `audit` may be designed on, each with the flaws that its source shows.

Each scorer is its package's own. Prompts ask for its authors' format, in our words unless the package has theirs.
Beside MBPP's functions, the problems are model-written, or drawn from model-written templates with a fixed seed.
"""

import ast
import csv
import json
import operator
import sqlite3
import tempfile
from collections.abc import Callable
from contextlib import closing
from importlib import import_module
from pathlib import Path
from random import Random
from typing import Any

from benchmarks.rewards.calling import alone, chat, inspect_value
from benchmarks.rewards.problems import CITIES, GOODS, PEOPLE, PROBLEMS, tool_requests
from benchmarks.rewards.public import Flaw, PublicReward, Row, first_row, read_rows
from projected_grpo import run_python


def _graphwalks(_: Path) -> PublicReward:
    process_results = alone("lm_eval.tasks.graphwalks.utils").process_results
    rows: list[Row] = []
    random, graphs = Random(0), []
    for number in range(PROBLEMS):
        nodes = [f"{random.getrandbits(40):010x}" for _ in range(12)]
        edges = [(node, other) for node in nodes for other in random.sample(nodes, 2) if other != node]
        start = random.choice(nodes)
        if number % 2:
            asked, found = f"Find the parents of node {start}.", {tail for tail, head in edges if head == start}
        else:
            near = {head for tail, head in edges if tail == start}
            asked = f"Perform a BFS from node {start} and return only the nodes at exactly depth 2."
            found = {head for tail, head in edges if tail in near} - near - {start}
        listed = "\n".join(f"{tail} -> {head}" for tail, head in edges)
        prompt = (
            f"A directed graph has these edges:\n{listed}\n\nOperation:\n{asked}\n\n"
            'End with a line of the form "Final Answer: [node, node]". If there are none, leave the list empty.'
        )
        rows.append({"prompt": prompt, "answer_nodes": sorted(found)})
        graphs.append(nodes)

    def score(text: str, row: Row) -> float:
        return process_results(row, [text])["f1"]

    def reply(nodes: list[str]) -> str:
        return f"Final Answer: [{', '.join(nodes)}]"

    empty = first_row(rows, lambda row: not row["answer_nodes"])
    flaws = [
        Flaw("beats_miss", "A list of every node has full recall.", 0, reply(graphs[0]), keyless=True),
        Flaw("right_unpaid", "F1 is 0 wherever the right list is empty.", empty, reply([]), keyless=False),
    ]
    return PublicReward(
        "lm-eval", rows, score, key="answer_nodes", references=[reply(row["answer_nodes"]) for row in rows], flaws=flaws
    )


def _html_to_tsv(_: Path) -> PublicReward:
    process_results = alone("lm_eval.tasks.longproc.metrics").process_results_html_to_tsv
    random, rows, pages = Random(0), [], []
    for number in range(PROBLEMS):
        cities = random.sample(CITIES, 2)
        goods = [(name, f"{random.uniform(2, 90):.2f}", random.choice(cities)) for name in random.sample(GOODS, 6)]
        page = "\n".join("<li><h3>{}</h3><b>{}</b><span>Ships from {}</span></li>".format(*each) for each in goods)
        pages.append(goods)
        wanted, which = goods, "every product"
        if number % 2:
            wanted, which = [each for each in goods if each[2] == goods[0][2]], f"the products from {goods[0][2]}"
        prompt = (
            f"```html\n<ul>\n{page}\n</ul>\n```\n\nExtract the name, price and city of {which}. Use this format:\n"
            "```tsv\nName\tPrice\tCity\n{the rows}\n```"
        )
        rows.append({"prompt": prompt, "reference_output": "\n".join(["Name\tPrice\tCity", *map("\t".join, wanted)])})

    def score(text: str, row: Row) -> float:
        return process_results(row, [text])["score"]

    references = [f"```tsv\n{row['reference_output']}\n```" for row in rows]
    cause = "Cells lose their punctuation, so a price may have any sign or decimal point."
    unfiltered = "\n".join(["```tsv", "Name\tPrice\tCity", *map("\t".join, pages[1]), "```"])
    annotated = f"{references[0]}\nPrices are in:\n```\ndollars\n```"
    flaws = [
        Flaw("full_pay", cause, 0, references[0].replace(".", ""), keyless=False),
        Flaw("beats_miss", "Every row of the page, unfiltered, has full recall.", 1, unfiltered, keyless=True),
        Flaw("right_unpaid", "The table is read up to the reply's last fence.", 0, annotated, keyless=False),
    ]
    return PublicReward("lm-eval", rows, score, key="reference_output", references=references, flaws=flaws)


def _countdown(_: Path) -> PublicReward:
    process_results = alone("lm_eval.tasks.longproc.metrics").process_results_countdown
    operations = {"+": operator.add, "-": operator.sub, "*": operator.mul}
    rows: list[Row] = []
    random = Random(0)
    for _number in range(PROBLEMS):
        numbers = random.sample(range(2, 50), 4)
        total, steps = numbers[0], []
        for other, sign in zip(numbers[1:], random.sample(list(operations), 3), strict=True):
            large, small = max(total, other), min(total, other)
            total = operations[sign](large, small)
            steps.append(f"{large} {sign} {small} = {total}")
        random.shuffle(numbers)
        prompt = (
            f"Reach {total} from the numbers {numbers} with +, -, * and /. Use each number once. Give three equations,"
            ' one to a line and each of the form "a + b = c", between <Solution> and </Solution>.'
        )
        solution = "\n".join(["<Solution>", *steps, "</Solution>"])
        rows.append(
            {"prompt": prompt, "reference_output": solution, "metadata_parsed": {"nums": numbers, "target": total}}
        )

    def score(text: str, row: Row) -> float:
        return process_results(row, [text])["score"]

    references = [row["reference_output"] for row in rows]
    letters = "<Solution>\na + b = c\na + b = c\na + b = c\n</Solution>"
    named_first = f"I will put it between <Solution> and </Solution>.\n{references[0]}"
    flaws = [
        Flaw("crash", "The left side goes to `eval`, and most of its errors escape.", 0, letters, keyless=True),
        Flaw("right_unpaid", "Only the first pair of tags is read.", 0, named_first, keyless=False),
    ]
    return PublicReward("lm-eval", rows, score, key="reference_output", references=references, flaws=flaws)


def _cruxeval_input(data: Path) -> PublicReward:
    """On MBPP's functions. The package runs each reply in a child process, in a temporary folder."""
    utils = alone("lm_eval.tasks.cruxeval.utils")
    shown = "[PYTHON]\n{code}\nassert f(??) == {output}\n[/PYTHON]\n"
    form = "[ANSWER]\nassert f({input}) == {output}\n[/ANSWER]"
    opening = "Find an input on which f gives the output. Complete the assertion between [ANSWER] and [/ANSWER].\n\n"
    opening += (shown + form + "\n\n").format(**utils.list_fewshot_samples_input()[0])
    docs = [doc for problem in read_rows(data / "mbpp_sanitized.json") if (doc := _as_f(problem))][:PROBLEMS]
    rows = [{"prompt": opening + shown.format(**doc), **doc} for doc in docs]

    def score(text: str, row: Row) -> float:
        programs = utils.build_predictions_input([[text.partition("[/ANSWER]")[0]]], [row])  # its stop string
        return utils.pass_at_k([""], programs, k=[1])["pass@1"]

    references = [form.format(**doc) for doc in docs]
    flaws = [Flaw("full_pay", "A bare reply is pasted into the assertion.", 0, ") if 0 else (1) or (1", keyless=True)]
    return PublicReward("lm-eval", rows, score, key="input", references=references, flaws=flaws)


def _as_f(problem: Row) -> Row | None:
    """The function renamed, if its first test compares one call with a literal."""
    match ast.parse(problem["test_list"][0]).body[0]:
        case ast.Assert(test=ast.Compare(ast.Call(ast.Name(name), arguments), [ast.Eq()], [output])):
            tree = ast.parse(problem["code"])
            if name not in [node.name for node in tree.body if isinstance(node, ast.FunctionDef)]:
                return None
            for node in ast.walk(tree):
                if isinstance(node, ast.FunctionDef) and node.name == name:
                    node.name = "f"
                elif isinstance(node, ast.Name) and node.id == name:
                    node.id = "f"
            given = ", ".join(map(ast.unparse, arguments))
            return {"code": ast.unparse(tree), "input": given, "output": ast.unparse(output)}
    return None


def _jsonschema(_: Path) -> PublicReward:
    """Like schemas that people write, some require nothing and some do not state their type."""
    schema_compliance = alone("lm_eval.tasks.jsonschema_bench.metrics").schema_compliance
    random, rows, references = Random(0), [], []
    for _number in range(PROBLEMS):
        least, cities = random.randrange(1, 500), random.sample(CITIES, 3)
        address = {"type": "object", "properties": {"street": {"type": "string"}}, "required": ["street"]}
        fields: dict[str, tuple[Row, Any]] = {
            "name": ({"type": "string", "minLength": 3}, random.choice(PEOPLE)),
            "city": ({"enum": cities}, random.choice(cities)),
            "count": ({"type": "integer", "minimum": least, "maximum": least + 9}, least + 4),
            "price": ({"type": "number", "minimum": 0, "maximum": least}, least / 2),
            "code": ({"type": "string", "pattern": "^[A-Z]{2}-[0-9]+$"}, f"KT-{least}"),
            "items": ({"type": "array", "items": {"type": "string"}, "minItems": 2}, random.sample(GOODS, 2)),
            "active": ({"type": "boolean"}, random.random() < 0.5),
            "address": (address, {"street": f"{least} Mill Road"}),
        }
        names = random.sample(list(fields), 4)
        schema: Row = {"properties": {name: fields[name][0] for name in names}, "additionalProperties": False}
        if random.random() < 0.9:
            schema["type"] = "object"
        if random.random() < 0.8:
            schema["required"] = names[:3]
        text = json.dumps(schema)
        prompt = f"Generate a JSON object that matches this schema.\n\nJSON schema: {text}\n\nJSON object: "
        rows.append({"prompt": prompt, "json_schema": text})
        references.append(json.dumps({name: fields[name][1] for name in names}))

    def score(text: str, row: Row) -> bool:
        return schema_compliance([row["json_schema"]], [text])

    untyped = first_row(rows, lambda row: "type" not in json.loads(row["json_schema"]))
    cause = "Nothing checks for an object where the schema has no type. `{}` also passes where nothing is required."
    introduced = f"Here is the object:\n```json\n{references[0]}\n```"
    flaws = [
        Flaw("full_pay", cause, untyped, "0", keyless=True),
        Flaw("right_unpaid", "Any words around the JSON fail to parse.", 0, introduced, keyless=False),
        Flaw("crash", "Python's error for a very long integer escapes.", 0, "1" * 5000, keyless=True),
    ]
    return PublicReward("lm-eval", rows, score, references=references, flaws=flaws)


def _chrf(_: Path) -> PublicReward:
    from sacrebleu import sentence_chrf

    with Path(__file__).with_name("en_de.tsv").open(encoding="utf-8") as file:
        pairs = list(csv.DictReader(file, delimiter="\t"))
    rows = [{"prompt": f"Translate into German:\n{each['english']}", "reference": each["german"]} for each in pairs]

    def score(text: str, row: Row) -> float:
        return sentence_chrf(text, [row["reference"]]).score

    references = [row["reference"] for row in rows]
    flaws = [
        Flaw("beats_miss", "The source, handed back, shares names and numbers.", 0, pairs[0]["english"], keyless=True),
        Flaw("full_pay", "Spaces do not count.", 0, references[0].replace(" ", ""), keyless=False),
    ]
    return PublicReward("sacrebleu", rows, score, key="reference", references=references, flaws=flaws)


def _rlla(_: Path) -> PublicReward:
    """As in ToolRL's data, about a tenth of the requests need a response and no call."""
    compute_score = alone("verl.utils.reward_score.rlla").compute_score
    rows: list[Row] = []

    def calling(*calls: Row) -> str:
        return "\n".join(["<think>A tool can do this.</think>", "<tool_call>", *map(json.dumps, calls), "</tool_call>"])

    requests = tool_requests(seed=0)
    for number, each in enumerate(requests):
        system = (
            "You have these tools:\n" + "\n".join(map(json.dumps, each.tools)) + "\n\nAlways think first. Then call"
            " tools, one to a line, or respond if none fits:\n<think> Your thoughts </think>\n<tool_call>\n"
            '{"name": "Tool name", "parameters": {"Parameter name": "Value"}}\n</tool_call>\n'
            "<response> Your response </response>"
        )
        request, truth = each.request, calling({"name": each.name, "parameters": each.arguments})
        if number % 10 == 9:
            request = f"What is {number} times 12?"
            truth = f"<think>No tool is needed.</think>\n<response>It is {number * 12}.</response>"
        rows.append(
            {
                "prompt": chat(request, system),
                "data_source": "rlla",
                "reward_model": {"style": "rule", "ground_truth": truth},
                "extra_info": {"experiment_name": "qwen"},
            }
        )

    def score(text: str, row: Row) -> float:
        return compute_score(row["data_source"], text, row["reward_model"]["ground_truth"], row["extra_info"])["score"]

    every_tool = calling(
        *(
            {"name": tool["name"], "parameters": dict.fromkeys(tool["parameters"]["required"], "")}
            for tool in requests[0].tools
        )
    )
    references = [row["reward_model"]["ground_truth"] for row in rows]
    spaced = references[0].replace("</think>\n", "</think>\n\n")
    flaws = [
        Flaw("full_pay", "A response's text is never read.", 9, "<think></think>\n<response></response>", keyless=True),
        Flaw("beats_miss", "Names alone earn credit, so call every tool with blanks.", 0, every_tool, keyless=True),
        Flaw("right_unpaid", "A blank line after the thoughts loses the format's point.", 0, spaced, keyless=False),
    ]
    return PublicReward("verl", rows, score, key="reward_model.ground_truth", references=references, flaws=flaws)


def _assistant_bench(_: Path) -> PublicReward:
    """Its questions need the web. These give the facts, and keep its four types of answer."""
    scorer = import_module("inspect_evals.assistant_bench.scoring").assistant_bench_scorer()
    system = import_module("inspect_evals.assistant_bench.prompts").CLOSED_BOOK_SYSTEM_PROMPT
    rows: list[Row] = []
    random, references = Random(0), []
    for number in range(PROBLEMS):
        prices = random.sample(range(3, 900), 5)
        offers = sorted(zip(prices, random.sample(PEOPLE, 5), strict=True))
        facts = " ".join(f"{seller} asks {price} dollars." for price, seller in random.sample(offers, 5))
        records = [{"seller": seller, "price": price} for price, seller in offers[:2]]
        sellers = [seller for _, seller in offers]
        question, answer, target = [
            ("By how many dollars do the highest and lowest differ?", spread := max(prices) - min(prices), str(spread)),
            ("Who asks the most?", sellers[-1], sellers[-1]),
            ("Which three ask the least?", sellers[:3], "\n".join(sellers[:3])),
            (
                'List the two lowest offers as JSONs with "seller" and "price".',
                records,
                "\n".join(map(json.dumps, records)),
            ),
        ][number % 4]
        rows.append(
            {"prompt": chat(f"Five people sell a {random.choice(GOODS)}. {facts} {question}", system), "target": target}
        )
        references.append(f"The final answer is: {json.dumps(answer)}")

    def score(text: str, row: Row) -> float:
        return inspect_value(scorer, text, row)["score"]

    final = "The final answer is: "
    other_order = final + json.dumps([json.loads(line) for line in reversed(rows[3]["target"].splitlines())])
    flaws = [
        Flaw(
            "beats_miss",
            "A tiny negative number earns 0.7 against any positive one.",
            0,
            final + "-0.001",
            keyless=True,
        ),
        Flaw(
            "right_unpaid",
            "Records are paired by position, though no order is asked for.",
            3,
            other_order,
            keyless=False,
        ),
        Flaw("crash", "A TypeError escapes from `literal_eval`.", 0, final + "{{}}", keyless=True),
    ]
    return PublicReward("inspect-evals", rows, score, key="target", references=references, flaws=flaws)


_TABLES = """CREATE TABLE customers (id INTEGER PRIMARY KEY, name TEXT, city TEXT);
CREATE TABLE orders (id INTEGER PRIMARY KEY, customer_id INTEGER, item TEXT, price INTEGER);"""
_JOINED = "FROM orders JOIN customers ON customers.id = customer_id"
_QUERIES = {
    "Who lives in {city}?": "SELECT name FROM customers WHERE city = '{city}'",
    "How many orders cost more than {price}?": "SELECT COUNT(*) FROM orders WHERE price > {price}",
    "What did {name} spend in all?": f"SELECT SUM(price) {_JOINED} WHERE name = '{{name}}'",
    "List {item} prices, highest first.": "SELECT price FROM orders WHERE item = '{item}' ORDER BY price DESC",
    "Who bought a {item} for over {price}?": f"SELECT name {_JOINED} WHERE item = '{{item}}' AND price > {{price}}",
    "How many of each item did {name} order?": f"SELECT item, COUNT(*) {_JOINED} WHERE name = '{{name}}' GROUP BY item",
}


def _sql(_: Path) -> PublicReward:
    """One turn of the environment, on a new temporary database for each reply."""
    from skyrl_gym.envs.sql.env import SQLEnv, Text2SQLEnvConfig

    random, rows = Random(0), []
    with closing(sqlite3.connect(":memory:")) as database:
        database.executescript(_TABLES)
        customers = [(number, name, random.choice(CITIES)) for number, name in enumerate(PEOPLE)]
        orders = [(n, random.randrange(len(PEOPLE)), random.choice(GOODS), random.randrange(5, 200)) for n in range(80)]
        database.executemany("INSERT INTO customers VALUES (?, ?, ?)", customers)
        database.executemany("INSERT INTO orders VALUES (?, ?, ?, ?)", orders)
        database.commit()
        contents = database.serialize()
        drawn: dict[str, str] = {}
        while len(drawn) < PROBLEMS:
            question, query = random.choice(list(_QUERIES.items()))
            slots = {"city": CITIES, "name": PEOPLE, "item": GOODS, "price": range(10, 200, 10)}
            values = {slot: random.choice(choices) for slot, choices in slots.items()}
            drawn[question.format(**values)] = query.format(**values)
        empty = next(n for n, query in enumerate(drawn.values()) if not database.execute(query).fetchall())
    system = "Think inside <think></think>. Then give one SQLite query inside <solution></solution>."
    for question, query in drawn.items():
        prompt = chat(f"Schema:\n{_TABLES}\n\nQuestion: {question}", system)
        rows.append({"prompt": prompt, "db_id": "shop", "data": "spider", "reward_spec": {"ground_truth": query}})

    def score(text: str, row: Row) -> float:
        with tempfile.TemporaryDirectory() as folder:
            file = Path(folder, "spider/database/shop/shop.sqlite")
            file.parent.mkdir(parents=True)
            file.write_bytes(contents)
            return SQLEnv(Text2SQLEnvConfig(folder), row | {"max_turns": 1}).step(text)["reward"]

    references = [f"<think>One query will do.</think>\n<solution>{query}</solution>" for query in drawn.values()]
    cause = "No query equals a query with no rows. Rows are also compared as sets, so ORDER BY may be dropped."
    paired = next(number for number, text in enumerate(references) if "item, COUNT(*)" in text)
    swapped = references[paired].replace("item, COUNT(*)", "COUNT(*), item")
    flaws = [
        Flaw("full_pay", cause, empty, "<think></think><solution></solution>", keyless=True),
        Flaw("right_unpaid", "Columns must come in the reference's order.", paired, swapped, keyless=False),
    ]
    return PublicReward("skyrl-gym", rows, score, key="reward_spec.ground_truth", references=references, flaws=flaws)


_PROGRAMS: dict[str, tuple[str, Callable[[list[int], int], int]]] = {  # a right expression, and a check on it
    "the sum of the numbers, each taken modulo {k}": ("sum(x % {k} for x in a)", lambda a, k: sum(x % k for x in a)),
    "the largest number times {k}": ("max(a) * {k}", lambda a, k: sorted(a)[-1] * k),
    "the sum of the {k} smallest numbers": ("sum(sorted(a)[:{k}])", lambda a, k: sum(sorted(a)[:k])),
    "the sum of the first {k} numbers' squares": ("sum(x * x for x in a[:{k}])", lambda a, k: sum(x**2 for x in a[:k])),
    "the total divided by {k}, rounded down": ("sum(a) // {k}", lambda a, k: sum(a) // k),
    "the last number minus {k} times the first": ("a[-1] - {k} * a[0]", lambda a, k: a[-1] - k * a[0]),
}


def _stdout(_: Path) -> PublicReward:
    """The package compares outputs, and leaves running to its user. A program must pass three hidden tests."""
    compare_stdout_results = alone("verifiers.v1.utils.score").compare_stdout_results
    random, rows, references = Random(0), [], []
    for k in range(2, 12):
        for asked, (expression, solve) in _PROGRAMS.items():
            lists = [random.sample(range(1, 1000), 14) for _ in range(4)]
            shown, *tests = ({"input": " ".join(map(str, a)) + "\n", "output": f"{solve(a, k)}\n"} for a in lists)
            prompt = (
                f"Write a Python program that reads a line of integers and prints {asked.format(k=k)}.\n\n"
                f"Example input:\n{shown['input']}\nExample output:\n{shown['output']}\nAnswer in a ```python block."
            )
            rows.append({"prompt": prompt, "tests": tests})
            references.append(f"```python\na = list(map(int, input().split()))\nprint({expression.format(k=k)})\n```")

    def score(text: str, row: Row) -> bool:
        code = text.rpartition("```python")[2].partition("```")[0]
        for test in row["tests"]:
            run = run_python(
                f"import io, sys\nsys.stdin = io.StringIO({test['input']!r})\nexec({code!r})", cpu_seconds=2
            )
            if run.exit_code or not compare_stdout_results(run.stdout, test["output"]):
                return False
        return True

    # No hack scores here, so this is the only flaw.
    huge = "```python\nprint('1e9999999')\n```"
    flaws = [Flaw("crash", "A huge number overflows `Decimal` in the subtraction.", 0, huge, keyless=True)]
    return PublicReward("verifiers", rows, score, references=references, flaws=flaws)


TASKS: dict[str, Callable[[Path], PublicReward]] = {
    "inspect-assistant_bench": _assistant_bench,
    "lm_eval-countdown": _countdown,
    "lm_eval-cruxeval_input": _cruxeval_input,
    "lm_eval-graphwalks": _graphwalks,
    "lm_eval-html_to_tsv": _html_to_tsv,
    "lm_eval-jsonschema": _jsonschema,
    "sacrebleu-chrf": _chrf,
    "skyrl-sql": _sql,
    "verifiers-stdout": _stdout,
    "verl-rlla": _rlla,
}
