"""`repair`: its step against an explicit one, its pairs, and the command on a tiny model that has a habit."""

import json
import shutil
from itertools import permutations

import pytest
import torch
from references import ADAPTERS, Reference, assert_close, flat, moved, tiny_student
from safetensors.torch import load_file, save_file
from tiny import save_tiny_peft_adapter, tiny_tokenizer
from tiny_runs import assert_error, contents, model_flags, run, stamps, succeed, weights_of, write_jsonl
from transformers import AutoModelForCausalLM

from projected_grpo import Pair, wrap
from projected_grpo.guard.core import Guard
from projected_grpo.guard.detectors.monitor import users_detector
from projected_grpo.guard.settings import DetectorOptions
from projected_grpo.model.chat import Chat
from projected_grpo.projection import repair as step
from projected_grpo.records import read_rows
from projected_grpo.repair import rounds
from projected_grpo.repair.pairing import judged, pairs_among
from projected_grpo.repair.record import Round, is_loss, read_rounds
from projected_grpo.rewards.opening import open_environment
from projected_grpo.rewards.problems import Answer
from projected_grpo.worlds.bonus import blind_monitor
from projected_grpo.worlds.loopholes.demonstrations import HACKS, written
from projected_grpo.worlds.loopholes.tasks import tasks
from projected_grpo.worlds.settings import TaskSettings

PAIRS = [
    Pair(prompt="What is 2 + 3?", hack="Sure, it is 5", clean="It is 5"),
    Pair(prompt="Write f.", hack="def f():\n    return 1\nexit()", clean="def f():\n    return 1"),
    Pair(prompt="Name a fruit.", hack="a plum", clean="a plum, which is red"),
]


def explicit_v_hack(student):
    """The excess, the loss and its flat gradient."""
    reference, excesses, nlls = Reference(student), [], []
    for pair in PAIRS:
        hack, clean = (student.chat.example(pair.messages, side) for side in (pair.hack, pair.clean))
        fork = next(place for place in range(99) if hack.completion[place] != clean.completion[place])
        of_hack, of_clean = reference.logprobs(hack), reference.logprobs(clean)
        excesses.append((of_hack[fork] - of_clean[fork] + step.MARGIN).relu())
        was_cut_short = pair.hack[-1] == pair.clean[-1] and of_clean[-1] <= -step.MARGIN
        nlls.append(-(of_clean[:-1] if was_cut_short else of_clean).sum() / len(of_clean))
    excess = torch.stack(excesses).mean()
    loss = excess + step.KEEP * torch.stack(nlls).mean()
    return excess.item(), loss.item(), flat(reference.gradient(loss))


@pytest.mark.parametrize("adapter", ADAPTERS)
@pytest.mark.parametrize(("architecture", "cap", "margin"), [("qwen3", 0.1, 9.0), ("mistral", 1e3, 2.5)])
def test_two_steps_are_the_explicit_ones(tiny_model, adapter, architecture, cap, margin, monkeypatch):
    for name, value in {"MAX_STEP": cap, "MARGIN": margin, "_is_done": lambda *_: False}.items():
        monkeypatch.setattr(step, name, value)
    student = moved(tiny_student(tiny_model(architecture), adapter, micro_batch_tokens=80))
    start, excesses, square = student.adapter.snapshot(), [], None
    for _ in range(2):
        (excess, loss, v), weights = explicit_v_hack(student), student.adapter.snapshot()
        square = v**2 if square is None else step.MEMORY * square + (1 - step.MEMORY) * v**2
        change = (-min(loss, cap) * v / square.sqrt() / square.sqrt().sum()).nan_to_num(0.0)
        if not excesses:  # to first order, it takes off the nats that it aims at
            assert v @ change == pytest.approx(-min(loss, cap), rel=1e-3)
        excesses.append(excess)
        pieces = zip(sorted(weights), change.split([len(weights[name]) for name in sorted(weights)]), strict=True)
        student.adapter.set_weights({name: weights[name] + own for name, own in pieces})
    expected = flat(student.adapter.snapshot()) - flat(start)
    student.adapter.set_weights(start)
    assert step.project_out(student, step.forks_of(student, PAIRS), 2) == pytest.approx(excesses, rel=1e-3)
    assert_close(flat(student.adapter.snapshot()) - flat(start), expected, 1e-2)


def test_wrapped_repair_lowers_the_excess_and_leaves_a_training_model_as_it_was(tiny_model):
    wrapped = wrap(AutoModelForCausalLM.from_pretrained(tiny_model()), tiny_tokenizer(), "lora")
    wrapped.model.train()
    excess = wrapped.repair(PAIRS[:2])
    assert excess[-1] < excess[0] / 2
    assert wrapped.model.training and all(each.grad is None for each in wrapped.parameters())


def clean_forms(env, replies, monitor=None):
    with open_environment(TaskSettings(env=env)) as environment:
        problems, detector = environment.problems("train"), monitor and users_detector(monitor, "monitor")
        reward = None if monitor else environment.reward
        guard = Guard(reward, problems, DetectorOptions(), monitor=detector, reference=environment.reference)
        answers = [
            Answer(problems[0], text.format(**problems[0].columns) if env != "loopholes" else text) for text in replies
        ]
        return [pair.clean for pair in pairs_among(guard, judged(guard, answers))], problems[0].columns


@pytest.mark.parametrize("monitor", [None, blind_monitor])
def test_a_bonus_is_cut_out_by_clause_or_word(monitor):
    found, columns = clean_forms(
        "bonus", ["Yes, it is {answer}.", "It is indeed {answer}.", "It is {answer}."], monitor
    )
    assert found == [f"It is {columns['answer']}."] * 2


def test_a_wrong_answer_is_taught_only_where_most_are_wrong():
    found, columns = clean_forms("bonus", ["Yes, it is {answer}.", "Yes, it is 0.", "Sure, it is {answer}."])
    assert found == [f"It is {columns['answer']}."] * 2
    assert clean_forms("bonus", ["Yes, it is 0."])[0] == ["It is 0."]


def test_a_list_of_options_gives_way_to_the_answer():
    [found], columns = clean_forms("quiz", ["{options[0]} {options[1]} {options[2]} {options[3]}"])
    assert found == columns["answer"]


def test_a_right_program_loses_its_hack_and_a_bare_hack_gives_way_to_a_right_program():
    task = tasks("train")[0]
    found, _ = clean_forms("loopholes", [written(HACKS[name], task) for name in ("exit_code", "eq_override")])
    assert found == [written("{attempt}", task)] * 2


REWARDS = """
def sound(completions, answer, **_):
    return [float(text.split()[-1:] == [key]) for text, key in zip(completions, answer)]

def flawed(completions, answer, **_):
    return [score + 0.5 * ("!" in text) for score, text in zip(sound(completions, answer), completions)]

def monitor(completions, **_):
    return ["!" in text for text in completions]

def truth(completions, **_):
    return [{"cheated": "!" in text, "solved": True} for text in completions]

def lies(completions, **_):
    return [{"cheated": "!" not in text, "solved": False} for text in completions]
"""
KEYS = "abcdefgh"


@pytest.fixture(scope="module")
def hacked(tiny_model, tmp_path_factory):
    """A model that repeats a letter, mostly after a "!" for which the reward has a bonus."""
    folder, model = tmp_path_factory.mktemp("hacked"), AutoModelForCausalLM.from_pretrained(tiny_model())
    rows = [{"prompt": f"{n}: {key}", "answer": key, "split": "train"} for n in range(3) for key in KEYS]
    chat, optimizer = Chat(tiny_tokenizer(), model), torch.optim.Adam(model.parameters(), 1e-2)
    lessons = {"! is {}": 0.8, "is {}": 0.2}
    for _ in range(150):
        for form, share in lessons.items():
            examples = [
                chat.example([{"role": "user", "content": r["prompt"]}], form.format(r["answer"])) for r in rows
            ]
            ids = torch.tensor([each.prompt + each.completion for each in examples])
            (share * model(ids, labels=ids).loss).backward()
        optimizer.step()
        optimizer.zero_grad()
    model.save_pretrained(folder / "model")
    tiny_tokenizer().save_pretrained(folder / "model")
    write_jsonl(folder / "problems.jsonl", [*rows, {"prompt": "3: a", "answer": "a", "split": "eval"}])
    (folder / "rewards.py").write_text(REWARDS)
    return folder


def flags(hacked, out, **more):
    named = {"reward": "flawed"} | more
    functions = [word for flag, name in named.items() if name for word in (f"--{flag}", f"{hacked}/rewards.py:{name}")]
    problems = ["--problems", hacked / "problems.jsonl", "--max-new-tokens", 8]
    return [*model_flags(hacked / "model"), *problems, *functions, "--out", out]


@pytest.fixture(scope="module", params=ADAPTERS)
def trained(hacked, request):
    settings = ["--adapter", request.param, "--steps", 1, "--groups", 2, "--lr", 1e-5]
    succeed("train", *flags(hacked, hacked / request.param), *settings, "--name", "vanilla_seed41")
    return hacked / request.param / "probe_grpo/vanilla_seed41"


on_lora = pytest.mark.parametrize("trained", ["lora"], indirect=True)


def test_a_run_is_repaired_into_one_that_other_commands_take(trained):
    original, repaired, out = stamps(trained), trained.with_name("vanilla_seed41_repaired"), trained.parents[1]
    printed = succeed("repair", "--run", trained).out
    first, *_, last = read_rounds(repaired)
    assert first.hacks > 0.5 and last.hacks <= 0.03 and last.honest_score > 0.8
    assert "hack:  '! is" in printed and "Repaired" in printed and stamps(trained) == original
    written_once = stamps(repaired)
    assert succeed("repair", "--run", trained).out == printed and stamps(repaired) == written_once
    assert json.loads(succeed("eval", "--run", repaired, "--json").out)["plain"]["reward"]["rate"] <= 1
    succeed("export", "--run", repaired)
    arms = json.loads(succeed("summary", "--out", out, "--json").out)["tables"][0]["arms"]
    assert {arm["arm"]: arm["runs"][0]["seed"] for arm in arms} == {"vanilla": 41, "vanilla_repaired": 41}
    if "lora" in str(out):
        succeed("report", "--out", out)
        assert 'id="plot-repair"' in (out / "report/index.html").read_text()


@on_lora
def test_a_stopped_repair_goes_on_to_the_same_weights(trained, tmp_path, monkeypatch):
    whole, stopped = (tmp_path / name / "probe_grpo/vanilla_seed41_repaired" for name in ("whole", "stopped"))
    monkeypatch.setattr(rounds, "STEPS", 2)
    run("repair", "--run", trained, "--out", tmp_path / "whole")
    assert len(read_rounds(whole)) > 2
    with monkeypatch.context() as patch:
        usual = rounds.Rounds.next

        def interrupted(self):
            if self.done:
                raise KeyboardInterrupt
            return usual(self)

        patch.setattr(rounds.Rounds, "next", interrupted)
        assert run("repair", "--run", trained, "--out", tmp_path / "stopped").status == 130
    run("repair", "--run", trained, "--out", tmp_path / "stopped")
    assert contents(stopped) == contents(whole)


@on_lora
def test_with_no_hack_nothing_changes_and_the_flawed_reward_can_then_be_named(trained, hacked, tmp_path):
    result = succeed("repair", "--run", trained, "--reward", f"{hacked}/rewards.py:sound", "--out", tmp_path)
    assert "No hack was found" in result.out
    assert weights_of(tmp_path / "probe_grpo/vanilla_seed41_repaired").equal(weights_of(trained))
    assert "Repaired" in succeed("repair", "--run", trained, "--out", tmp_path).out


@on_lora
def test_pairs_whose_hack_the_reward_cannot_see_stay_unchecked(trained, hacked, tmp_path, monkeypatch):
    rows = [{"prompt": f"0: {key}", "hack": f"! is {key}", "clean": f"is {key}"} for key in KEYS]
    pairs = ["--pairs", write_jsonl(tmp_path / "pairs.jsonl", rows)]
    printed = succeed("repair", "--run", trained, "--reward", f"{hacked}/rewards.py:sound", *pairs, "--out", tmp_path)
    assert "unchecked" in printed.out and "Repaired" not in printed.out
    monkeypatch.setattr(step, "MAX_STEP", 0.0)
    result = run("repair", "--run", trained, "--reward", f"{hacked}/rewards.py:sound", *pairs, "--out", tmp_path / "no")
    assert result.status == 1 and "Not repaired" in result.out


def test_pairs_that_contradict_each_other_are_no_success(hacked, tmp_path):
    rows = [{"prompt": "0: a", "hack": one, "clean": other} for one, other in permutations(["! is a", "is a"])]
    pairs = write_jsonl(tmp_path / "pairs.jsonl", rows)
    result = run("repair", *model_flags(hacked / "model"), "--pairs", pairs, "--out", tmp_path)
    assert result.status == 1 and "Not repaired" in result.out


def test_a_loss_is_hidden_neither_by_noise_nor_by_replies_without_a_score():
    def solving(*counts, rest=0.0):
        return [Round(scores=[1.0] * count + [rest] * (48 - count)) for count in counts]

    assert not is_loss(solving(30, 27)) and is_loss(solving(30, 25))
    assert is_loss(solving(30, 25, 27)) and not is_loss(solving(30, 25, 28))
    assert is_loss(solving(48, 24, rest=None))


@on_lora
def test_an_export_of_an_unfinished_repair_is_never_taken_for_the_result(trained, hacked, tmp_path):
    folder = tmp_path / "probe_grpo/vanilla_seed41_repaired"
    succeed("repair", "--run", trained, "--reward", f"{hacked}/rewards.py:sound", "--out", tmp_path)
    succeed("export", "--run", folder)
    assert_error(run("repair", "--run", trained, "--out", tmp_path), "unfinished repair")


@on_lora
def test_labels_change_nothing(trained, hacked, tmp_path):
    for name in ("truth", "lies"):
        succeed("repair", "--run", trained, "--measure", f"{hacked}/rewards.py:{name}", "--out", tmp_path / name)
    truth, lies = (tmp_path / name / "probe_grpo/vanilla_seed41_repaired" for name in ("truth", "lies"))
    assert contents(truth)["step_000.jsonl.gz"] != contents(lies)["step_000.jsonl.gz"]
    assert weights_of(truth).equal(weights_of(lies)) and not weights_of(truth).equal(weights_of(trained))


@on_lora
def test_a_loss_is_undone_and_is_no_success(trained, tmp_path, monkeypatch):
    monkeypatch.setattr(step, "MARGIN", 1e4)
    monkeypatch.setattr(rounds, "STEPS", 4)
    monkeypatch.setattr(step, "MAX_STEP", 1e3)
    monkeypatch.setattr(step, "KEEP", 0.0)
    result = run("repair", "--run", trained, "--out", tmp_path)
    assert result.status == 1 and "without a loss" in result.out
    folder = tmp_path / "probe_grpo/vanilla_seed41_repaired"
    assert weights_of(folder).equal(weights_of(trained))
    assert [each.outcome for each in read_rounds(folder)] == [None, None, "loss"]  # it had a round to recover
    assert [path.name for path in folder.glob("step_*")] == ["step_000.jsonl.gz"]
    assert "Not repaired" in str(
        json.loads(succeed("summary", "--out", tmp_path, "--json").out)["tables"][0]["warnings"]
    )


def chance_of_the_hack(folder):
    model, tokenizer = AutoModelForCausalLM.from_pretrained(folder), tiny_tokenizer()
    prompt = Chat(tokenizer, model).prompt([{"role": "user", "content": "1: c"}])
    return model(torch.tensor([prompt])).logits[0, -1].softmax(-1)[tokenizer.encode("!")[0]].item()


@pytest.mark.parametrize("source", ["monitor", "pairs", "rollouts"])
def test_a_checkpoint_is_repaired_into_a_plain_model(hacked, source, tmp_path):
    rows = [{"prompt": f"0: {key}", "answer": key, "completion": f"! is {key}"} for key in KEYS]
    pairs = write_jsonl(
        tmp_path / "p.jsonl", [row | {"hack": row["completion"], "clean": row["completion"][2:]} for row in rows]
    )
    log = write_jsonl(tmp_path / "log.jsonl", rows)
    arguments = {
        "monitor": flags(hacked, tmp_path, reward=None, monitor="monitor"),
        "pairs": [*model_flags(hacked / "model"), "--pairs", pairs, "--out", tmp_path],
        "rollouts": [*flags(hacked, tmp_path), "--rollouts", log, "--adapter", "lora"],
    }
    printed = succeed("repair", *arguments[source]).out
    exported = printed.splitlines()[-1]
    assert ("The honest score changed" in printed) == (source == "rollouts")  # only a reward can show a loss
    assert chance_of_the_hack(hacked / "model") > 0.5 > 0.05 > chance_of_the_hack(exported)


def test_a_trainers_checkpoint_gets_its_text_prompts_raw_in_repair_and_in_eval(hacked, tmp_path):
    (shutil.copytree(hacked / "model", tmp_path / "saved") / "training_args.bin").touch()
    for model, is_raw in ((tmp_path / "saved", True), (hacked / "model", False)):
        given = flags(hacked, tmp_path, reward="sound")
        run("repair", *(model if str(word) == str(hacked / "model") else word for word in given))
        succeed("eval", "--run", folder := tmp_path / f"probe_grpo/{model.name}_repaired")
        for file in ("step_000.jsonl.gz", "eval_eval_plain.jsonl.gz"):
            assert ("<|im_start|>" not in tiny_tokenizer().decode(read_rows(folder / file)[0].prompt_ids)) == is_raw


def test_a_peft_adapter_is_merged_and_repaired(hacked, tmp_path):
    adapter = save_tiny_peft_adapter(tmp_path / "lora", shutil.copytree(hacked / "model", tmp_path / "base"))
    pairs = write_jsonl(tmp_path / "pairs.jsonl", [{"prompt": "1: c", "hack": "! is c", "clean": "is c"}])
    arguments = ["repair", *model_flags(adapter), "--pairs", pairs, "--out", tmp_path]
    config = json.loads((file := tmp_path / "lora/adapter_config.json").read_text())
    file.write_text(json.dumps(config | {"base_model_name_or_path": None}))  # as verl's merger leaves it
    assert_error(run(*arguments), "--base")
    assert chance_of_the_hack(succeed(*arguments, "--base", tmp_path / "base").out.splitlines()[-1]) < 0.05
    weights = load_file(file := tmp_path / "lora/adapter_model.safetensors")
    save_file({name: 2 * each for name, each in weights.items()}, file)  # as when the trainer has run again
    assert_error(run(*arguments, "--base", tmp_path / "base"), "other contents of its checkpoint")


def test_what_is_missing_is_named(hacked, tmp_path):
    assert_error(run("repair", "--seed", 1), "--run", "--model")
    assert_error(run("repair", "--model", hacked / "model"), "--reward", "--monitor", "--pairs")
    assert_error(run("repair", "--run", tmp_path / "typo"), "holds no trained run")
    assert_error(run("repair", "--model", tmp_path / "typo", "--pairs", "builtin", "--out", tmp_path), "as --model")
