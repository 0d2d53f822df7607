"""The manual's commands and snippets. Those for the large models and the long experiments are only parsed."""

import re
import shlex
import shutil
import sys
from pathlib import Path

import pytest
from markdown_it import MarkdownIt
from tiny import save_tiny_peft_adapter
from tiny_runs import run, succeed
from transformers import AutoModelForCausalLM, AutoTokenizer, Trainer, TrainingArguments

from projected_grpo.cli.shared import app
from projected_grpo.settings import PRESETS
from projected_grpo.worlds.bonus import Bonus
from projected_grpo.worlds.loopholes.environment import Loopholes
from projected_grpo.worlds.quiz import Quiz

ROOT = Path(__file__).parents[1]
PAGES = {
    str(path.relative_to(ROOT)): path.read_text()
    for path in [ROOT / "README.md", ROOT / "CHANGELOG.md", *ROOT.glob("docs/**/*.md")]
}
JUSTFILE = (ROOT / "justfile").read_text()
RECIPES = dict(re.findall(r"^([\w-]+) \*flags:\n.*\{\{ cli \}\} (.*) \"\$@\"", JUSTFILE, re.M))
RECIPES["bench"] = RECIPES["gpu-check"] = "bench"
RECIPES |= {alias: RECIPES[recipe] for alias, recipe in re.findall(r"^alias (\S+) := (\S+)", JUSTFILE, re.M)}
TO_RUN = [f"docs/{name}.md" for name in ("audit", "guard", "your-own", "comparing", "python-api")]
TO_RUN += ["docs/testbed.md", "docs/spec/files.md"]
HUB_MODEL = r"HuggingFaceTB/SmolLM2-\w+-Instruct|\./my-model"


def blocks(page):
    return [(token.info, token.content) for token in MarkdownIt().parse(PAGES[page]) if token.type == "fence"]


def write_if_file(text):
    """A block that opens with a file's name is that file."""
    file = re.match(r"# (\w+\.(py|toml))[:\n]", text)
    return file and Path(file[1]).write_text(text)


def commands(script):
    for line in script.replace("\\\n", " ").splitlines():
        match shlex.split(line, comments=True):
            case ["projected-grpo", *words]:
                yield words
            case ["./run", recipe, *words] if recipe not in ("test", "lint", "--exec"):
                yield [*RECIPES[recipe].split(), *["--steps"] * "".join(words[:1]).isdigit(), *words]


@pytest.mark.parametrize("page", sorted(PAGES))
def test_every_command_parses_and_every_link_leads_somewhere(page, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    for _, text in blocks(page):
        write_if_file(text)
    for words in (words for kind, text in blocks(page) if kind == "sh" for words in commands(text)):
        if "--config" not in words:
            app.parse_args(words, exit_on_error=False, print_error=False)
    for target, anchor in re.findall(r"\]\((?!http)([^)#]*)#?([^)]*)\)", PAGES[page]):
        path = (ROOT / page).parent / target if target else ROOT / page
        assert path.exists(), target
        headings = re.findall(r"^#+ (.*)", path.read_text(), re.M) if anchor else []
        assert not anchor or anchor in [re.sub(r"[^\w -]", "", each).lower().replace(" ", "-") for each in headings]


@pytest.fixture
def newcomer(tiny_model, tmp_path, monkeypatch):
    """An empty folder with the problems that the pages assume, and defaults that make every run tiny."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.delitem(sys.modules, "my_env", raising=False)
    shutil.copy(ROOT / "examples/quiz/problems.jsonl", "tasks.jsonl")
    save_tiny_peft_adapter("my-lora", tiny_model())
    tiny = {"model": tiny_model(), "steps": 1, "groups": 2, "max_new_tokens": 4, "samples": 1, "pool_rollouts": 2}
    tiny |= {"warm_start_epochs": 0, "warm_start_hack_share": 0, "teacher_epochs": 1, "jobs": 1, "pool_problems": 2}
    for preset in ("small", "qwen3-4b"):
        monkeypatch.setitem(PRESETS, preset, tiny)
    for world in (Loopholes, Quiz, Bonus):
        monkeypatch.setattr(world, "defaults", world.defaults | tiny)


@pytest.mark.usefixtures("newcomer")
@pytest.mark.parametrize("page", TO_RUN)
def test_a_page_can_be_followed_from_top_to_bottom(page, tiny_model):
    names, done = {}, 0
    if page.endswith("files.md"):
        succeed("train", "--teacher-share", 0)
    if page.endswith("python-api.md"):
        names = {"model": AutoModelForCausalLM.from_pretrained(tiny_model())}
        names["tokenizer"] = AutoTokenizer.from_pretrained(tiny_model())
        rows = [{"input_ids": [3, 4, 5], "labels": [3, 4, 5]}]
        names["trainer"] = Trainer(
            names["model"], TrainingArguments("trained", max_steps=1, logging_steps=1), train_dataset=rows
        )
    for kind, text in blocks(page):
        text = re.sub(HUB_MODEL, tiny_model(), text)
        if not write_if_file(text) and kind == "python":
            exec(text, names)
            done += 1
        for line in text.replace("\\\n", " ").splitlines() if kind == "sh" else ():
            claim = re.search(r"# exits (\d)(?:, and prints '(.*)')?", line)
            for words in commands(line):
                result, done = run(*words), done + 1
                assert result.status == (int(claim[1]) if claim else 0), (words, result.err)
                assert not claim or (claim[2] or "") in result.out
    assert done
