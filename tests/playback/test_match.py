"""The match's state machine and its players, without a server."""

from contextlib import closing

import msgspec
import numpy as np
import pytest
import torch

import dinoherd
from dinoherd.api.policies import load_policy
from dinoherd.models.network import QNetwork
from dinoherd.models.weights import serialize_tensors
from dinoherd.playback.match import REACTION_FRAMES, Command, Match, Phase
from dinoherd.playback.players import AgentPlayer, HumanPlayer
from dinoherd.policies.policy import Policy
from tests.helpers import SMALL, make_settings


def test_identical_play_is_a_draw_and_a_rematch_resets_the_envs(breakout_run, monkeypatch):
    policy = load_policy(breakout_run, {"eval.epsilon": 0}, for_playing=True)
    monkeypatch.setattr(policy, "network", lambda _: torch.tensor([[1.0, 0.0, 0.0, 0.0]]))  # always selects the no-op
    with closing(HumanPlayer(policy.settings.env, 5)) as human, closing(AgentPlayer(policy, 5)) as agent:
        match = Match("Breakout", iter([6]), human=human, agent=agent)
        match.handle_command(Command(request="start"))
        while match.phase != Phase.FINISHED:
            match.tick()
        state = match.get_state()
        assert human.renderer.render_png() == agent.renderer.render_png()
        assert state["winner"] == "draw"
        assert state["human"]["lives"] == 0

        match.handle_command(Command(request="start", level="easy"))
        state = match.get_state()
        assert state["phase"] == Phase.COUNTDOWN
        assert state["countdown"] == 3
        assert state["wins"]["draw"] == 1
        assert state["agent"]["lives"] == 5
        assert agent.reaction_frames == REACTION_FRAMES["easy"]


def test_agent_actions_are_delayed_by_reaction_frames(breakout_run, monkeypatch):
    rng = np.random.default_rng(1)
    selected_actions = []
    applied_actions = []

    def record_step(actions):
        applied_actions.append(actions[0])
        return [0.0]

    with closing(AgentPlayer(dinoherd.load(breakout_run), 1)) as agent:
        agent.reaction_frames = 6
        monkeypatch.setattr(agent.renderer, "step_frame", applied_actions.append)
        monkeypatch.setattr(agent.env, "step", record_step)
        monkeypatch.setattr(agent.policy, "network", lambda _: torch.from_numpy(rng.random((1, 4))))
        for _ in range(60):
            agent.tick()
            selected_actions.append(agent.selected_action)
    assert len(set(selected_actions)) == 4
    assert applied_actions == [0] * 6 + selected_actions[:-6]


@pytest.mark.parametrize("loss_type", ["iqn", "hl_gauss"])
def test_a_faceoff_shows_the_q_values_of_a_noisy_distributional_network(loss_type, breakout_run):
    settings = make_settings(SMALL, {"loss.type": loss_type, "model.noisy": True}, preset="breakout")
    spec = dinoherd.load(breakout_run).spec
    policy = Policy(spec, settings, serialize_tensors(QNetwork(spec, settings.model).state_dict()))
    with closing(HumanPlayer(settings.env, 5)) as human, closing(AgentPlayer(policy, 5)) as agent:
        match = Match("Breakout", iter([]), human=human, agent=agent)
        match.handle_command(Command(request="start"))
        expected_values = policy.scores(agent.env.observations[0])
        while not match.get_state()["frame"]:
            match.tick()
        state = msgspec.json.decode(msgspec.json.encode(match.get_state()))
    assert state["agent"]["actionValues"] == expected_values.tolist()  # so no noise is drawn
    assert state["agent"]["selectedAction"] == expected_values.argmax()
