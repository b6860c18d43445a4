"""Compares a run's settings with the report's."""

from typing import NamedTuple

from deep_q_rl.analysis.hyperparameters import LENGTH_FIELDS, format_value, get_hyperparameters
from deep_q_rl.config import Settings, resolve_settings
from deep_q_rl.config.schema import to_flag_name
from deep_q_rl.networks.registry import NETWORKS
from deep_q_rl.reference import report

NOT_STATED, NOT_USED = "not stated", "not used"
RECURRENT_NOTE = (
    "The report does not state how its recurrent network was trained. The optimizer, initializer, "
    "minibatch, sequence length and update frequency of our recurrent runs are our own choices."
)
# The report does state that the input is one frame, and that the TD target is DQN's.
_UNSTATED_RECURRENT_FIELDS = {"sequence_length", *NETWORKS["recurrent"].defaults} - {
    "phi_length",
    "double",
}
_FIELDS_UNUSED_BY_REPORT = (
    "sequence_length",
    "priority_exponent",
    "importance_start",
    "anneal_steps",
)


class SettingDifference(NamedTuple):
    """A flag, with its formatted values in a run and in the report."""

    flag: str
    run_value: str
    report_value: str


def diff_settings(settings: Settings) -> list[SettingDifference]:
    """List the hyperparameters in use that differ from the report's, or that it does not state."""
    preset = _resolve_report_preset(settings)
    differences = []
    for name, value in get_hyperparameters(settings).items():
        if settings.network == "recurrent" and name in _UNSTATED_RECURRENT_FIELDS:
            report_value = NOT_STATED
        elif not settings.is_field_used(name) or value == getattr(preset, name):
            continue
        elif name in _FIELDS_UNUSED_BY_REPORT or not preset.is_field_used(name):
            report_value = NOT_USED
        else:
            report_value = format_value(getattr(preset, name))
        differences.append(SettingDifference(to_flag_name(name), format_value(value), report_value))
    return differences


def count_preset_differences(settings: Settings) -> int:
    """Count the hyperparameters, apart from lengths, that differ from the report preset."""
    differing_fields = settings.get_differing_fields(
        _resolve_report_preset(settings), LENGTH_FIELDS
    )
    return len(get_hyperparameters(settings).keys() & differing_fields)


def _resolve_report_preset(settings: Settings) -> Settings:
    network = settings.network if settings.network in report.NETWORKS else Settings.network
    return resolve_settings(rom=settings.rom, network=network)
