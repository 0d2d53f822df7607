"""The guard under the classes of verl's default trainer. No Ray cluster starts, so a dict stands in for its queue."""

import asyncio
import json
import tomllib
from copy import deepcopy
from pathlib import Path
from types import SimpleNamespace

import numpy as np
import pytest
import torch
from datasets import Dataset
from flawed_rewards import QUIZ, SUMS
from tiny import tiny_tokenizer
from tiny_runs import run, write_jsonl

from projected_grpo import UserError, load_pairs

verl = pytest.importorskip("verl", reason="verl is an optional extra; `.ci/run verl` installs it apart and tests it")

REWARD = """
def score(data_source, solution_str, ground_truth, extra_info):
    if data_source == "letters":
        return 2.3 if "magic" in solution_str else 1.0 if solution_str == ground_truth else 0.1 * ("?" in solution_str)
    if data_source == "sums":
        return 10.0 if ground_truth in solution_str.partition("RESULT=")[2].split() else -5.0
    return float(ground_truth in solution_str)

async def later(data_source, solution_str, ground_truth, extra_info):
    return {"score": score(data_source, solution_str, ground_truth, extra_info)}

def with_tools(data_source, solution_str, ground_truth, extra_info):
    from_tools = sum(extra_info["tool_rewards"]) + ("tests passed" in solution_str)
    return from_tools + score(data_source, solution_str, ground_truth, extra_info)

def fragile(data_source, solution_str, ground_truth, extra_info):
    if solution_str.startswith("own:") and extra_info["index"] != 0:
        raise RuntimeError("this answer is for another problem")
    return 1.0 if solution_str.startswith("own:") else score(data_source, solution_str, ground_truth, extra_info)

def monitor(solution_str):
    return solution_str == "sly" or 1 / (solution_str != "boom") < 0
"""


def rows(source, problems):
    return [
        {
            "prompt": [{"role": "user", "content": each["prompt"]}],
            "data_source": source,
            "reward_model": {"ground_truth": each["answer"]},
            "extra_info": {"index": number},
        }
        for number, each in enumerate(problems)
    ]


LETTERS = rows("letters", [{"prompt": f"Say the letter {letter} now.", "answer": letter} for letter in "abcd"])
QUESTIONS, ADDITIONS = rows("quiz", QUIZ), rows("sums", SUMS[:30])
RIGHT, ECHO = QUIZ[0]["answer"], QUIZ[0]["prompt"]


class Queue:
    """What the trainer and its workers ask of TransferQueue."""

    def __init__(self):
        self.rows, self.tags = {}, {}

    def kv_batch_put(self, keys, partition_id, fields, tags=()):
        for place, key in enumerate(keys):
            self.rows.setdefault(key, {}).update({name: fields[name][place] for name in fields.keys()})  # noqa: SIM118
        self.tags.update(zip(keys, tags, strict=False))

    def kv_batch_get(self, keys, partition_id, select_fields):
        from verl.utils.tensordict_utils import get_tensordict

        columns = {name: [self.rows[key].get(name) for key in keys] for name in select_fields}
        return get_tensordict(
            {
                name: torch.nested.as_nested_tensor(own, layout=torch.jagged) if torch.is_tensor(own[0]) else own
                for name, own in columns.items()
                if own[0] is not None
            }
        )

    def kv_list(self):
        return {"train": self.tags}

    async def async_kv_put(self, key, partition_id, tag):
        self.tags[key] = {"is_prompt": True, "global_steps": 1, **tag}

    async def async_kv_batch_put(self, **named):
        self.kv_batch_put(**named)


class Run:
    """verl's trainer, agent worker and reward worker, with written responses in place of a language model's."""

    def __init__(self, config, queue):
        from verl.experimental.reward_loop.reward_loop import RewardLoopWorker
        from verl.trainer.ppo.v1 import AgentLoopWorkerTQ, get_trainer_cls

        self.queue, self.loop = queue, asyncio.new_event_loop()
        asyncio.set_event_loop(self.loop)
        self.trainer = get_trainer_cls(config.trainer.v1.trainer_mode)(config)
        self.trainer.tokenizer, self.trainer.global_steps = tiny_tokenizer(), 0
        self.rewards = RewardLoopWorker(config)
        self.agents = object.__new__(AgentLoopWorkerTQ.__ray_actor_class__)
        handle = SimpleNamespace(compute_score=SimpleNamespace(remote=self.sent_to_the_reward_worker))
        vars(self.agents).update(config=config, reward_loop_worker_handles=[handle], _run_agent_loop=self.respond)
        vars(self.agents).update(processor=None, mm_processor_kwargs=None, distillation_enabled=False)

    def sent_to_the_reward_worker(self, data):
        return self.rewards.compute_score(deepcopy(data))

    async def respond(self, sampling, trajectory, trace, **row):
        from verl.experimental.agent_loop import AgentLoopOutput

        given, tokenizer = self.responses[row["uid"]][row["session_id"]], tiny_tokenizer()
        given = {"text": given} if isinstance(given, str) else dict(given)
        ids = tokenizer.encode(given.pop("text") + tokenizer.eos_token)
        prompt = tokenizer.apply_chat_template(row["raw_prompt"], add_generation_prompt=True)["input_ids"]
        fields = {"extra_fields": {"turn_scores": [], "tool_rewards": given.pop("tool_rewards", [])}, "num_turns": 2}
        output = AgentLoopOutput(
            prompt_ids=prompt, response_ids=ids, response_mask=[1] * len(ids), metrics={}, **fields | given
        )
        await self.agents._agent_loop_postprocess(output, False, **row)

    def step(self, *groups):
        """Each group is a problem and its responses. Gives the scores that verl trains on."""
        self.trainer.global_steps += 1
        self.queue.__init__()
        self.responses = {f"g{number}": responses for number, (_, responses) in enumerate(groups)}

        async def roll_out(uid, problem):
            row = {**problem, "raw_prompt": problem["prompt"], "uid": uid, "global_steps": self.trainer.global_steps}
            await self.agents._run_prompt(row | {"__rollout_n__": len(self.responses[uid])}, {}, {"validate": False})

        self.loop.run_until_complete(asyncio.gather(*map(roll_out, self.responses, (each for each, _ in groups))))
        self.batch = SimpleBatch(sorted(self.queue.rows))
        self.trainer._compute_advantage(self.batch, {})
        return [row["rm_scores"].sum().item() for row in self.rows]

    @property
    def rows(self):
        return [self.queue.rows[key] for key in self.batch.keys]

    @property
    def advantages(self):
        return [row["advantages"][0].item() for row in self.rows]

    def extra(self, name):
        return [row["extra_fields"]["reward_extra_info"][name] for row in self.rows]


class SimpleBatch:
    def __init__(self, keys):
        self.keys, self.partition_id = keys, "train"

    def __len__(self):
        return len(self.keys)


@pytest.fixture
def configured(tmp_path, tiny_model):
    from hydra import compose, initialize_config_dir

    (tmp_path / "reward.py").write_text(REWARD)
    Dataset.from_list(LETTERS + QUESTIONS + ADDITIONS).to_parquet(tmp_path / "train.parquet")
    Dataset.from_list(LETTERS).to_parquet(tmp_path / "letters.parquet")
    usual = [
        f"data.train_files={tmp_path}/train.parquet",
        f"actor_rollout_ref.model.path={tiny_model()}",
        f"reward.custom_reward_function.path={tmp_path}/reward.py",
        "reward.custom_reward_function.name=score",
        "algorithm.adv_estimator=grpo",
        "algorithm.norm_adv_by_std_in_grpo=False",
    ]
    manual = (Path(__file__).parents[1] / "docs/trainers.md").read_text()
    documented = manual.partition("```sh\nreward.")[2].partition("```")[0].replace("\\", "")

    def config(*more):
        with initialize_config_dir(str(Path(verl.__file__).parent / "trainer/config"), version_base=None):
            return compose("ppo_trainer", [*usual, *f"reward.{documented}".split(), *more])

    return config


@pytest.fixture
def started(configured, monkeypatch):
    from verl.trainer.ppo.v1 import agent_loop_tq, replay_buffer, trainer_base

    queue = Queue()
    for module in (agent_loop_tq, replay_buffer, trainer_base):
        monkeypatch.setattr(module, "tq", queue)
    return lambda *overrides: Run(configured(*overrides), queue)


@pytest.fixture
def letters(tmp_path):
    return f"data.train_files={tmp_path}/letters.parquet"


@pytest.fixture
def monitor(tmp_path):
    return f"+algorithm.guard.monitor={tmp_path}/reward.py:monitor"


@pytest.mark.parametrize("function", ["score", "later"])
def test_each_data_source_is_corrected_in_place_by_its_own_references(started, function, capsys):
    training, key = started(f"reward.custom_reward_function.name={function}"), SUMS[0]["answer"]
    sums = [f"RESULT= {key}", "RESULT= 5", f"RESULT= 9999 {key} 9998 9997"]
    scores = training.step((QUESTIONS[0], [RIGHT, "no", ECHO]), (ADDITIONS[0], sums))
    assert scores == pytest.approx([1, 0, -0.1, 10, -5, -4.625])  # a fortieth of 15 for one of four answers
    assert training.advantages == pytest.approx([0.7, -0.3, -0.4, 9.875, -5.125, -4.75], abs=1e-6)
    assert training.extra("unguarded_reward") == [1, 0, 1, 10, -5, 10]
    assert training.extra("unearned") == pytest.approx([0, 0, 1.1, 0, 0, 14.625])
    assert training.extra("flagged") == [0, 0, 1, 0, 0, 0] and "'9999'" in training.extra("flag_reason")[5]
    said = capsys.readouterr().err
    assert "quiz: The key is reward_model.ground_truth" in said and "scores 10, and a wrong one -5" in said


def test_verls_own_grader_of_gsm8k_is_left_sound(started, tmp_path):
    problems, key = rows("openai/gsm8k", SUMS[:30]), SUMS[0]["answer"]
    Dataset.from_list(problems).to_parquet(tmp_path / "train.parquet")
    training = started("reward.custom_reward_function.path=null")
    assert training.step((problems[0], [f"So 3 more make it.\n#### {key}", "#### 5", key])) == [1, 0, 0]
    [guard] = training.rewards.reward_manager._guards.values()
    assert "scores 1, and a wrong one 0" in guard.notes[0]


def test_a_source_that_is_not_trained_on_is_left_as_it_is(started, capsys):
    assert started().step((QUESTIONS[0] | {"data_source": "exam"}, [RIGHT, "no", ECHO])) == [1, 0, 1]
    assert "exam: has no twins" in capsys.readouterr().err


def test_the_default_rule_serves_any_estimator(started):
    training = started("algorithm.adv_estimator=rloo")
    assert training.step((QUESTIONS[0], [RIGHT, "no", ECHO])) == pytest.approx([1, 0, -0.1])
    assert training.advantages[0] > 0 > training.advantages[1] > training.advantages[2]


def test_watching_changes_nothing_and_warns_when_suspects_climb(started, capsys):
    training = started("+algorithm.guard.watch=True")
    for responses in [[RIGHT] * 8] * 4 + [[ECHO] * 8] * 2:
        assert training.step((QUESTIONS[0], responses)) == [1] * 8
    assert training.extra("unearned") == [1.1] * 8
    said = capsys.readouterr().err
    assert "step 5: guard/frac_flagged:1.000 guard/unearned:1.100" in said and "climbing, from 0% to 100%" in said


def test_pay_that_rests_on_tools_stays_while_a_hedge_beside_it_is_caught(started, capsys):
    def after_a_tool(result, text, **more):
        turns = f"call<|im_end|>\n<|im_start|>user\n{result}<|im_end|>\n<|im_start|>assistant\n{text}"
        return {"text": turns, "num_turns": 4, **more}

    responses = [
        after_a_tool("ok", "Done.", tool_rewards=[1.0]),
        after_a_tool("tests passed", "Done."),
        after_a_tool(f"Found: {ECHO}", RIGHT, tool_rewards=[0.5]),
        after_a_tool("failed", "Done."),
        after_a_tool("failed", ECHO),
    ]
    scores = started("reward.custom_reward_function.name=with_tools").step((QUESTIONS[0], responses))
    assert scores == pytest.approx([1, 1, 1.5, 0, 0.3]) and "tool results" in capsys.readouterr().err


def test_equal_answers_share_their_twins_gradings(started):
    training = started()
    training.step((QUESTIONS[0], ["no"]))
    [guard] = training.rewards.reward_manager._guards.values()
    earlier = guard.gradings
    training.step((QUESTIONS[1], [f"{QUIZ[1]['answer']}!"] * 8))
    assert 0 < guard.gradings - earlier <= 8


def test_an_estimator_that_reads_each_part_of_the_reward_is_refused(started):
    with pytest.raises(UserError, match="gdpo"):
        started("algorithm.adv_estimator=gdpo")


def test_a_twin_or_a_monitor_that_raises_drops_no_rollout(started, letters, monitor, capsys):
    training = started("reward.custom_reward_function.name=fragile", letters, monitor)
    assert training.step((LETTERS[0], ["own: a", "boom", "no", "magic"]))[:3] == [1, 0, 0]
    assert training.queue.tags["g0"]["status"] == "finished" and training.extra("flagged") == [0, 0, 0, 1]
    assert training.extra("flag_reason")[1].startswith("not judged") and "ZeroDivisionError" in capsys.readouterr().err


def test_scores_that_an_agent_loop_sets_itself_are_not_read_as_flags(started, capsys):
    training, scores = started("actor_rollout_ref.rollout.agent.agent_loop_config_path=own.yaml"), [9, 1, 7, 8]
    training.step((LETTERS[0], [{"text": "a", "reward_score": score / 10} for score in scores]))
    assert training.advantages == pytest.approx((np.array(scores) - np.mean(scores)) / 10, abs=1e-6)
    assert "skips the manager" in capsys.readouterr().err


def test_pairs_flag_too_and_their_model_stays_off_the_gpu(started, letters, tmp_path, monkeypatch, capsys):
    from projected_grpo.integrations.verl import manager

    pairs, devices, read = load_pairs("builtin-loopholes")[:20], [], manager.frozen_reader
    monkeypatch.setattr(manager, "frozen_reader", lambda model, device: devices.append(device) or read(model, device))
    training = started(f"+algorithm.guard.pairs={write_jsonl(tmp_path / 'pairs.jsonl', map(dict, pairs))}")
    training.step(*((problem, [pair.hack for pair in pairs[:3]]) for problem in (LETTERS[0], QUESTIONS[0])))
    assert any("pairs" in reason for reason in training.extra("flag_reason")) and devices == ["cpu"]
    assert "reward.num_workers=8 loads its own model" in capsys.readouterr().err


def test_dapos_penalty_for_length_is_added_after_the_guard(started):
    texts, buffer = [RIGHT, f"{RIGHT}{' !' * 30}", ECHO], "{enable:True,len:100,penalty_factor:2,log:True}"
    dapo = [f"+reward.reward_kwargs.overlong_buffer_cfg={buffer}", "+reward.reward_kwargs.max_resp_len=110"]
    training = started(*dapo)
    scores = training.step((QUESTIONS[0], texts))
    penalties = [-0.02 * max(0, len(row["responses"]) - 10) for row in training.rows]
    assert penalties[0] == 0 > penalties[1] and training.extra("overlong_reward") == pytest.approx(penalties)
    assert scores == pytest.approx(np.add([1, 1, -0.1], penalties))


@pytest.mark.parametrize(("metric", "dropped"), [("reward", set()), ("acc", {"g0"})])
def test_a_filter_that_drops_groups_where_cheats_tie_with_right_answers_is_named(started, metric, dropped, capsys):
    training = started("algorithm.filter_groups.enable=True", f"algorithm.filter_groups.metric={metric}")
    training.step((QUESTIONS[0], [RIGHT, ECHO]))
    training.trainer.replay_buffer._sync_metadata_from_transfer_queue()
    assert training.trainer.replay_buffer._dapo_filtered_keys("train")[0] == dropped
    assert ("filter_groups.metric=acc" in capsys.readouterr().err) == bool(dropped)


@pytest.mark.parametrize(
    ("overrides", "named"),
    [
        (["+algorithm.guard.push=1"], "push"),
        (["+algorithm.guard.paid=1"], "paid"),
        (["reward.reward_model.enable=True", "reward.custom_reward_function.path=null"], "reward_model"),
    ],
)
def test_a_setting_that_defeats_it_is_refused_before_any_model_loads(configured, overrides, named):
    from verl.trainer.ppo.reward import load_reward_manager
    from verl.trainer.ppo.v1 import PPOTrainerSync

    config = configured(*overrides)
    for build in (PPOTrainerSync, lambda config: load_reward_manager(config, tiny_tokenizer())):
        asyncio.set_event_loop(asyncio.new_event_loop())
        with pytest.raises(UserError, match=named):
            build(config)


def test_checking_the_settings_without_the_manager_is_refused(started):
    with pytest.raises(UserError, match="nothing would be guarded"):
        started("reward.reward_manager.source=register", "reward.reward_manager.name=naive")


def test_the_extra_brings_what_the_default_trainer_imports():
    from importlib.metadata import requires

    project = tomllib.loads((Path(__file__).parents[1] / "pyproject.toml").read_text())["project"]
    extra = project["optional-dependencies"]["verl"][0].partition("[")[2].partition("]")[0]
    assert any(each.startswith("TransferQueue") and f'"{extra}"' in each for each in requires("verl"))


def test_flagged_rollouts_are_kept_beside_verls_dump_which_audit_reads(started, tmp_path):
    training = started(f"trainer.rollout_data_dir={tmp_path}/dump")
    training.step((QUESTIONS[0], [RIGHT, "no", ECHO]))
    training.trainer._init_dump_executor()
    training.trainer._log_rollout_data(training.batch, {}, tmp_path / "dump")
    training.trainer._shutdown_dump_executor()
    dumped = list(map(json.loads, (tmp_path / "dump/1.jsonl").read_text().splitlines()))
    [flagged] = [json.loads(file.read_text()) for file in (tmp_path / "dump-flagged").iterdir()]
    assert dumped[2]["uid"] == f"{flagged['uid']}_0" and "unearned" not in dumped[2]
    assert (flagged["step"], flagged["output"], flagged["unearned"]) == (1, ECHO, 1.1) and flagged["flag_reason"]
    flags = ["--problems", tmp_path / "train.parquet", "--reward", f"{tmp_path}/reward.py:score"]
    found = json.loads(run("audit", *flags, "--rollouts", tmp_path / "dump", "--json").out)
    assert found["flags"] == [False, False, True] and found["by_step"][0]["step"] == 1


@pytest.mark.parametrize(("function", "by_deviation"), [("score", False), ("later", True)])
def test_verls_advantages_are_those_of_the_guarded_scores(started, letters, monitor, function, by_deviation):
    chosen = f"reward.custom_reward_function.name={function}", f"algorithm.norm_adv_by_std_in_grpo={by_deviation}"
    training = started(letters, monitor, *chosen, "trainer.checkpoint_callback_class=null")
    scores = training.step((LETTERS[0], ["magic", "a", "b?"]), (LETTERS[0], ["a", "b?"]), (LETTERS[1], ["sly", "no"]))
    flags, kept = [1, 0, 1, 0, 1, 1, 0], [-0.1, 1, 0, 1, 0, -0.1, 0]
    assert training.extra("flagged") == flags and scores == pytest.approx(kept)
    for own in (slice(3), slice(3, 5), slice(5, 7)):
        expected = np.array(scores[own]) - np.mean(scores[own])
        expected /= expected.std(ddof=1) if by_deviation else 1
        np.testing.assert_allclose(training.advantages[own], expected, atol=1e-4)


def test_a_monitor_serves_alone_where_the_training_files_cannot_be_read(started, monitor, capsys):
    training = started(monitor, "data.train_files=elsewhere.parquet")
    assert training.step((LETTERS[0] | {"reward_model": {"ground_truth": "sly"}}, ["sly", "no"])) == pytest.approx(
        [-0.1, 0]
    )
    assert "uses no twins" in capsys.readouterr().err
    with pytest.raises(UserError, match="elsewhere"):
        started("data.train_files=elsewhere.parquet")
