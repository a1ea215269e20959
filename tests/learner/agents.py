"""Overrides that together cover every built-in loss, head and encoder."""

AGENTS = {
    "cnn": {},
    "mlp": {"model.encoder": "mlp"},
    "cvae": {"model.encoder": "cvae"},
    "hl-gauss": {"loss.type": "hl_gauss", "loss.munchausen_alpha": 0.9},
    "noisy-iqn": {"loss.type": "iqn", "model.noisy": True},
    "resnet-iqn": {"model.encoder": "resnet", "loss.type": "iqn", "loss.munchausen_alpha": 0.9},
}
