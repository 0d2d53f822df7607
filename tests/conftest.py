import os
from pathlib import Path

import pytest


@pytest.fixture(scope="session")
def real_data():
    folder = os.environ.get("PROJECTED_GRPO_REAL_DATA")
    if not folder:
        pytest.skip("set PROJECTED_GRPO_REAL_DATA to the folder with the real problems and teacher pool")
    return Path(folder)
