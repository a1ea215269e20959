"""Maps `loss.type` to a loss."""

from collections.abc import Callable
from typing import NamedTuple

from dinoherd.configs import user_code
from dinoherd.configs.settings import REQUIRED_HEADS, Settings
from dinoherd.errors import BadInput, suggest_name
from dinoherd.losses.base import Loss
from dinoherd.losses.hl_gauss import HlGaussLoss
from dinoherd.losses.iqn import IqnLoss
from dinoherd.losses.td import TdLoss


class LossEntry(NamedTuple):
    build: Callable[[Settings], Loss]
    supports_graph_capture: bool = True  # it never synchronizes with the host or branches on tensor values
    supports_sharding: bool = True  # it is thread-safe, and a sample's loss does not depend on the rest of its batch


LOSSES = {"td": LossEntry(TdLoss), "iqn": LossEntry(IqnLoss), "hl_gauss": LossEntry(HlGaussLoss)}


def get_loss_entry(settings: Settings) -> LossEntry:
    name = settings.loss.type
    if ":" in name:
        return _import_user_loss(name)
    if name not in LOSSES:
        hint = suggest_name(name, LOSSES, f"use {', '.join(LOSSES)} or my_module:MyLoss")
        raise BadInput(f"unknown loss.type {name}: {hint}")
    head = settings.model.head
    if (required_head := REQUIRED_HEADS.get(name, head)) != head:
        raise BadInput(f"loss.type={name} cannot train model.head={head}: set model.head={required_head} in a new run")
    return LOSSES[name]


def _import_user_loss(name: str) -> LossEntry:
    module = user_code.import_module("loss.type", name)
    class_name = name.partition(":")[2]
    if not hasattr(module, class_name):
        raise BadInput(f"loss.type={name} does not exist: define {class_name} in {module.__name__}.py")
    loss_class = getattr(module, class_name)
    return LossEntry(
        loss_class,
        supports_graph_capture=getattr(loss_class, "supports_graph_capture", False),
        supports_sharding=getattr(loss_class, "supports_sharding", False),
    )
