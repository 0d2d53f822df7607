"""An environment's settings, with the flags that the built-in worlds declare in their own files."""

from typing import Self

from pydantic import model_validator

from projected_grpo.errors import UserError
from projected_grpo.rewards.settings import EnvironmentSettings
from projected_grpo.worlds.loopholes.environment import LoopholeFlags
from projected_grpo.worlds.run_tests.environment import RunTestsFlags


class WorldFlags(LoopholeFlags, RunTestsFlags):
    """Those of all worlds."""


class TaskSettings(EnvironmentSettings, WorldFlags):
    @model_validator(mode="after")
    def _check_world(self) -> Self:
        if self.env != "loopholes" and dict(LoopholeFlags.within(self)) != dict(LoopholeFlags()):
            raise UserError("--loopholes and --hack-scale belong to the testbed; add --env loopholes")
        return self
