"""A task is the env settings that define what a score means. Scores are comparable only within one task."""

from collections.abc import Sequence

from dinoherd.configs import keys
from dinoherd.configs.keys import FlatConfig
from dinoherd.configs.settings import EnvSettings, Settings

# These change only what the agent observes, can press or is trained on. Any other `env.*` key defines the task.
_AGENT_KEY_PREFIXES = (
    "env.stack",
    "env.height",
    "env.width",
    "env.crop_",
    "env.observe",
    "env.region",
    "env.duck",
    "env.clip_rewards",
    "env.reward_",
    "env.random_speed",
    "env.browser",
)


def get_task(settings: Settings) -> FlatConfig:
    task = {
        key: value
        for key, value in keys.to_flat(settings).items()
        if key.startswith("env.") and not key.startswith(_AGENT_KEY_PREFIXES)
    }
    task["env.id"] = settings.env.game  # the ids of one ALE game differ only in `env.sticky`
    # The frame skip scales the step limit, which bounds the score once it is below its generous default.
    if settings.env.max_steps >= EnvSettings().max_steps:
        del task["env.frame_skip"]
    return task


def find_differing_keys(tasks: Sequence[FlatConfig]) -> list[str]:
    all_keys = dict.fromkeys(key for task in tasks for key in task)
    return [key for key in all_keys if any(task.get(key) != tasks[0].get(key) for task in tasks)]
