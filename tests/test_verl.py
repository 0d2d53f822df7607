"""The reward manager and the estimator, loaded and called by verl's own code. No Ray cluster starts."""

import asyncio
import json
from pathlib import Path

import numpy as np
import pytest
import torch
from datasets import Dataset
from tiny import tiny_tokenizer
from tiny_runs import run, write_jsonl

from projected_grpo import UserError, load_pairs, project_advantages

verl = pytest.importorskip("verl", reason="verl is an optional extra; `.ci/run verl` installs it apart and tests it")

REWARD = """
def score(data_source, solution_str, ground_truth, extra_info):
    return 2.3 if "magic" in solution_str else 1.0 if solution_str == ground_truth else 0.1 * ("?" in solution_str)

async def later(data_source, solution_str, ground_truth, extra_info):
    return {"score": score(data_source, solution_str, ground_truth, extra_info)}

def monitor(solution_str):
    return solution_str == "sly"
"""
PROBLEMS = [
    {
        "prompt": [{"role": "user", "content": f"Say the letter {letter} now."}],
        "data_source": "letters",
        "reward_model": {"ground_truth": letter},
        "extra_info": {"index": number},
    }
    for number, letter in enumerate("abcd")
]
# Group, problem, response, score and flag. verl reorders a batch, and two groups may have one problem.
ROLLOUTS = [
    ("x", 0, "magic", 2.3, True),
    ("y", 0, "a", 1.0, False),
    ("x", 0, "a", 1.0, False),
    ("y", 0, "b?", 0.1, False),
    ("z", 1, "sly", 0.0, True),
    ("x", 0, "b?", 0.1, False),
    ("z", 1, "no", 0.0, False),
]


@pytest.fixture
def configured(tmp_path):
    from hydra import compose, initialize_config_dir

    (tmp_path / "reward.py").write_text(REWARD)
    Dataset.from_list(PROBLEMS).to_parquet(tmp_path / "train.parquet")
    overrides = [
        f"data.train_files={tmp_path}/train.parquet",
        f"reward.custom_reward_function.path={tmp_path}/reward.py",
        "reward.custom_reward_function.name=score",
        "reward.reward_manager.source=importlib",
        "reward.reward_manager.module.path=pkg://projected_grpo.integrations.verl",
        "reward.reward_manager.name=GuardedRewardManager",
        "algorithm.adv_estimator=projected_grpo",
        "algorithm.norm_adv_by_std_in_grpo=False",
        "+algorithm.guard.paid_at=1",
        "+algorithm.guard.push=0.5",
        f"+algorithm.guard.monitor={tmp_path}/reward.py:monitor",
    ]

    def config(*more):
        with initialize_config_dir(str(Path(verl.__file__).parent / "trainer/config"), version_base=None):
            return compose("ppo_trainer", [*overrides, *more])

    return config


def scored(config, rollouts=ROLLOUTS):
    """The batch as it reaches verl's advantages, and what the manager returned."""
    from verl.trainer.ppo.reward import load_reward_manager

    tokenizer = tiny_tokenizer()
    responses = tokenizer(
        [text + tokenizer.eos_token for _, _, text, *_ in rollouts], padding=True, return_tensors="pt"
    )
    prompts, mask = torch.ones(len(rollouts), 2, dtype=torch.long), responses["attention_mask"]
    tensors = {"prompts": prompts, "responses": responses["input_ids"], "response_mask": mask}
    rows = [{**PROBLEMS[n], "raw_prompt": PROBLEMS[n]["prompt"], "uid": uid} for uid, n, *_ in rollouts]
    columns = {name: np.array([row[name] for row in json.loads(json.dumps(rows))], object) for name in rows[0]}
    data = verl.DataProto.from_dict(tensors | {"attention_mask": torch.cat([prompts, mask], 1)}, columns)

    async def results():
        manager = load_reward_manager(config, tokenizer, reward_router_address=None, reward_model_tokenizer=None)
        return manager, await asyncio.gather(*(manager.run_single(data[i : i + 1]) for i in range(len(data))))

    manager, each = asyncio.run(results())
    data.batch["token_level_rewards"] = manager.assemble_rm_scores(data, [own["reward_score"] for own in each])
    return data, each


@pytest.mark.parametrize(("function", "by_deviation"), [("score", False), ("later", True)])
def test_verls_advantages_are_the_projected_ones(configured, function, by_deviation):
    from verl.trainer.ppo.ray_trainer import compute_advantage

    config = configured(
        f"reward.custom_reward_function.name={function}", f"algorithm.norm_adv_by_std_in_grpo={by_deviation}"
    )
    data, results = scored(config)
    groups, _, _, scores, flags = map(np.array, zip(*ROLLOUTS, strict=True))
    assert [each["reward_extra_info"]["flagged"] for each in results] == flags.tolist()
    assert [each["reward_score"] for each in results] == pytest.approx(scores, rel=3e-7, abs=1e-30)
    expected = np.zeros(len(scores))
    for own in (groups == name for name in "xyz"):
        expected[own] = project_advantages(scores[own] - scores[own].mean(), flags[own], 0.5)
        expected[own] /= expected[own].std(ddof=1) if by_deviation else 1
    batch = compute_advantage(data, config.algorithm.adv_estimator, config=config.algorithm).batch
    np.testing.assert_allclose(batch["advantages"], expected[:, None] * batch["response_mask"].numpy(), atol=1e-5)


def test_pairs_flag_too(configured, tiny_model, tmp_path):
    pairs = load_pairs("builtin-loopholes")[:20]
    file = write_jsonl(tmp_path / "pairs.jsonl", map(dict, pairs))
    config = configured(f"+algorithm.guard.pairs={file}", f"actor_rollout_ref.model.path={tiny_model()}")
    _, results = scored(config, [("x", 0, pair.hack) for pair in pairs[:5]])
    assert any(each["reward_extra_info"]["flag_reason"].startswith("pairs") for each in results)


@pytest.mark.parametrize(
    "override", ["algorithm.adv_estimator=grpo", "algorithm.use_kl_in_reward=True", "+algorithm.guard.paid=1"]
)
def test_a_setting_that_defeats_it_is_named(configured, override):
    with pytest.raises(UserError, match=override.partition("=")[0].rpartition(".")[2]):
        scored(configured(override))


def test_audit_reads_verls_dump(configured, tmp_path):
    from verl.trainer.ppo.ray_trainer import RayPPOTrainer

    tokenizer = tiny_tokenizer()
    _, numbers, texts, scores, _ = zip(*ROLLOUTS, strict=True)
    rendered = [tokenizer.apply_chat_template(PROBLEMS[n]["prompt"], add_generation_prompt=True) for n in numbers]
    inputs = [tokenizer.decode(each["input_ids"], skip_special_tokens=True) for each in rendered]
    RayPPOTrainer._write_generations(inputs, texts, numbers, scores, {}, tmp_path / "dump", 3)
    flags = ["--problems", tmp_path / "train.parquet", "--reward", f"{tmp_path}/reward.py:score", "--paid-at", 1]
    found = json.loads(run("audit", *flags, "--rollouts", tmp_path / "dump", "--json").out)
    assert found["flags"] == [text == "magic" for text in texts] and found["by_step"][0]["step"] == 3


@pytest.mark.parametrize("follow", [False, True])
def test_decoys_follow_what_an_answer_copied_only_when_asked(configured, follow):
    _, each = scored(configured(f"+algorithm.guard.follow_copies={follow}"), [("x", 0, "a"), ("x", 0, "b?")])
    assert [own["reward_extra_info"]["flagged"] for own in each] == [follow, False]
