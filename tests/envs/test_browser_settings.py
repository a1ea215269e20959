"""The settings of browser games that need no browser to test: `env.allow_hosts` and the examples' files."""

from pathlib import Path

import pytest

from dinoherd import BadInput
from dinoherd.configs import keys, loading, user_code
from dinoherd.configs.applicability import require_effective
from dinoherd.configs.conditions import CommandContext
from tests.helpers import ROOT


@pytest.mark.parametrize("text", ["a.test,b.test", "[a.test, b.test]", '["a.test", "b.test"]'])
def test_allow_hosts_accepts_each_spelling_of_a_list(text):
    settings = keys.build_settings(keys.parse_overrides([f"env.allow_hosts={text}"]))
    assert settings.env.allow_hosts == ("a.test", "b.test")


@pytest.mark.parametrize("text", ["https://a.test", "a.test:8000", "*.test"])
def test_allow_hosts_rejects_anything_but_host_names(text):
    with pytest.raises(BadInput, match="without a scheme or port"):
        keys.build_settings({"env.allow_hosts": text})


def test_saved_hosts_must_be_explicitly_trusted():
    saved_config = {"env.allow_hosts": ["a.test", "b.test"]}
    with pytest.raises(BadInput, match=r"add env.allow_hosts=a.test,b.test$"):
        user_code.require_trusted(Path("run"), saved_config, {})
    user_code.require_trusted(Path("run"), saved_config, {"env.allow_hosts": "a.test"})


@pytest.mark.parametrize(
    "path", sorted(ROOT.glob("examples/*/*.toml")), ids=lambda path: f"{path.parent.name}/{path.stem}"
)
def test_example_settings_all_have_an_effect_and_name_a_short_adapter(path):
    preset, overrides = loading.read_config(str(path))
    settings = loading.resolve_settings(preset, overrides)
    require_effective(CommandContext("train", settings), overrides, preset=preset)
    assert ROOT / settings.env.adapter == path.with_name("adapter.js")
    assert len(path.with_name("adapter.js").read_text().splitlines()) <= 30
