"""Importing screenshot datasets."""

import io
import json
import shutil
import tarfile
import zipfile

import pytest

import dinoherd
from dinoherd.cli.main import main
from dinoherd.imitation import sources
from dinoherd.replay.recording import open_recording
from tests.imitation.screenshots import decode_indices, encode_screenshot, write_files

ACTIONS = [0, 1, 0, 0, 2, 0, 1, 0, 0, 0, 1, 2]  # by frame index
KEYS = ["right", "up", "down"]  # by action
EXPECTED_STEPS = list(enumerate(ACTIONS))
REVERSED_INDICES = range(11, -1, -1)


def read_steps(recording_path, *, test=False):
    """Returns the frame index and the action of each imported step."""
    trajectory, _ = open_recording(recording_path).read_trajectory(test=test)
    return list(zip(decode_indices(trajectory.frames[:-1]), trajectory.actions[:-1].tolist(), strict=True))


def format_rows(template, indices=range(12)):
    return "".join(
        template.format(index=index, number=index + 1, action=ACTIONS[index], key=KEYS[ACTIONS[index]])
        for index in indices
    )


def write_dataset_with_csv(tmp_path, csv_content):
    images = {f"images/frame_{index}.png": encode_screenshot(index) for index in range(12)}
    return write_files(tmp_path / "in", images | {"actions.csv": csv_content})


@pytest.mark.parametrize(
    "format_path",
    [
        lambda index, action: f"{KEYS[action]}_7f3a-9_{index + 1}.png",
        lambda index, action: f"{KEYS[action]}_{index * 7919 % 101:x}ab{index * 31 % 17}_{index}.png",
        lambda index, action: f"shots/{KEYS[action].upper()} {index + 1}.PNG",
        lambda index, action: f"1/{['None', 'Key.space', 'duck'][action]}-{index}.png",
        lambda index, action: f"images/{action}/img-{index}.png",
        lambda index, action: f"Train/{['run', 'Jump', 'DUCK'][action]}/{index}.png",
    ],
)
def test_actions_and_order_are_inferred_from_paths(format_path, tmp_path):
    files = {format_path(index, action): encode_screenshot(index) for index, action in enumerate(ACTIONS)}
    files |= {".DS_Store": "x", "__MACOSX/._up_1.png": "x", "notes.txt": "x", "scores.csv": "a,b\n3,4"}
    result = dinoherd.import_screenshots(write_files(tmp_path / "in", files), tmp_path / "out")
    assert result.counts == {"noop": 7, "jump": 3, "duck": 2}
    assert result.skipped == 0
    assert read_steps(tmp_path / "out") == EXPECTED_STEPS


@pytest.mark.parametrize("archive_format", ["zip", "gztar"])
def test_archive_with_mixed_encodings_and_corrupt_images(archive_format, tmp_path, capsys):
    encodings = [
        {"mode": "RGB", "image_format": "jpeg"},
        {"mode": "RGBA"},
        {"scale": 5},
        {"mode": "night"},
        {"mode": "I;16"},
        {"mode": "P"},
    ]
    files = {
        f"{KEYS[action]}_{index}.jpg": encode_screenshot(index, **encodings[index % len(encodings)])
        for index, action in enumerate(ACTIONS)
    }
    corrupt_files = {"up_90.png": encode_screenshot(0)[:60], "up_91.png": ""}
    archive = shutil.make_archive(tmp_path / "set", archive_format, write_files(tmp_path / "in", files | corrupt_files))
    assert main(["import", archive, "--out", str(tmp_path / "out"), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert result["frames"] == 12
    assert result["skipped"] == 2
    assert result["skipped_files"].keys() == corrupt_files.keys()
    assert read_steps(tmp_path / "out") == EXPECTED_STEPS


def test_import_json_field_names_are_stable(tmp_path, capsys):
    source = write_dataset_with_csv(tmp_path, format_rows("{action}\n"))
    assert main(["import", str(source), "--out", str(tmp_path / "out"), "--json"]) == 0
    result = json.loads(capsys.readouterr().out)
    assert list(result) == ["frames", "counts", "skipped", "skipped_files", "duplicates", "conflicts"]


@pytest.mark.parametrize(
    "csv_content",
    [
        format_rows("{action}\n"),
        "\ufeffAction\r\n\r\n" + format_rows("{action}.0\r\n"),
        "My game\n\nkey\n" + format_rows(" {key} \r") + "Total: 12\n",
        ",action\n" + format_rows("{index},{action}\n"),
        format_rows("frame_{index}.png,{key}\n", REVERSED_INDICES),
        "sep=;\nKey;File;Night\n" + format_rows('"{key}";"FRAME_{index}.PNG";0\n') + ";;\n",
        "file\taction\n" + format_rows("C:\\shots\\images\\frame_{index}.png\t{action}\n"),
        format_rows("frame_{index} {action}\n"),
    ],
)
def test_csv_dialects_import_the_same_steps(csv_content, tmp_path):
    dinoherd.import_screenshots(write_dataset_with_csv(tmp_path, csv_content), tmp_path / "out")
    assert read_steps(tmp_path / "out") == EXPECTED_STEPS


@pytest.mark.parametrize(
    ("csv_content", "expected_message"),
    [
        (format_rows("{action}\n", range(11)), "11 actions for 12 images"),
        ("action\n" + format_rows("{action}\n", range(11)), "11 actions for 12 images"),
        ("0\n" + format_rows("{action}\n"), "13 actions for 12 images"),
        (format_rows("{key}\n").replace("down", "slide"), "'slide' (2 images)"),
        (format_rows("frame_{index}.png,{action},0\n"), "put `action` at the top"),
        (format_rows("frame_{index}.png,{action}\n") + "frame_0.png,up\n", "line 13"),
        (format_rows("frame_{index}.png,{key}\n").replace("right", ""), "line 1: frame_0.png has no action"),
        ("frame,action\n" + format_rows("{number},{action}\n", REVERSED_INDICES), "out of order"),
        (format_rows("{action}\n").encode("utf-16"), "UTF-8"),
    ],
)
def test_ambiguous_csv_is_rejected_with_the_cause(csv_content, expected_message, tmp_path, assert_rejected):
    source = write_dataset_with_csv(tmp_path, csv_content)
    assert expected_message in assert_rejected("import", source, "--out", tmp_path / "out")
    assert not (tmp_path / "out").exists()


def test_unknown_labels_are_reported_and_can_be_mapped(tmp_path, assert_rejected):
    names = ["train/Hop/0.png", "train/run/1.png", "train/menu/2.png", "test/hop/3.png"]
    source = write_files(tmp_path / "in", {name: encode_screenshot(index) for index, name in enumerate(names)})
    output_directory = tmp_path / "out"
    assert "'menu'" in assert_rejected("import", source, "--out", output_directory)
    assert "no action" in assert_rejected("import", source, "--out", output_directory, "--labels", "hop=fly")
    assert main(["import", str(source), "--out", str(output_directory), "--labels", "HOP=up,menu=skip"]) == 0
    assert read_steps(output_directory) == [(0, 1), (1, 0)]
    assert read_steps(output_directory, test=True) == [(3, 1)]


def test_tar_members_cannot_read_or_write_outside_the_archive(tmp_path):
    (tmp_path / "secret.png").write_bytes(encode_screenshot(5))
    png = encode_screenshot(1)
    with tarfile.open(tmp_path / "a.tar", "w") as archive:
        for name in ("../up_1.png", f"{tmp_path}/right_2.png"):
            member = tarfile.TarInfo(name)
            member.size = len(png)
            archive.addfile(member, io.BytesIO(png))
        symlink = tarfile.TarInfo("down_3.png")
        symlink.type = tarfile.SYMTYPE
        symlink.linkname = str(tmp_path / "secret.png")
        archive.addfile(symlink)
    result = dinoherd.import_screenshots(tmp_path / "a.tar", tmp_path / "out")
    assert result.frames == 2
    assert result.conflicts == 2
    assert {path.name for path in tmp_path.iterdir()} == {"a.tar", "secret.png", "out"}


def test_archive_above_the_size_limit_is_rejected(tmp_path, monkeypatch, assert_rejected):
    monkeypatch.setattr(sources, "MAX_TOTAL_BYTES", 1 << 20)
    with zipfile.ZipFile(tmp_path / "large.zip", "w", zipfile.ZIP_DEFLATED) as archive:
        archive.writestr("up_1.png", bytes(2 << 20))
    assert "in parts" in assert_rejected("import", tmp_path / "large.zip", "--out", tmp_path / "out")


def test_invalid_source_or_output_directory_is_rejected(tmp_path, assert_rejected):
    source = write_files(tmp_path / "in", {"up_1.png": encode_screenshot(1)})
    assert "directory, zip or tar" in assert_rejected("import", source / "up_1.png", "--out", tmp_path / "out")
    assert "another --out" in assert_rejected("import", source, "--out", tmp_path)
