"""Rejects settings that would be ignored, could not train, or contradict a stored run."""

import math
from collections.abc import Collection
from pathlib import Path

from deep_q_rl.config.schema import to_flag_name
from deep_q_rl.config.settings import Settings
from deep_q_rl.errors import UserError
from deep_q_rl.networks.registry import CUSTOM


def require_same_settings(
    saved: Settings,
    requested: Settings,
    source: Path,
    hint: str,
    mutable_fields: Collection[str] = (),
) -> None:
    """Raise a UserError, ending in `hint`, if `requested` differs from what `source` stores."""
    for name in saved.get_differing_fields(requested, mutable_fields):
        raise UserError(
            f"{source} has {to_flag_name(name)} {getattr(saved, name)}, "
            f"not {getattr(requested, name)}; {hint}"
        )


def validate_fields_apply(settings: Settings, field_names: Collection[str]) -> None:
    """Raise a UserError if the algorithm would ignore one of `field_names`."""
    for name in field_names:
        if not settings.is_field_used(name):
            raise UserError(
                f"{to_flag_name(name)} does not apply to --algorithm {settings.algorithm}"
            )


def validate_training_settings(settings: Settings, explicit_fields: Collection[str] = ()) -> None:
    """Raise a UserError if `settings` conflict, or one of `explicit_fields` has no effect."""
    _validate_network(settings)
    _validate_dependencies(settings, explicit_fields)
    if any(separator in settings.experiment_prefix for separator in "/\\\0"):
        raise UserError(
            f"--experiment-prefix {settings.experiment_prefix!r} contains a path separator; "
            "for a path, use --run-dir"
        )
    if not settings.steps_per_epoch:
        if not settings.nn_file or not settings.test_length:
            raise UserError(
                "--steps-per-epoch 0 only evaluates, so it needs --nn-file and a --test-length "
                "above 0"
            )
        return
    if settings.is_on_policy:
        _validate_rollouts(settings)
    else:
        _validate_replay(settings)
    if settings.repeat_action_probability == 1:
        raise UserError("--repeat-action-probability 1 would ignore every action")
    if settings.flicker == 1:
        raise UserError("--flicker 1 would blank every frame")


def _validate_network(settings: Settings) -> None:
    network, entry = settings.network, settings.network_entry
    if entry.is_actor_critic and not settings.is_on_policy:
        raise UserError(f"--network {network} needs --algorithm a3c or ppo")
    if settings.is_on_policy and not entry.is_actor_critic:
        raise UserError(
            f"--algorithm {settings.algorithm} trains an actor-critic network, "
            f"not --network {network}"
        )
    for name in "trunk", "initialiser":
        if entry.builder and (value := getattr(settings, name)) != CUSTOM:
            raise UserError(
                f"--{name} {value} does not apply to --network {network}, whose builder defines "
                "every layer"
            )
        if not entry.builder and getattr(settings, name) == CUSTOM:
            raise UserError(f"--{name} {CUSTOM} applies only to a custom network, not to {network}")
    if settings.trunk == "linear" and not entry.allows_linear_trunk:
        raise UserError(f"--trunk linear has no hidden layer, which --network {network} needs")
    if entry.is_recurrent and settings.phi_length != 1:
        raise UserError(
            f"--network {network} reads one frame per step, so --phi-length must be 1, "
            f"not {settings.phi_length}"
        )


def _validate_dependencies(settings: Settings, explicit_fields: Collection[str]) -> None:
    entry = settings.network_entry
    dependencies = {
        "sequence_length": (entry.is_recurrent, "--network recurrent"),
        "rescale_trunk": (entry.has_two_streams, "--network dueling"),
        "priority_exponent": (settings.prioritized, "--prioritized"),
        "importance_start": (settings.prioritized, "--prioritized"),
        "start_step": (bool(settings.nn_file), "--nn-file"),
        "anneal_steps": (settings.uses_annealing, "--prioritized, a3c and ppo"),
    }
    for name, (is_satisfied, requirement) in dependencies.items():
        if name in explicit_fields and not is_satisfied:
            raise UserError(f"{to_flag_name(name)} applies only to {requirement}")
    if settings.double and not settings.has_target_network:
        raise UserError(
            "--double needs a target network, so --freeze-interval must be above 0, "
            f"not {settings.freeze_interval}"
        )


def _validate_run_length(settings: Settings, first_update_step: int, flag_name: str) -> None:
    if settings.total_steps < first_update_step:
        raise UserError(
            f"the run would end after {settings.total_steps:,} steps, before its first "
            f"update at step {first_update_step:,}: train for longer or lower {flag_name}"
        )


def _validate_rollouts(settings: Settings) -> None:
    if 0 < settings.anneal_steps < settings.default_anneal_steps:
        raise UserError(
            f"the learning rate reaches 0 at step {settings.anneal_steps:,} (--anneal-steps), so "
            f"nothing would be learned from there to step {settings.default_anneal_steps:,}. To "
            "continue from a finished run, start a new one with --nn-file"
        )
    if settings.algorithm_entry.is_asynchronous:
        _validate_run_length(settings, settings.rollout_length, "--rollout-length")
        return
    rollout_size = settings.rollout_length * settings.num_envs
    _validate_run_length(settings, rollout_size, "--rollout-length")
    if settings.steps_per_epoch % settings.num_envs:
        raise UserError(
            f"the environments step in lockstep, so --steps-per-epoch {settings.steps_per_epoch:,} "
            f"must be a multiple of --num-envs {settings.num_envs}"
        )
    if settings.is_field_used("batch_size") and rollout_size % settings.batch_size:
        raise UserError(
            f"--batch-size {settings.batch_size} must divide a rollout's {rollout_size:,} steps, "
            "which is --num-envs times --rollout-length"
        )


def _validate_replay(settings: Settings) -> None:
    frames_per_sample = settings.phi_length + settings.sample_sequence_length
    min_capacity = max(settings.learning_starts + 1, 2 * settings.num_envs * frames_per_sample)
    if settings.max_history < min_capacity:
        raise UserError(
            f"--max-history {settings.max_history:,} is too small to start learning: with "
            f"--replay-start-size {settings.replay_start_size:,} it must be at least "
            f"{min_capacity:,}"
        )
    update_frequency = settings.update_frequency
    first_update_step = (settings.learning_starts // update_frequency + 1) * update_frequency
    _validate_run_length(settings, first_update_step, "--replay-start-size")
    if math.ceil(settings.steps_per_epoch / settings.num_envs) < settings.phi_length:
        raise UserError(
            f"--steps-per-epoch {settings.steps_per_epoch} gives each of {settings.num_envs} "
            f"environments too few steps for one state of {settings.phi_length} frames"
        )
    if 0 < settings.freeze_interval < update_frequency:
        raise UserError(
            f"--freeze-interval {settings.freeze_interval} is below --update-frequency "
            f"{update_frequency}, which freezes nothing; 0 disables the target network"
        )
    if settings.epsilon_decay and settings.epsilon_min > settings.epsilon_start:
        raise UserError(
            f"--epsilon-min {settings.epsilon_min} is above --epsilon-start "
            f"{settings.epsilon_start}"
        )
