"""Loads a saved network as an agent, to play with and to inspect from Python."""

import os
from dataclasses import asdict
from typing import TYPE_CHECKING, Any

import numpy as np

from deep_q_rl.agents.action_selection import sample_actions, select_greedy_actions
from deep_q_rl.config.schema import validate_value
from deep_q_rl.errors import UserError
from deep_q_rl.evaluation.api import log_to_stderr
from deep_q_rl.evaluation.loader import LoadedModel
from deep_q_rl.storage.network_selection import LAST, Epoch
from deep_q_rl.utils.seeding import RngStream, create_rng

if TYPE_CHECKING:
    from deep_q_rl.envs.gymnasium_env import GymnasiumEnv


def load_agent(
    path: str | os.PathLike[str], epoch: Epoch = LAST, **overrides: Any
) -> "TrainedAgent":
    """Load a network file, or the network of `epoch` in a run directory.

    `epoch` is a number, "best" or "last". `overrides` may hold `device`, `threads`, `seed`, and
    the game and preprocessing flags of `deep-q-rl evaluate`. Invalid input raises a UserError.
    """
    return TrainedAgent(LoadedModel.load(path, log_to_stderr, epoch, **overrides))


class TrainedAgent:
    """A saved network with fixed weights. Dropout and noise layers are off.

    An observation is uint8, of `observation_shape`: (phi_length, 84, 84), oldest frame first.
    Methods that take `observations` accept one or a batch, and their results match.

    Only `select_action` and `reset_state` change a recurrent network's state. The other methods
    treat each observation as the next one after that state.
    """

    def __init__(self, model: LoadedModel) -> None:
        # These import Theano, which is slow, so they follow the validation of the file.
        from deep_q_rl.networks.inference import InferenceFunction
        from deep_q_rl.networks.inspection import NetworkInspector

        self._model, self._spec = model, model.saved_network.spec
        self.num_actions, self.observation_shape = self._spec.num_actions, self._spec.state_shape
        self._network, backend = model.build_network(log_to_stderr)
        self._policy = InferenceFunction(self._network, backend)
        self._inspector = NetworkInspector(self._network, backend)
        self._output_name = "policy" if self._spec.is_actor_critic else "Q"
        self._rng = create_rng(model.seed, RngStream.EXPLORATION)
        self.reset_state()

    def __repr__(self) -> str:
        description = self._model.saved_network.describe(self._model.path)
        return f"<TrainedAgent for {self._model.env_config.rom}: {description}>"

    def make_env(self, **overrides: Any) -> "GymnasiumEnv":
        """Return the agent's game with its training preprocessing. An episode is a whole game.

        `overrides` are keywords of `deep_q_rl.make_env`, such as render_mode="rgb_array".
        """
        from deep_q_rl.envs.gymnasium_env import make_env

        settings = asdict(self._model.env_config)
        settings |= {"phi_length": self._spec.phi_length, "death_ends_episode": False}
        return make_env(**settings | overrides)

    def reset_state(self) -> None:
        """Set a recurrent network's state to zero. Call this at the start of each episode."""
        self._recurrent_state = np.zeros((1, *self._network.recurrent_state_shape), np.float32)

    def select_action(self, observation: np.ndarray, epsilon: float = 0.0) -> int:
        """Return a random action with probability `epsilon`, and otherwise the greedy one.

        An actor-critic samples from its policy instead of being greedy, as in evaluation.
        """
        epsilon = validate_value("epsilon", epsilon, float, {"bounds": (0, 1)})
        states = self._validate_observations(observation, allow_batch=False)
        outputs, self._recurrent_state = self._policy(states, self._recurrent_state)
        if self._rng.random() < epsilon:
            return int(self._rng.integers(self.num_actions))
        if self._spec.is_actor_critic:
            return sample_actions(outputs, [self._rng])[0]
        return select_greedy_actions(outputs)[0]

    def get_q_values(self, observations: np.ndarray) -> np.ndarray:
        """Return float32 Q-values, shape (batch_size, num_actions), or (num_actions,) for one."""
        if self._spec.is_actor_critic:
            raise UserError(
                "an actor-critic has no Q-values; get_activations returns its "
                'log-probabilities as "policy", and its "value"'
            )
        return self.get_activations(observations, ["Q"])["Q"]

    def get_activations(
        self, observations: np.ndarray, layers: list[str] | None = None
    ) -> dict[str, np.ndarray]:
        """Return the float32 outputs of all layers, or of those in `layers`, by layer name."""
        states = self._validate_observations(observations, allow_batch=True)
        if layers is None:
            layers = list(self._network.layers_by_name)
        names = (layers,) if isinstance(layers, str) else tuple(layers)
        for name in names:
            self._get_layer(name)
        outputs = self._inspector.compute_outputs(names, states, self._recurrent_state)
        if np.ndim(observations) < states.ndim:
            outputs = [output[0] if len(output) == 1 else output for output in outputs]
        return dict(zip(names, outputs, strict=True))

    def get_weights(self) -> dict[str, dict[str, np.ndarray]]:
        """Return copies of the parameters by layer and name, as in `weights["conv1"]["W"]`."""
        weights: dict[str, dict[str, np.ndarray]] = {}
        for layer in dict.fromkeys(self._network.layers_by_name.values()):  # "Q" can be an alias.
            for index, parameter in enumerate(layer.get_params()):
                layer_weights = weights.setdefault(layer.name, {})
                name = (parameter.name or "").removeprefix(f"{layer.name}.")
                if not name or name in layer_weights:
                    name = f"{name or 'parameter'}_{index}"
                layer_weights[name] = np.array(parameter.get_value(borrow=True))
        return weights

    def compute_saliency(
        self, observation: np.ndarray, layer: str | None = None, action: int | None = None
    ) -> np.ndarray:
        """Return |d output / d pixel| for pixels in [0, 1]: float32, of `observation_shape`.

        The output is that of `action`, by default the greedy one, in `layer`, by default the
        Q-values or the policy. "value" and "advantages" give a dueling network's two streams.
        """
        (state,) = self._validate_observations(observation, allow_batch=False)
        name = self._output_name if layer is None else layer
        shape = tuple(self._get_layer(name).output_shape[1:])
        if shape not in [(1,), (self.num_actions,)]:
            raise UserError(
                f"saliency needs a layer with one output, or one per action, but {name!r} has "
                f"shape {shape}"
            )
        if action is None:
            (outputs,) = self.get_activations(state, [self._output_name]).values()
            action = int(outputs.argmax())
        action = validate_value("action", action, int, {"bounds": (0, self.num_actions - 1)})
        return self._inspector.compute_saliency(name, action, state, self._recurrent_state)

    def _get_layer(self, name: str) -> Any:
        layers_by_name = self._network.layers_by_name
        if name not in layers_by_name:
            raise UserError(
                f"there is no layer {name!r}; the layers are {', '.join(layers_by_name)}"
            )
        return layers_by_name[name]

    def _validate_observations(self, observations: Any, allow_batch: bool) -> np.ndarray:
        """Return `observations` as a batch: uint8, shape (batch_size, *observation_shape)."""
        try:
            array = np.asarray(observations)
        except ValueError:  # Such as the (observation, info) tuple that `reset` returns.
            array = np.empty(len(observations), object)
        if array.shape[-3:] != self.observation_shape or array.ndim > 3 + allow_batch:
            is_channels_last = array.shape[-3:] == (
                *self.observation_shape[1:],
                self._spec.phi_length,
            )
            raise UserError(
                f"expected an observation of shape {self.observation_shape}"
                f"{', or a batch of them' * allow_batch}, got {type(observations).__name__} of "
                f"shape {array.shape}"
                + "; put the frames first, with np.moveaxis(observation, -1, -3)"
                * is_channels_last
            )
        if array.dtype != np.uint8:
            raise UserError(
                f"an observation must be uint8, with pixels from 0 to 255, not {array.dtype}"
            )
        if not array.size:
            raise UserError("the batch of observations is empty")
        return array if array.ndim == 4 else array[None]
