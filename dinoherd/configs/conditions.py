"""The terms in which a setting declares when it has an effect: commands, and conditions on their context.

No condition depends on the hardware, so that a config file is valid on every machine.
"""

from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, Literal, NamedTuple

from dinoherd.configs import keys
from dinoherd.configs.loading import read_text
from dinoherd.configs.settings import Settings
from dinoherd.errors import BadInput

if TYPE_CHECKING:
    from dinoherd.specs import EnvSpec

type Command = Literal["train", "evolve", "clone", "record", "record --agent", "eval", "play", "load", "doctor"]

# The commands that accept the same settings as a `Command`.
COMMAND_GROUPS: dict[Command, tuple[str, ...]] = {
    "train": ("resume", "sweep", "benchmark"),
    "play": ("faceoff", "report", "eval --real-time"),
    "load": ("export",),
}


@dataclass(frozen=True)
class CommandContext:
    command: Command
    settings: Settings
    spec: EnvSpec | None = None  # while it is unknown, a condition that depends on it holds
    inline: bool = False
    on_cluster: bool = False
    has_demos: bool = False


class Condition(NamedTuple):
    description: str  # completes "needs ..."; Markdown
    holds: Callable[[CommandContext], bool]


def equals(key: str, value: object) -> Condition:
    return Condition(f"`{key}={str(value).lower()}`", lambda context: keys.get_value(context.settings, key) == value)


def differs_from(key: str, *values: object) -> Condition:
    description = f"`{key}` other than {' or '.join(map(str, values))}"
    return Condition(description, lambda context: keys.get_value(context.settings, key) not in values)


def any_of(*conditions: Condition) -> Condition:
    description = ", or ".join(condition.description for condition in conditions)
    return Condition(description, lambda context: any(condition.holds(context) for condition in conditions))


def uses_encoder(*names: str) -> Condition:
    def holds(context: CommandContext) -> bool:
        model = context.settings.model
        if context.spec:
            return any(model.resolve_encoder(context.spec, field) in names for field in context.spec.fields)
        candidates = ("cnn", "small_cnn", "mlp") if model.encoder == "auto" else (model.encoder,)
        return any(candidate in names for candidate in candidates)

    return Condition(f"`model.encoder` {' or '.join(names)}", holds)


def adapter_reads(name: str) -> Condition:
    """For Dino's settings. A custom adapter receives them too, and uses one only if its source contains the name."""

    def holds(context: CommandContext) -> bool:
        env = context.settings.env
        if not env.adapter:
            return env.id == "dino"
        try:
            return name in read_text(Path(env.adapter).expanduser())
        except BadInput:  # the browser backend reports it
            return True

    return Condition("Dino or an adapter that reads it", holds)


ALE = Condition("an ALE game", lambda context: context.settings.env.kind == "ale")
BROWSER = Condition("a browser game", lambda context: context.settings.env.kind == "browser")
GYM = Condition("a Gymnasium env outside ALE", lambda context: context.settings.env.kind == "gym")
ALE_FRAMES = Condition(
    "an ALE game's frames", lambda context: ALE.holds(context) and not context.settings.env.is_ale_ram
)
BROWSER_FRAMES = Condition(
    "a browser game's frames",
    lambda context: BROWSER.holds(context) and context.settings.env.observe != "statistics",
)
GRAYSCALE = Condition("grayscale frames", lambda context: not context.spec or context.spec.is_grayscale)
HIDDEN_LAYERS = Condition("a layer in `model.hidden`", lambda context: bool(context.settings.model.hidden))
CUSTOM_LOSS = Condition("a loss of your own", lambda context: ":" in context.settings.loss.type)
DEMOS = Condition("`--demos`", lambda context: context.has_demos)
NOT_INLINE = Condition("a run without `--inline`", lambda context: not context.inline)
ONE_MACHINE = Condition("a run on one machine", lambda context: not context.on_cluster)
DOCTOR = Condition("`doctor`", lambda context: context.command == "doctor")
