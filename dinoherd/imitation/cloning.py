"""Behavior cloning: creates a run directory, with an ordinary policy file, from a recording alone."""

import io
import time
from collections.abc import Callable, Sequence
from contextlib import closing
from pathlib import Path
from typing import Any, NamedTuple

import msgspec
import numpy as np
from numpy.typing import NDArray
from PIL import Image

from dinoherd.configs import keys, loading
from dinoherd.configs.applicability import require_effective
from dinoherd.configs.conditions import CommandContext
from dinoherd.configs.keys import FlatConfig
from dinoherd.configs.settings import Settings
from dinoherd.errors import BadInput
from dinoherd.imitation.classifier import Classifier, Epoch
from dinoherd.imitation.dataset import ImitationDataset, RowIndices
from dinoherd.imitation.deduplication import deduplicate_rows, split_by_time
from dinoherd.models.hardware import disable_malloc_trim, use_torch_threads
from dinoherd.models.weights import serialize_tensors
from dinoherd.policies.file import encode_policy
from dinoherd.policies.policy import Policy
from dinoherd.replay.recording import Recording, open_recording
from dinoherd.reporting.report import render_report
from dinoherd.runs.clone_results import CLONE, CloneResults, CloneScores, Example
from dinoherd.runs.directory import RunDirectory, require_unoccupied
from dinoherd.specs import FRAME_FIELD, EnvSpec
from dinoherd.system import resources

_REPORT_FILE = "report.html"
_MIN_FRAMES = 10
_MAX_EXAMPLES = 12  # per gallery of the report
_MAX_CAPTION_NAME_LENGTH = 80
_THUMBNAIL_SIZE = (160, 100)


class _Predictions(NamedTuple):
    dataset: ImitationDataset
    rows: RowIndices
    probabilities: NDArray[np.float32]  # [rows, actions]

    @property
    def recorded_actions(self) -> NDArray[np.int64]:
        return self.dataset.actions[self.rows]

    @property
    def predicted_actions(self) -> NDArray[np.intp]:
        return np.argmax(self.probabilities, axis=1)


def clone(
    recording_path: Path,
    output_directory: Path,
    test_path: Path | None,
    overrides: FlatConfig,
    on_epoch: Callable[[Epoch], None],
) -> CloneScores:
    """Returns the scores on the test set or, if there is none, on a held-out tenth of the recording."""
    require_unoccupied(output_directory)
    recording = open_recording(recording_path)
    start_time = time.monotonic()
    settings = _resolve_settings(recording, overrides)
    dataset = _load_dataset(recording, test=False)
    if len(dataset.rows) < _MIN_FRAMES:
        raise BadInput(f"{recording_path} has {len(dataset.rows)} training frames; collect at least {_MIN_FRAMES}")
    test_set = _load_test_set(recording, test_path)
    split = split_by_time(dataset, hold_out=test_set is None)
    deduplicated = deduplicate_rows(dataset, split.training)
    if len(np.unique(dataset.actions[deduplicated.unique])) < 2:
        raise BadInput(f"{recording_path} has fewer than two actions after deduplication; collect frames of each key")

    disable_malloc_trim()
    with use_torch_threads(settings.learner.threads):
        classifier = Classifier(dataset, deduplicated.unique, settings)
        epochs = classifier.fit(split.validation, on_epoch)
        if test_set:
            predictions = _predict_actions(classifier, test_set, test_set.rows)
        else:
            predictions = _predict_actions(classifier, dataset, split.held_out)
    results = CloneResults(
        scores=_compute_scores(predictions, scored_on="test" if test_set else "held-out"),
        counts=_count_actions(dataset),
        trained_on=len(deduplicated.unique),
        duplicates=len(deduplicated.duplicates),
        conflicts=len(deduplicated.conflicts),
        curves=_build_curves(epochs),
        mistakes=_build_mistake_examples(predictions),
        duplicate_examples=_build_examples(dataset, deduplicated.duplicates),
        conflict_examples=_build_examples(dataset, _group_conflicts(dataset, deduplicated.conflicts)),
    )

    with closing(RunDirectory(output_directory, print)) as run_directory, run_directory.log_failures():
        run_directory.create(loading.to_toml(settings), inline=True, method="clone")
        policy = Policy(recording.spec, settings, serialize_tensors(classifier.network.state_dict()), "clone")
        run_directory.save_policy(encode_policy(policy, 0, None))
        run_directory.save(CLONE, msgspec.json.encode(results))
        run_directory.save_summary(
            state="finished",
            seconds=round(time.monotonic() - start_time, 3),
            updates=classifier.update_count,
            learner_samples=classifier.update_count * settings.learner.batch_size,
        )
        run_directory.save(_REPORT_FILE, render_report([output_directory], {}).encode())
    return results.scores


def _resolve_settings(recording: Recording, overrides: FlatConfig) -> Settings:
    defaults: FlatConfig = {
        "actors.count": 1,
        "learner.lr": 2e-3,
        "learner.batch_size": 64,
        "learner.threads": min(4, resources.get_cpu_count()),
        "model.dueling": False,
        "model.dropout": 0.1,
        "model.hidden": [64],
        "model.layer_norm": True,
    }
    if recording.env.observe == "screenshots":  # measured by recall; other clones are measured by their game score
        defaults["clone.balance"] = 1
    env_config = keys.flatten(msgspec.to_builtins(recording.env), "env.")
    inherited = env_config | defaults | _get_encoder_defaults(recording.spec)
    settings = keys.build_settings(inherited | overrides)
    require_effective(CommandContext("clone", settings, recording.spec), overrides, inherited=inherited)
    return settings


def _get_encoder_defaults(spec: EnvSpec) -> FlatConfig:
    if not spec.is_image:
        return {"model.hidden": [256, 256], "model.standardize": True, "clone.weight_decay": 0.05}
    height, width = spec.frame_field.shape[:2]
    if height <= 16:  # a horizontal strip, as in the dino preset
        return {"model.encoder": "cnn", "model.channels": [32], "model.kernels": [height], "model.strides": [4]}
    if width >= 16:
        return {"model.encoder": "cnn", "model.channels": [16, 32], "model.kernels": [8, 3], "model.strides": [4, 2]}
    return {}


def _load_dataset(recording: Recording, *, test: bool) -> ImitationDataset:
    trajectory, row_names = recording.read_trajectory(test=test)
    return ImitationDataset(trajectory, recording.spec, row_names)


def _load_test_set(recording: Recording, test_path: Path | None) -> ImitationDataset | None:
    """Returns the recording at `test_path` or, without one, the test split of `recording` if it has any frames."""
    test_recording = open_recording(test_path) if test_path else recording
    test_recording.require_compatible(recording.spec, recording.env)
    test_set = _load_dataset(test_recording, test=True)
    if len(test_set.rows):
        return test_set
    if not test_path:
        return None
    test_set = _load_dataset(test_recording, test=False)
    if not len(test_set.rows):
        raise BadInput(f"--test {test_path} has no frames; record or import some")
    return test_set


def _predict_actions(classifier: Classifier, dataset: ImitationDataset, rows: RowIndices) -> _Predictions:
    return _Predictions(dataset, rows, classifier.predict_probabilities(dataset, rows))


def _compute_scores(predictions: _Predictions, scored_on: str) -> CloneScores:
    action_names = list(predictions.dataset.spec.actions)
    frame_count = len(predictions.rows)
    confusion = np.zeros((len(action_names), len(action_names)), np.int64)
    np.add.at(confusion, (predictions.recorded_actions, predictions.predicted_actions), 1)
    action_counts = confusion.sum(axis=1)
    recall = {
        name: float(confusion[action, action] / action_counts[action])
        for action, name in enumerate(action_names)
        if action_counts[action]
    }
    return CloneScores(
        scored_on=scored_on,
        frames=frame_count,
        accuracy=float(confusion.trace() / frame_count),
        balanced_accuracy=sum(recall.values()) / len(recall),
        majority_baseline=float(action_counts.max() / frame_count),
        recall=recall,
        actions=action_names,
        confusion=confusion.tolist(),
    )


def _count_actions(dataset: ImitationDataset) -> dict[str, int]:
    actions = dataset.actions[dataset.rows]
    return {name: int(np.count_nonzero(actions == action)) for action, name in enumerate(dataset.spec.actions)}


def _build_curves(epochs: list[Epoch]) -> dict[str, tuple[list[float], list[float]]]:
    """Returns each metric's training and validation values, by epoch."""
    return {
        "loss": ([epoch.loss for epoch in epochs], [epoch.validation_loss for epoch in epochs]),
        "balanced accuracy": ([epoch.accuracy for epoch in epochs], [epoch.validation_accuracy for epoch in epochs]),
    }


def _group_conflicts(dataset: ImitationDataset, conflict_rows: RowIndices) -> RowIndices:
    """Returns one row per distinct observation and action, with equal observations adjacent."""
    pairs = np.stack([dataset.observation_ids[conflict_rows], dataset.actions[conflict_rows]], axis=1)
    _, first_indices = np.unique(pairs, axis=0, return_index=True)
    return conflict_rows[first_indices]


def _build_mistake_examples(predictions: _Predictions) -> list[Example]:
    """Selects the misclassified rows whose recorded action got the lowest probability."""
    dataset, rows, probabilities = predictions
    recorded = predictions.recorded_actions
    predicted = predictions.predicted_actions
    order = np.argsort(probabilities[np.arange(len(rows)), recorded])
    mistakes = order[predicted[order] != recorded[order]][:_MAX_EXAMPLES]
    caption_suffixes = [
        f", predicted {dataset.spec.actions[predicted[index]]} ({probabilities[index].max():.0%})" for index in mistakes
    ]
    return _build_examples(dataset, rows[mistakes], caption_suffixes)


def _build_examples(dataset: ImitationDataset, rows: RowIndices, caption_suffixes: Sequence[str] = ()) -> list[Example]:
    if not dataset.spec.is_image:
        return []
    rows = rows[:_MAX_EXAMPLES]
    observations = dataset.get_observations(rows)
    examples = []
    for index, row in enumerate(rows.tolist()):
        row_name = dataset.row_names[row][-_MAX_CAPTION_NAME_LENGTH:]
        caption = f"{row_name}: {dataset.spec.actions[dataset.actions[row]]}"
        if caption_suffixes:
            caption += caption_suffixes[index]
        examples.append(Example(_render_thumbnail(observations[index], dataset.spec), caption))
    return examples


def _render_thumbnail(observation: NDArray[Any], spec: EnvSpec) -> bytes:
    """Returns the observation's latest frame as a grayscale PNG."""
    frame = spec.unpack_frames(observation[-1] if spec.stack > 1 else observation)[FRAME_FIELD]
    if frame.ndim != 2:
        channel_axis = int(np.argmin(frame.shape))
        frame = frame.max(axis=channel_axis)
    image = Image.fromarray(frame)
    image.thumbnail(_THUMBNAIL_SIZE)
    buffer = io.BytesIO()
    image.save(buffer, "png")
    return buffer.getvalue()
