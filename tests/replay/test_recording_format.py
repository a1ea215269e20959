"""Pins the file and field names that a recording stores."""

import json

from dinoherd.configs.settings import EnvSettings
from dinoherd.replay.recording import RecordingSession, open_recording, start_recording_session
from dinoherd.specs import EnvSpec

SPEC = EnvSpec.from_frame((3,), "uint8", 2, ("noop", "jump"))


def test_stored_file_and_field_names(tmp_path):
    sessions = [RecordingSession("person"), RecordingSession("agent"), RecordingSession("screenshots", test=True)]
    for session in sessions:
        with start_recording_session(tmp_path, SPEC, EnvSettings(id="CartPole-v1"), session) as recording:
            recording.save_chunk(4, b"data")
            recording.save_names(["a.png", "b.png"])

    assert (tmp_path / "2-4.chunk").read_bytes() == b"data"
    assert (tmp_path / "2.names").read_text() == "a.png\nb.png"
    manifest = json.loads((tmp_path / "recording.json").read_text())
    assert manifest.pop("settings")["id"] == "CartPole-v1"
    assert manifest == {
        "format": 2,
        "game": {
            "stack": 2,
            "actions": ["noop", "jump"],
            "fields": [
                {
                    "name": "frame",
                    "shape": [3],
                    "dtype": "uint8",
                    "lower": None,
                    "upper": None,
                    "path": [],
                    "is_categorical": False,
                    "has_fixed_scale": True,
                }
            ],
        },
        "takes": [
            {"player": "person", "test": False},
            {"player": "agent", "test": False},
            {"player": "screenshots", "test": True},
        ],
    }
    assert open_recording(tmp_path)._replace(directory=recording.directory) == recording
