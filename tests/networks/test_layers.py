"""The dueling and LSTM layers."""

import numpy as np

from deep_q_rl.agents.actor import Actor
from deep_q_rl.backend.theano_compat import T
from deep_q_rl.networks.inference import InferenceFunction
from deep_q_rl.networks.network import Network
from deep_q_rl.networks.spec import NetworkSpec

from helpers.frames import make_random_frames


def test_dueling_q_values_do_not_depend_on_other_rows(backend):
    policy = InferenceFunction(Network(NetworkSpec("dueling", "nips", 6, frame_side=36)), backend)
    states = make_random_frames(5, 4, 36, 36)
    np.testing.assert_allclose(
        policy(states[2:3], None)[0][0], policy(states, None)[0][2], atol=1e-6
    )


def test_stepped_lstm_matches_unrolled_lstm_at_any_epsilon(backend):
    network = Network(NetworkSpec("recurrent", "nips", 3, 1, 36))
    frames, states = make_random_frames(5, 1, 36, 36), T.tensor4(dtype="uint8")
    unroll_fn = backend.compile_function([states], [network.get_q_values(states, 5)])
    unrolled_q_values = np.asarray(unroll_fn(frames)[0])
    policy = InferenceFunction(network, backend)
    actor = Actor(policy, 1)
    for epsilon in (0, 1):  # The second episode must also start from the zero state.
        actor.begin_episode(0, frames[0, 0])
        for step in range(4):
            q_values, _ = policy(actor.frame_stacks, actor.lstm_state)
            np.testing.assert_allclose(q_values[0], unrolled_q_values[step], atol=1e-5)
            actor.select_actions([0], epsilon)
            actor.push_frame(0, frames[step + 1, 0])
