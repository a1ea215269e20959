import math
import statistics

import pytest
import torch

from dinoherd.configs import keys
from dinoherd.losses.backup import ActionValues, compute_backup
from dinoherd.losses.hl_gauss import compute_gaussian_histograms
from dinoherd.losses.iqn import compute_quantile_loss
from dinoherd.losses.margin import compute_margin_loss
from dinoherd.losses.vae import compute_kl_divergence


def compute_target(overrides, q_values, action, selector_q, target_q, reward=1.0, discount=0.5, masks=None):
    transition = map(torch.tensor, (reward, discount, action))
    values = [ActionValues(torch.tensor(q), masks) for q in (q_values, selector_q)]
    backup = compute_backup(*transition, *values, keys.build_settings(overrides))
    return backup.compute_targets(torch.tensor(target_q)).item()


@pytest.mark.parametrize("overrides", [{}, {"returns.gap": 0.5}, {"loss.munchausen_alpha": 0.9}])
def test_a_masked_action_has_no_effect_on_the_target(overrides):
    expected = compute_target(overrides, [1.0, 1.01], 0, [2.0, 2.02], [5.0, 7.0])
    masks = torch.tensor([True, True, False])
    actual = compute_target(overrides, [1.0, 1.01, 90.0], 0, [2.0, 2.02, 90.0], [5.0, 7.0, 90.0], masks=masks)
    assert actual == pytest.approx(expected)


def test_the_selector_chooses_the_action_and_the_target_values_it():
    assert compute_target({}, [0.0, 0.0], 0, selector_q=[1.0, 2.0], target_q=[30.0, 10.0]) == 6
    assert compute_target({}, [0.0, 0.0], 0, selector_q=[30.0, 10.0], target_q=[30.0, 10.0]) == 16


def test_advantage_learning_keeps_the_best_value_and_widens_the_action_gap():
    q_values = [0.0] * 3
    for _ in range(100):
        q_values = [
            compute_target({"returns.gap": 0.75}, q_values, action, [0.0], [0.0], reward)
            for action, reward in enumerate([1.0, 3.0, 2.0])
        ]
    assert q_values == pytest.approx([-5, 3, -1])


@pytest.mark.parametrize(("q_values", "bonus"), [([0.0, 0.0], 0.9 * 0.5 * math.log(0.5)), ([0.0, 50.0], -0.9)])
def test_the_munchausen_target_is_the_clipped_log_policy_plus_the_soft_value(q_values, bonus):
    overrides = {"loss.munchausen_alpha": 0.9, "loss.munchausen_tau": 0.5}
    soft_value = 0.5 * math.log(math.exp(1 / 0.5) + math.exp(2 / 0.5))
    actual = compute_target(overrides, q_values, 0, [1.0, 2.0], [1.0, 2.0])
    assert actual == pytest.approx(1 + bonus + 0.5 * soft_value)


@pytest.mark.parametrize("mean", [-2, 0.3, 2])
def test_a_gaussian_histogram_has_the_mass_of_the_truncated_normal(mean):
    cdf = statistics.NormalDist(mean, 0.75).cdf
    expected = [(cdf(edge + 1) - cdf(edge)) / (cdf(2) - cdf(-2)) for edge in range(-2, 2)]
    actual = compute_gaussian_histograms(torch.tensor([mean]), torch.linspace(-2, 2, 5))
    assert actual[0].tolist() == pytest.approx(expected, abs=1e-6)


def test_the_quantile_loss_matches_a_double_loop():
    quantiles, fractions, samples = [0.5, -2.0], [0.9, 0.25], [0.0, 1.0, 4.0]
    expected = 0
    for quantile, fraction in zip(quantiles, fractions, strict=True):
        for sample in samples:
            error = abs(sample - quantile)
            huber = error**2 / 2 if error < 1 else error - 0.5
            expected += (fraction if sample > quantile else 1 - fraction) * huber / len(samples)
    actual = compute_quantile_loss(torch.tensor([quantiles]), torch.tensor([fractions]), torch.tensor([samples]))
    assert actual.item() == pytest.approx(expected)


def test_the_margin_loss_is_zero_once_the_demonstrated_action_leads_by_the_margin():
    q_values = torch.tensor([[2.0, 1.0], [1.25, 1.0], [0.0, 1.0]])
    assert compute_margin_loss(q_values, torch.zeros(3, dtype=torch.int64), margin=0.5).tolist() == [0, 0.25, 1.5]


def test_the_kl_divergence_matches_torch_distributions():
    mean, log_variance = torch.randn(2, 5, 3, generator=torch.Generator().manual_seed(0))
    posterior = torch.distributions.Normal(mean, (log_variance / 2).exp())
    expected = torch.distributions.kl_divergence(posterior, torch.distributions.Normal(0, 1)).sum(dim=1)
    torch.testing.assert_close(compute_kl_divergence(mean, log_variance), expected)
