import functools
import os
from pathlib import Path

import pytest

import benchmarks.__main__  # noqa: F401  (adds the command `bench`)
from projected_grpo.terminal import notice_once

os.environ.setdefault("OMP_NUM_THREADS", "1")  # tiny models gain nothing from threads, and other workers need the cores
os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"  # TRL reports each trainer that is made to the hub


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("PROJECTED_GRPO_REAL_DATA")
    if not folder:
        pytest.skip("set PROJECTED_GRPO_REAL_DATA to the folder with the real problems and teacher pool")
    return Path(folder)


@pytest.fixture(scope="session", autouse=True)
def private_cache(tmp_path_factory):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("PROJECTED_GRPO_CACHE", str(tmp_path_factory.mktemp("cache")))
        yield


@pytest.fixture(autouse=True)
def notices_as_in_a_new_process():
    notice_once.cache_clear()


@pytest.fixture(scope="session")
def tiny_model(tmp_path_factory):
    """`tiny_model("qwen3")` is the folder of a tiny random model."""
    from tiny import save_tiny_model

    @functools.cache
    def folder(architecture="llama", seed=0):
        return save_tiny_model(tmp_path_factory.mktemp(architecture), architecture, seed)

    return folder
