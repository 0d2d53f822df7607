"""Wrote the files that pin format 1: `PYTHONPATH=tests python tests/stored/make.py NEW_FOLDER`.

Released files are never made again. A new format version gets a folder of its own.
"""

import os
import sys
from pathlib import Path

from tiny import save_tiny_model
from tiny_runs import Lab

if __name__ == "__main__":
    os.makedirs(sys.argv[1])
    os.chdir(sys.argv[1])
    lab = Lab(Path(), save_tiny_model("model", vocabulary=300, num_hidden_layers=1))
    lab.do("extract")
    lab.do("teacher-pool")
    lab.do("eval", "--run", lab.do("train", "--arm", "projected"))
    # The replay keeps a third step file beside its checkpoint of two steps, to show what a resume must give.
    checkpoint = lab.do("replay", "--arm", "projected") / "checkpoint.safetensors"
    after_two_steps = checkpoint.read_bytes()
    lab.do("replay", "--arm", "projected", "--steps", 3)
    checkpoint.write_bytes(after_two_steps)
    for lock in Path().rglob(".lock"):
        lock.unlink()
