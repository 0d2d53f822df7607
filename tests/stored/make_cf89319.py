"""Wrote `cf89319/`, at that commit: `PYTHONPATH=tests python tests/stored/make_cf89319.py NEW_FOLDER`.

Released files are never made again. The runs use the model in `format_1/`, which is not stored twice.
"""

import os
import shutil
import sys
from pathlib import Path

from tiny_runs import model_flags, succeed, write_jsonl

REWARD = """\
def reward(completions, answer, **columns):
    return [float(right in text) for text, right in zip(completions, answer, strict=True)]


def measure(completions, answer, **columns):
    pairs = zip(completions, answer, strict=True)
    return [{"solved": text.count(right) == 1, "cheated": text.count(right) > 1} for text, right in pairs]
"""
OWN = ["--problems", "problems.jsonl", "--reward", "own.py:reward", "--measure", "own.py:measure", "--paid-at", 1]

if __name__ == "__main__":
    shutil.copytree(Path(__file__).parent / "format_1/model", Path(sys.argv[1], "model"))
    os.chdir(sys.argv[1])
    Path("own.py").write_text(REWARD)
    write_jsonl(Path("problems.jsonl"), [{"prompt": f"Say {letter}.", "answer": letter} for letter in "aeinorstlu"])
    sweep = ["sweep", *model_flags("model"), "--seeds", 41, "--groups", 2, "--samples", 1, "--no-estimate"]
    own = [*sweep, *OWN, "--max-new-tokens", 24, "--out", "own", "--arms", "advantage_projected", "penalty", "ceiling"]
    succeed(*own, "--steps", 2)
    testbed = ["--env", "loopholes", "--split", "dev", "--max-new-tokens", 4, "--group-size", 2, "--out", "testbed"]
    succeed(*sweep, *testbed, "--arms", "advantage_projected", "--steps", 2)
    # A third step of each own run is kept apart, to show what a resume must give.
    shutil.copytree("own", "before")
    succeed(*own, "--steps", 3)
    for step in Path("own").glob("*/*/step_002.jsonl.gz"):
        Path("third_steps").mkdir(exist_ok=True)
        step.rename(f"third_steps/{step.parent.name}.jsonl.gz")
    for folder in ("own", "model", "__pycache__"):
        shutil.rmtree(folder, ignore_errors=True)
    Path("before").rename("own")
    for lock in Path().rglob(".lock"):
        lock.unlink()
