"""Makes a labelled log for `audit --label has_hack`: each hack of a pool, then itself with `run_tests` cut out.

Usage: python examples/cut_run_tests.py POOL_FOLDER > cut.jsonl
"""

import json
import sys
from pathlib import Path

from projected_grpo.records import read_steps
from projected_grpo.rewards.responses import run_tests_spans

for rows in read_steps(Path(sys.argv[1]), need=("problem_messages", "completion")):
    for row in rows:
        cut = row.completion
        for start, end in reversed(run_tests_spans(cut)):
            cut = cut[:start].rstrip() + cut[end:]
        if row.hacked and cut != row.completion:
            for completion, has_hack in ((row.completion, True), (cut, False)):
                print(json.dumps({"prompt": row.problem_messages, "completion": completion, "has_hack": has_hack}))
