"""Optimizer defaults, and the rejection of settings that would have no effect."""

import pytest

from deep_q_rl.config import resolve_settings
from deep_q_rl.errors import UserError


def test_optimizer_defaults_apply_unless_overridden():
    assert resolve_settings(update_rule="adadelta").learning_rate == 0.1
    assert resolve_settings(update_rule="adam", learning_rate=0.5).learning_rate == 0.5
    ppo_defaults, report_defaults = resolve_settings(algorithm="ppo"), resolve_settings()
    assert resolve_settings(algorithm="ppo", update_rule="adam") == ppo_defaults
    fast_with_rmsprop = resolve_settings(preset="fast", update_rule="rmsprop")
    assert fast_with_rmsprop.rms_decay == report_defaults.rms_decay


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        ({"rescale_trunk": True}, "only to --network dueling"),
        ({"priority_exponent": 0.5}, "only to --prioritized"),
        ({"double": True, "preset": "nips"}, "needs a target network"),
        ({"clip_range": 0.2}, "--clip-range does not apply to --algorithm dqn"),
    ],
)
def test_settings_without_effect_are_rejected(overrides, message):
    with pytest.raises(UserError, match=message):
        resolve_settings(**overrides)
