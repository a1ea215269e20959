"""Trains a network to predict the recorded action from each observation."""

import copy
import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor
from torch.nn.functional import cross_entropy

from dinoherd.configs.settings import Settings
from dinoherd.errors import RunFailed
from dinoherd.imitation.dataset import ImitationDataset, RowIndices
from dinoherd.models.hardware import choose_device
from dinoherd.models.network import QNetwork
from dinoherd.replay.augmentation import random_shift

_MIN_UPDATES_PER_EPOCH = 30  # so that a small dataset also gets enough updates
_PREPROCESSOR_SAMPLE_SIZE = 4096
_INFERENCE_BATCH_SIZE = 256


class Epoch(NamedTuple):
    """The metrics of one epoch. Both accuracies are balanced: the mean recall over actions."""

    number: int
    loss: float
    validation_loss: float
    accuracy: float
    validation_accuracy: float


class _Metrics(NamedTuple):
    loss: float
    balanced_accuracy: float


class Classifier:
    """Minimizes a class-weighted cross-entropy. With `clone.balance=1`, every action has the same total weight."""

    def __init__(self, dataset: ImitationDataset, training_rows: RowIndices, settings: Settings) -> None:
        self._dataset = dataset
        self._training_rows = training_rows
        self._settings = settings
        self._device = choose_device(settings.learner.device)
        self._rng = np.random.default_rng(settings.seed)
        torch.manual_seed(settings.seed)
        self.network = QNetwork(dataset.spec, settings.model).to(self._device)
        if self.network.needs_fit:
            sample_rows = self._rng.permutation(training_rows)[:_PREPROCESSOR_SAMPLE_SIZE]
            self.network.fit_preprocessor(self._load_observations(dataset, sample_rows))
        action_counts = np.bincount(dataset.actions[training_rows], minlength=len(dataset.spec.actions))
        class_weights = np.where(action_counts > 0, 1 / action_counts.clip(1) ** settings.clone.balance, 0)
        self._class_weights = torch.tensor(class_weights, dtype=torch.float32)
        self.update_count = 0

    def fit(self, validation_rows: RowIndices, on_epoch: Callable[[Epoch], None]) -> list[Epoch]:
        """Trains with early stopping, then restores the weights of the epoch with the lowest validation loss."""
        clone_settings = self._settings.clone
        learning_rate = self._settings.learner.lr
        optimizer = torch.optim.AdamW(
            self.network.parameters(), learning_rate, weight_decay=clone_settings.weight_decay, fused=True
        )
        scheduler = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, clone_settings.epochs)
        epochs: list[Epoch] = []
        best_epoch_number = 0
        best_loss = math.inf
        best_weights: dict[str, Tensor] = {}
        while len(epochs) < min(clone_settings.epochs, best_epoch_number + clone_settings.patience):
            training = self._train_epoch(optimizer)
            scheduler.step()
            if not math.isfinite(training.loss):
                raise RunFailed(f"the loss became NaN or infinite with learner.lr={learning_rate}; lower it")
            validation = self._compute_metrics(self._compute_logits(self._dataset, validation_rows), validation_rows)
            epoch = Epoch(
                number=len(epochs) + 1,
                loss=training.loss,
                validation_loss=validation.loss,
                accuracy=training.balanced_accuracy,
                validation_accuracy=validation.balanced_accuracy,
            )
            epochs.append(epoch)
            on_epoch(epoch)
            if validation.loss < best_loss or not best_weights:
                best_epoch_number = epoch.number
                best_loss = validation.loss
                best_weights = copy.deepcopy(self.network.state_dict())
        self.network.load_state_dict(best_weights)
        return epochs

    def predict_probabilities(self, dataset: ImitationDataset, rows: RowIndices) -> NDArray[np.float32]:
        """Returns an array of shape [rows, actions]."""
        return self._compute_logits(dataset, rows).softmax(dim=1).numpy()

    def _train_epoch(self, optimizer: torch.optim.Optimizer) -> _Metrics:
        batch_size = self._settings.learner.batch_size
        batch_count = max(_MIN_UPDATES_PER_EPOCH, len(self._training_rows) // batch_size)
        batches = np.resize(self._rng.permutation(self._training_rows), (batch_count, batch_size))
        batch_logits = []
        self.network.train()
        for rows in batches:
            observations = self._augment_observations(self._load_observations(self._dataset, rows))
            actions = torch.from_numpy(self._dataset.actions[rows])
            logits = self.network(observations)
            optimizer.zero_grad()
            cross_entropy(logits.cpu(), actions, self._class_weights).backward()
            optimizer.step()
            batch_logits.append(logits.detach())
        self.network.eval()
        self.update_count += batch_count
        return self._compute_metrics(torch.cat(batch_logits).cpu(), batches.flatten())

    def _compute_metrics(self, logits: Tensor, rows: RowIndices) -> _Metrics:
        actions = torch.from_numpy(self._dataset.actions[rows])
        is_correct = logits.argmax(dim=1) == actions
        recalls = [float(is_correct[actions == action].float().mean()) for action in actions.unique()]
        # The offset avoids 0 / 0 when none of these actions occurs in the training rows.
        loss = cross_entropy(logits, actions, self._class_weights + 1e-12)
        return _Metrics(float(loss), sum(recalls) / len(recalls))

    def _augment_observations(self, observations: Tensor) -> Tensor:
        if not self._dataset.spec.is_grayscale:
            return observations
        if self._settings.env.kind == "browser":  # pixel dropout assumes that the background is 0
            keep_mask = torch.rand(observations.shape, device=self._device) >= self._settings.clone.speckle
            observations = observations * keep_mask
        return random_shift(observations, self._settings.clone.shift)

    @torch.no_grad()
    def _compute_logits(self, dataset: ImitationDataset, rows: RowIndices) -> Tensor:
        batches = np.array_split(rows, 1 + len(rows) // _INFERENCE_BATCH_SIZE)
        return torch.cat([self.network(self._load_observations(dataset, batch)) for batch in batches]).cpu()

    def _load_observations(self, dataset: ImitationDataset, rows: RowIndices) -> Tensor:
        return torch.from_numpy(dataset.get_observations(rows)).to(self._device)
