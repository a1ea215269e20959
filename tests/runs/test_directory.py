import errno
import os
from contextlib import closing

import pytest

from dinoherd.runs.directory import RunDirectory


def test_a_failed_write_preserves_the_previous_checkpoint(tmp_path, monkeypatch):
    def raise_disk_full(_file_descriptor):
        raise OSError(errno.ENOSPC, "No space left on device")

    with closing(RunDirectory(tmp_path / "run", print)) as run_directory:
        run_directory.create("", inline=True)
        run_directory.save_checkpoint(b"previous")
        monkeypatch.setattr(os, "fsync", raise_disk_full)
        with pytest.raises(OSError, match="No space"):
            run_directory.save_checkpoint(b"partial")
    assert [path.read_bytes() for path in (tmp_path / "run/checkpoints").iterdir()] == [b"previous"]
