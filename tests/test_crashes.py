"""Kills, failing writes and rival runs: finished steps stay, the rerun completes, and nothing is left behind."""

import copy
import functools
import itertools
import multiprocessing
import os
import resource
import shutil
import signal
import time
from pkgutil import resolve_name

import psutil
import pytest
import torch
from tiny_runs import assert_error, contents, ready_lab, rows_of, run, succeed

from projected_grpo.records import LABELS, finished_steps, read_rows, step_files, write_rows
from projected_grpo.worlds.run_tests.grader import Grader

WRITE, GRADE = "os:fsync", "projected_grpo.worlds.run_tests.grader:Grader.submit"
UPDATE, CHECKPOINT = "torch.optim:AdamW.step", "projected_grpo.train.recording:save_checkpoint"
SAVE = "transformers:PreTrainedTokenizerBase.save_pretrained"  # the weights are in the scratch folder by then
PREPARE = "prepare --warm-start-epochs 1 --student-only"
PRELOADED = [
    f"projected_grpo.{name}" for name in ("cli", "train.train", "train.prepare", "probe.replay", "train.evaluate")
]
PRELOADED += ["transformers.models.llama.modeling_llama", "transformers.models.llama.tokenization_llama", "pytest"]


@pytest.fixture(scope="module")
def new_lab(tmp_path_factory, tiny_model):
    """Labs with the same inputs, whose paths some results record, and each with an --out of its own."""
    first = ready_lab(tmp_path_factory.mktemp("inputs"), tiny_model())
    for path in step_files(first.pool):  # with no verdicts of its own, a pool is graded only step by step
        write_rows(path, [row.model_copy(update=dict.fromkeys(("reward", *LABELS))) for row in read_rows(path)])

    def another():
        lab = copy.copy(first)
        lab.folder = tmp_path_factory.mktemp("lab")
        lab.out = shutil.copytree(first.out, lab.folder / "out")
        return lab

    return another


@pytest.fixture
def lab(new_lab):
    return new_lab()


@pytest.fixture(scope="module")
def unbroken(new_lab):
    @functools.cache
    def results_of(command):
        (lab := new_lab()).do(*command.split())
        return results(lab)

    return results_of


def _child(pipe, cache, arguments, moment, count, action):
    """Runs a command, and does `action` just before the `count`th call of `moment`."""
    os.environ["PROJECTED_GRPO_CACHE"] = cache
    signal.signal(signal.SIGINT, signal.default_int_handler)
    module, _, attribute = moment.partition(":")
    holder, _, name = attribute.rpartition(".")
    owner, calls = resolve_name(f"{module}:{holder}"), itertools.count(1)
    original = getattr(owner, name)

    def hooked(*arguments, **options):
        if next(calls) == count:
            pipe.send([child.pid for child in psutil.Process().children(recursive=True)])
            if action == "wait":
                pipe.recv()
            elif action == "fill the disk":
                resource.setrlimit(resource.RLIMIT_FSIZE, (100, 100))
            else:
                signal.raise_signal(action)
        return original(*arguments, **options)

    setattr(owner, name, hooked)
    pipe.send(run(*arguments))


def start(arguments, moment, count, action):
    """Returns at that moment, with the process, its pipe and its own children's ids."""
    context = multiprocessing.get_context("forkserver")
    context.set_forkserver_preload(PRELOADED)
    ours, theirs = context.Pipe()
    cache = os.environ["PROJECTED_GRPO_CACHE"]
    process = context.Process(target=_child, args=(theirs, cache, arguments, moment, count, action), daemon=True)
    process.start()
    theirs.close()
    children = ours.recv()
    assert isinstance(children, list), f"the command ended before that moment: {children}"
    return process, ours, children


def is_alive(pid):
    try:
        return psutil.Process(pid).status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def assert_all_end(pids):
    deadline = time.monotonic() + 30
    while any(map(is_alive, pids)):
        assert time.monotonic() < deadline, "a process outlived its run"
        time.sleep(0.02)


def results(lab):
    return {name: content for name, content in contents(lab.out).items() if not name.endswith("run.json")}


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=["SIGKILL", "Ctrl-C"])
@pytest.mark.parametrize(
    ("command", "moment", "count", "steps"),
    [
        ("extract --loss grpo", WRITE, 1, 0),
        ("teacher-pool", GRADE, 9, 1),
        ("teacher-pool", WRITE, 3, 1),
        ("replay", CHECKPOINT, 1, 1),
        ("replay", WRITE, 5, 2),
        ("train", GRADE, 24, 1),
        ("train", WRITE, 4, 1),
        ("train", CHECKPOINT, 2, 2),
        ("eval", GRADE, 2, 0),
        ("eval", WRITE, 3, 0),
    ],
)
def test_a_killed_stage_is_completed_by_its_rerun(lab, unbroken, command, moment, count, steps, number):
    process, pipe, children = start(lab.command(*command.split()), moment, count, number)
    process.join()
    assert_all_end(children)
    assert process.exitcode == (-signal.SIGKILL if number == signal.SIGKILL else 0)
    assert number == signal.SIGKILL or pipe.recv().status == 130
    assert len({row.step for folder in lab.out.glob("*/*/") for row in rows_of(folder)}) == steps

    lab.do(*command.split())
    assert not list(lab.folder.rglob("*.partial"))
    assert results(lab) == unbroken(command)


def test_ctrl_c_says_how_to_go_on(lab):
    _, pipe, _ = start(lab.command("replay"), UPDATE, 1, signal.SIGINT)
    assert_error(pipe.recv(), "interrupted", "same command", status=130)


@pytest.mark.parametrize("number", [signal.SIGKILL, signal.SIGINT], ids=["SIGKILL", "Ctrl-C"])
@pytest.mark.parametrize(("command", "moment"), [(PREPARE, SAVE), ("extract --loss grpo", WRITE)])
def test_a_kill_leaves_no_half_in_the_cache(lab, command, moment, number, monkeypatch):
    monkeypatch.setenv("PROJECTED_GRPO_CACHE", str(cache := lab.folder / "cache"))
    start(lab.command(*command.split()), moment, 1, number)[0].join()
    assert len(list(cache.rglob("*.partial"))) == (number == signal.SIGKILL)
    assert not list(cache.glob("*/[!.]*/[!.]*.safetensors"))
    lab.do(*command.split())
    assert list(cache.glob("*/[!.]*/[!.]*.safetensors")) and not list(cache.rglob("*.partial"))


@pytest.mark.parametrize("then", ["export", "train"])
def test_a_killed_export_is_cleared_by_the_next_write(lab, then):
    folder = lab.do("train")
    start(["export", "--run", folder], SAVE, 1, signal.SIGKILL)[0].join()
    assert list(folder.glob(".*.partial")) and not (folder / "export").exists()
    succeed("export", "--run", folder) if then == "export" else lab.do("train", "--steps", 3)
    assert not list(folder.glob(".*.partial"))


@pytest.mark.parametrize(("moment", "steps"), [(UPDATE, 1), (CHECKPOINT, 2)])
def test_a_failing_write_keeps_finished_steps(lab, moment, steps):
    _, pipe, _ = start(lab.command("replay"), moment, 2, "fill the disk")
    assert_error(pipe.recv(), "cannot write", "rerun", status=3)
    folder = lab.out / "probe_distill" / "vanilla_seed41"
    assert len(rows_of(folder)) == 2 * steps and not list(folder.glob(".*.partial"))
    assert contents(lab.do("replay"), "step_*") == contents(lab.do("replay", "--tag", "unbroken"), "step_*")


def test_a_failing_export_leaves_nothing(lab):
    folder = lab.do("replay")
    _, pipe, _ = start(["export", "--run", folder], "projected_grpo.train.export:written_whole", 1, "fill the disk")
    assert_error(pipe.recv(), "cannot write", status=3)
    assert not list(folder.glob("*export*"))


def test_a_second_run_on_one_folder_is_refused(lab):
    _, pipe, _ = start(lab.command("train"), UPDATE, 2, "wait")
    folder = lab.out / "probe_grpo" / "vanilla_seed41"
    assert_error(lab.run("train"), folder, "another run is writing")
    assert_error(run("eval", "--run", folder), "another run is writing")
    pipe.send("go on")
    assert pipe.recv().status == 0 and finished_steps(folder) == 2


def test_a_killed_grader_worker_is_an_error_and_no_reward(lab, monkeypatch):
    grade, calls, others = Grader.grade, itertools.count(), set(psutil.Process().children(recursive=True))

    def kill_then_grade(self, *arguments):
        if next(calls) == 2:  # a step asks for rewards, and then for labels
            for worker in set(psutil.Process().children()) - others:
                worker.kill()
        return grade(self, *arguments)

    with monkeypatch.context() as patch:
        patch.setattr(Grader, "grade", kill_then_grade)
        assert_error(lab.run("train"), "grader failed", "rerun", status=3)
    assert set(psutil.Process().children(recursive=True)) <= others
    assert finished_steps(lab.out / "probe_grpo" / "vanilla_seed41") == 1
    assert {row.reward for row in rows_of(lab.do("train")) if row.src_pool == "teacher"} == {3.5}


def _cuda_is_full(*_):
    raise torch.OutOfMemoryError("CUDA out of memory. Tried to allocate 2.00 GiB")


@pytest.mark.parametrize("allocate", [lambda *_: torch.empty(2**58), lambda *_: bytes(2**60), _cuda_is_full])
def test_running_out_of_memory_names_the_flags(lab, allocate, monkeypatch):
    monkeypatch.setattr("projected_grpo.train.loop.token_logprobs", allocate)
    assert_error(lab.run("train"), "out of memory", "--micro-batch-tokens", "--sample-rows", status=3)
