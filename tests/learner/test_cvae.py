import numpy as np
import pytest
from PIL import Image
from safetensors import safe_open

import dinoherd
from dinoherd.runs.tables import find_reconstructions
from tests.helpers import CUE


@pytest.mark.parametrize("standardize", [pytest.param(False, marks=pytest.mark.soak), True])
@pytest.mark.slow
def test_a_cvae_learns_reconstructs_its_frames_and_plays_without_its_decoder(standardize, tmp_path, device):
    overrides = {
        "model.encoder": "cvae",
        "model.latent": 8,
        "model.standardize": standardize,
        "learner.device": device.type,
    }
    run = dinoherd.train("gym", CUE | overrides, out=tmp_path, steps=1300, inline=True)
    assert run.summary.best_score == 10
    frames, reconstructed = np.split(np.asarray(Image.open([*find_reconstructions(tmp_path).values()][-1]), int), 2)
    assert set(np.unique(frames)) == {0, 200}
    assert np.abs(frames - reconstructed).mean() < 15
    assert not [name for name in safe_open(tmp_path / "policy.safetensors", "pt").keys() if "decoder" in name]  # noqa: SIM118
    assert "reconstructions</figcaption>" in dinoherd.report(run, tmp_path / "a.html", clip=False).read_text()
