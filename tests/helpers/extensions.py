"""A head, a sampler and an agent that deep_q_rl does not have, written as a user would."""

from deep_q_rl.agents.losses import policy_gradient_loss
from deep_q_rl.agents.on_policy import ActorCriticLearner, OnPolicyAgent
from deep_q_rl.networks.heads import build_linear_layer, build_relu_layer
from deep_q_rl.networks.inference import InferenceFunction
from deep_q_rl.replay.samplers import Sampler


def build_bottleneck_head(features, hidden_units, num_actions, initializers):
    """DQN's head with a second hidden layer of 50 units."""
    hidden = build_relu_layer(features, hidden_units, initializers)
    bottleneck = build_relu_layer(hidden, 50, initializers)
    return build_linear_layer(bottleneck, num_actions, initializers, "Q")


class SequentialSampler(Sampler):
    """Cycles through the valid indices in order, so its position must survive a checkpoint."""

    sample_count = 0

    def sample(self, buffer, rng, step):
        valid_indices = buffer.get_valid_indices()
        if not len(valid_indices):
            return None
        positions = range(self.sample_count, self.sample_count + self.settings.batch_size)
        self.sample_count = positions.stop
        return buffer.get_batch(valid_indices.take(positions, mode="wrap"))

    def get_state(self):
        return {"sample_count": self.sample_count}

    def set_state(self, state):
        self.sample_count = state["sample_count"]


class A2CAgent(OnPolicyAgent):
    """Synchronous advantage actor-critic: one policy gradient update on each full rollout."""

    update_count = 0

    def __init__(self, network, settings, backend):
        def compute_policy_loss(log_probs, batch, _):
            return policy_gradient_loss(log_probs, batch.advantages)

        learner = ActorCriticLearner(
            network, settings, backend, compute_policy_loss, network.parameters
        )
        super().__init__(network, settings, InferenceFunction(network, backend), learner)

    def learn(self):
        if not self.rollout.is_full:
            return []
        self.update_count += 1
        return self._update([self._finish_rollout(gae_lambda=1)], self.step_count)

    def get_state(self):
        own_state = {"learner": self.learner.get_state(), "update_count": self.update_count}
        return super().get_state() | own_state

    def set_state(self, state):
        super().set_state(state)
        self.learner.set_state(state["learner"])
        self.update_count = state["update_count"]
