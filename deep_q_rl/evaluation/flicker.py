"""Evaluates a saved network at several probabilities of a blank frame."""

import contextlib
import hashlib
import json
from collections.abc import Iterator, Sequence
from dataclasses import asdict, replace

from deep_q_rl.evaluation.flicker_table import FlickerRow
from deep_q_rl.evaluation.loader import LoadedModel, LogFn
from deep_q_rl.evaluation.protocols import EvaluationProtocol
from deep_q_rl.storage.run_directory import RunDirectory
from deep_q_rl.utils.formatting import sanitize_text
from deep_q_rl.utils.statistics import compute_mean_confidence_interval

_SERIES_ID_LENGTH = 12
_SCORE_DECIMALS = 4


class FlickerTest:
    """The evaluations of `model` under `protocol` that differ only in the flicker probability."""

    def __init__(self, model: LoadedModel, protocol: EvaluationProtocol) -> None:
        self._model, self._protocol = model, protocol
        self._env_config = protocol.apply_to(model.env_config)
        self.series_id = self._compute_series_id()
        path = model.path.absolute()
        is_in_run_directory = path.name.startswith("network_file_")
        self._run_name = sanitize_text(path.parent.name if is_in_run_directory else path.stem)
        # The network file records flicker. Only settings.json records the other extensions.
        self._uses_extensions = model.env_config.flicker > 0
        if is_in_run_directory and (run_dir := RunDirectory(path.parent)).settings_path.is_file():
            self._uses_extensions |= run_dir.read_settings()[0].uses_extensions

    def _compute_series_id(self) -> str:
        """Hash what determines the scores: the weights, env config, protocol and seed."""
        config = asdict(self._env_config), asdict(self._protocol), self._model.seed
        digest = hashlib.sha256(json.dumps(config, sort_keys=True).encode())
        for array in self._model.saved_network.weights:
            digest.update(array.tobytes())
        # The prefix keeps a spreadsheet from parsing the digits as a number.
        return f"s{digest.hexdigest()[:_SERIES_ID_LENGTH]}"

    def iterate_rows(self, probabilities: Sequence[float], log_fn: LogFn) -> Iterator[FlickerRow]:
        """Yield the result at each probability. The scores equal those of `evaluate --flicker`."""
        if not probabilities:
            return
        # These import Theano, which is slow.
        from deep_q_rl.evaluation.evaluator import Evaluator
        from deep_q_rl.networks.inference import InferenceFunction

        model, protocol = self._model, self._protocol
        policy = InferenceFunction(*model.build_network(log_fn))
        for flicker in probabilities:
            evaluator = Evaluator(
                policy, model.seed, protocol.steps, protocol.games, protocol.epsilon
            )
            env_config = replace(self._env_config, flicker=flicker)
            with contextlib.closing(evaluator.run(env_config, model.threads)) as iterations:
                for _ in iterations:
                    pass
            games = evaluator.get_completed_games() or []
            mean, half_width = compute_mean_confidence_interval([game.score for game in games])
            yield FlickerRow(
                run=self._run_name,
                rom=env_config.rom,
                network=policy.spec.network,
                trunk=policy.spec.trunk,
                training_steps=model.saved_network.known_steps,
                uses_extensions=int(self._uses_extensions),
                flicker=flicker,
                mean=round(mean, _SCORE_DECIMALS),
                half_width=half_width and round(half_width, _SCORE_DECIMALS),
                games=len(games),
                truncated_games=sum(game.truncated for game in games),
                max_frames=protocol.max_frames,
                seed=model.seed,
                series_id=self.series_id,
            )
