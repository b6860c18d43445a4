"""The recurrent network's defaults, and their precedence."""

import pytest

from deep_q_rl.cli import main
from deep_q_rl.config import PRESETS, resolve_settings


def get_optimizer_settings(settings):
    return settings.update_rule, settings.learning_rate, settings.rms_decay, settings.rms_epsilon


@pytest.mark.parametrize("preset", PRESETS)
def test_recurrent_defaults_keep_the_schedules_of_the_preset(preset):
    recurrent, dqn = (
        resolve_settings(preset=preset, network=name) for name in ("recurrent", "dqn")
    )
    assert get_optimizer_settings(recurrent) == ("adam", 0.0001, 0.999, 1e-8)
    assert (recurrent.batch_size, recurrent.update_frequency) == (8, 16)
    assert (recurrent.initialiser, recurrent.double) == ("orthogonal", False)
    for name in ("epsilon_start", "epsilon_decay", "discount", "max_history", "freeze_interval"):
        assert getattr(recurrent, name) == getattr(dqn, name)


def test_2015_spelling_selects_the_same_defaults():
    assert resolve_settings(network_type="nature_lstm") == resolve_settings(network="recurrent")


def test_changelog_flags_restore_the_previous_defaults():
    settings = resolve_settings(
        network="recurrent", initialiser="he", update_rule="deepmind_rmsprop", batch_size=32,
        update_frequency=4,
    )  # fmt: skip
    assert settings.get_differing_fields(resolve_settings(trunk="nature")) == [
        "network",
        "phi_length",
    ]


def test_explicit_learning_rate_overrides_only_itself():
    settings = resolve_settings(network="recurrent", update_rule="adam", learning_rate=0.001)
    assert get_optimizer_settings(settings) == ("adam", 0.001, 0.999, 1e-8)


def test_help_shows_the_defaults_of_the_network(capsys):
    with pytest.raises(SystemExit):
        main(["train", "--network", "recurrent", "--help"])
    assert "SGD update (default: 8)" in " ".join(capsys.readouterr().out.split())
