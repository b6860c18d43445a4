"""Every setting, with its type, range and help. The defaults are the `report` preset's."""

from collections.abc import Collection
from dataclasses import dataclass

from deep_q_rl.config.algorithms import ALGORITHMS, DEFAULT_ALGORITHM, AlgorithmEntry, Component
from deep_q_rl.config.schema import ValidatedConfig, define_field
from deep_q_rl.networks.registry import (
    ACTOR_CRITIC,
    CUSTOM,
    NETWORKS,
    NetworkEntry,
    get_network_entry,
)
from deep_q_rl.networks.spec import TRUNKS

# The groups of --help.
GAME, NETWORK, LENGTH = "game", "network", "length of the run"
EXPLORATION, REPLAY, LEARNING, RUN = "exploration", "experience replay", "learning", "run"
EXTENSIONS, ON_POLICY = "extensions of Q-learning", "A3C and PPO"
_MAX_COUNT = 10**12


@dataclass(frozen=True)
class Settings(ValidatedConfig):
    """A run's hyperparameters. Each field is a flag, and is stored in settings.json.

    A step is one action of the agent, which lasts `frame_skip` frames.
    """

    # fmt: off
    rom: str = define_field(
        "breakout", GAME, "a game that ale-py ships, or its ROM file", short_flag="-r",
        metavar="GAME")
    frame_skip: int = define_field(
        4, GAME, "frames for which each action is repeated", metavar="FRAMES", bounds=(1, 1000))
    repeat_action_probability: float = define_field(
        0.0, GAME, "sticky actions: probability that a frame repeats the previous action",
        metavar="P", bounds=(0, 1))
    resize_method: str = define_field(
        "scale", GAME, "how a screen is resized to 84x84: bilinear, bilinear with a crop, or by "
        "area averaging", choices=("scale", "crop", "area"))
    color_averaging: bool = define_field(False, GAME, "average each frame with the previous one")
    flicker: float = define_field(
        0.0, GAME, "probability that an observation is blank, also in evaluation", metavar="P",
        bounds=(0, 1))
    death_ends_episode: bool = define_field(True, GAME, "a lost life ends a training episode")
    max_start_nullops: int = define_field(
        30, GAME, "maximum number of no-op frames at the start of a game", metavar="FRAMES",
        bounds=(0, 10_000))

    algorithm: str = define_field(
        DEFAULT_ALGORITHM, NETWORK, "the learning algorithm; a3c and ppo have their papers' "
        "defaults", choices=ALGORITHMS)
    network: str = define_field(
        "dqn", NETWORK, "the architecture", choices=NETWORKS, is_extensible=True,
        default_text=f"dqn, and {ACTOR_CRITIC} for a3c and ppo")
    trunk: str = define_field(
        "nips", NETWORK, "the convolutions and the hidden width", choices=(*TRUNKS, CUSTOM),
        default_text="nature for recurrent, dueling and ppo, otherwise nips")
    initialiser: str = define_field(
        "he", NETWORK, "initial weights: uniform within +-sqrt(3 / fan-in), normal with standard "
        "deviation 0.01, or orthogonal", choices=("he", "normal", "orthogonal", CUSTOM))
    phi_length: int = define_field(
        4, NETWORK, "frames stacked in a state", metavar="FRAMES", bounds=(1, 32),
        default_text="4, and 1 for recurrent")
    nn_file: str = define_field(
        "", NETWORK, "continue from this network file, or from a run directory's newest weights. "
        "Its game, architecture, preprocessing and schedules become the defaults", metavar="FILE")
    start_step: int = define_field(
        0, NETWORK, "training steps before this run, at which its curves start; 0 takes only the "
        "weights of --nn-file", metavar="STEPS", bounds=(0, _MAX_COUNT**2),
        default_text="those of --nn-file, if it is of the same game")
    schedule_step: int = define_field(
        0, NETWORK, "the step of the epsilon and annealing schedules at which this run starts",
        metavar="STEPS", bounds=(0, _MAX_COUNT**2),
        default_text="where --nn-file stopped, but 0 with --epsilon-start or --epsilon-decay")

    epochs: int = define_field(
        30, LENGTH, "epochs to train", short_flag="-e", metavar="N", bounds=(1, _MAX_COUNT))
    steps_per_epoch: int = define_field(
        1_000_000, LENGTH, "training steps in an epoch; 0 only evaluates", short_flag="-s",
        metavar="STEPS", bounds=(0, _MAX_COUNT))
    test_length: int = define_field(
        125_000, LENGTH, "evaluation steps after each epoch; 0 skips evaluation", short_flag="-t",
        metavar="STEPS", bounds=(0, _MAX_COUNT))

    epsilon_start: float = define_field(
        0.9, EXPLORATION, "initial probability of a random action", metavar="P", bounds=(0, 1),
        component=Component.REPLAY)
    epsilon_min: float = define_field(
        0.1, EXPLORATION, "final probability of a random action", metavar="P", bounds=(0, 1),
        component=Component.REPLAY)
    epsilon_decay: int = define_field(
        1_000_000, EXPLORATION, "steps of linear decay between the two; 0 keeps the initial value",
        metavar="STEPS", bounds=(0, _MAX_COUNT), component=Component.REPLAY)

    max_history: int = define_field(
        1_000_000, REPLAY, "capacity of the replay buffer, at 0.1 to 2 KB per step depending on "
        "the game; a run prints its estimate", metavar="STEPS",
        bounds=(1, 2**31 - 1), component=Component.REPLAY)
    replay_start_size: int = define_field(
        50_000, REPLAY, "steps stored before learning starts", metavar="STEPS",
        bounds=(0, _MAX_COUNT), component=Component.REPLAY)
    batch_size: int = define_field(
        32, REPLAY, "transitions, or sequences, in a minibatch; with --batch-accumulator sum, a "
        "smaller one also shrinks each RMSProp or SGD update", metavar="N", bounds=(1, 4096),
        component=Component.MINIBATCHES)
    sequence_length: int = define_field(
        10, REPLAY, "steps in a replayed sequence; recurrent only", metavar="STEPS",
        bounds=(1, 64), component=Component.REPLAY)

    update_rule: str = define_field(
        "deepmind_rmsprop", LEARNING, "the optimizer; adam and adadelta have their own default "
        "learning rate, decay and epsilon",
        choices=("deepmind_rmsprop", "rmsprop", "sgd", "adam", "adadelta"))
    batch_accumulator: str = define_field(
        "sum", LEARNING, "how a minibatch's losses are reduced", choices=("sum", "mean"))
    learning_rate: float = define_field(
        0.00025, LEARNING, "the optimizer's learning rate", metavar="X", bounds=(1e-20, 1e6))
    rms_decay: float = define_field(
        0.95, LEARNING, "decay of the optimizer's mean squared gradient", metavar="X",
        bounds=(0, 0.999999))
    rms_epsilon: float = define_field(
        0.01, LEARNING, "added inside the optimizer's square root, or outside Adam's", metavar="X",
        bounds=(1e-30, 1e6))
    momentum: float = define_field(
        0.0, LEARNING, "classical momentum", metavar="X", bounds=(0, 0.999999))
    max_gradient_norm: float = define_field(
        0.0, LEARNING, "clip the gradient's global norm to this; 0 disables clipping", metavar="X",
        bounds=(0, 1e9))
    clip_delta: float = define_field(
        1.0, LEARNING, "TD error beyond which the loss is linear (Huber); 0 keeps it squared",
        metavar="X", bounds=(0, 1e6), component=Component.REPLAY)
    discount: float = define_field(
        0.99, LEARNING, "discount factor per step", metavar="X", bounds=(0, 1))
    update_frequency: int = define_field(
        4, LEARNING, "steps between updates", metavar="STEPS", bounds=(1, _MAX_COUNT),
        component=Component.REPLAY)
    freeze_interval: int = define_field(
        10_000, LEARNING, "steps between target network updates; 0 or less uses no target network",
        metavar="STEPS", bounds=(-_MAX_COUNT, _MAX_COUNT), component=Component.REPLAY)
    anneal_steps: int = define_field(
        0, LEARNING, "steps until the importance sampling exponent reaches 1, or A3C's and PPO's "
        "learning rate and clip range reach 0; 0 keeps them constant", metavar="STEPS",
        bounds=(0, _MAX_COUNT**2), default_text="the length of the run")

    double: bool = define_field(
        False, EXTENSIONS, "double Q-learning: the online network selects the next action, and the "
        "target network evaluates it", component=Component.REPLAY)
    n_step: int = define_field(
        1, EXTENSIONS, "rewards in a TD target before it bootstraps", metavar="N", bounds=(1, 64),
        component=Component.REPLAY)
    prioritized: bool = define_field(
        False, EXTENSIONS, "prioritized replay: sample large TD errors more often",
        component=Component.REPLAY)
    priority_exponent: float = define_field(
        0.6, EXTENSIONS, "a priority is the absolute TD error to this power", metavar="X",
        bounds=(0, 2), component=Component.REPLAY)
    importance_start: float = define_field(
        0.4, EXTENSIONS, "initial importance sampling exponent, which rises to 1", metavar="X",
        bounds=(0, 1), component=Component.REPLAY)
    rescale_trunk: bool = define_field(
        False, EXTENSIONS, "divide the convolutions' gradient by sqrt(2); dueling only",
        component=Component.REPLAY)

    rollout_length: int = define_field(
        128, ON_POLICY, "steps of each environment between updates", metavar="STEPS",
        bounds=(1, 4096), component=Component.ROLLOUTS, default_text="5 for a3c, 128 for ppo")
    entropy_weight: float = define_field(
        0.01, ON_POLICY, "weight of the entropy bonus", metavar="X", bounds=(0, 1e6),
        component=Component.ROLLOUTS)
    value_weight: float = define_field(
        0.5, ON_POLICY, "weight of the critic's squared error", metavar="X", bounds=(0, 1e6),
        component=Component.ROLLOUTS)
    gae_lambda: float = define_field(
        0.95, ON_POLICY, "lambda of generalized advantage estimation; ppo only", metavar="X",
        bounds=(0, 1), component=Component.CLIPPED_SURROGATE)
    clip_range: float = define_field(
        0.1, ON_POLICY, "the probability ratio is clipped to within this of 1; ppo only",
        metavar="X", bounds=(1e-6, 1e6), component=Component.CLIPPED_SURROGATE)
    passes: int = define_field(
        3, ON_POLICY, "optimization epochs over each rollout; ppo only", metavar="N",
        bounds=(1, 100), component=Component.CLIPPED_SURROGATE)

    preset: str = define_field(
        "report", RUN, "the source of the other defaults",
        choices=("report", "nips", "nature", "fast"), component=Component.REPLAY)
    seed: int = define_field(
        123456, RUN, "the seed of every random stream", metavar="N", bounds=(0, 2**32 - 1))
    num_envs: int = define_field(
        1, RUN, "parallel training environments", metavar="N", bounds=(1, 256))
    experiment_prefix: str = define_field(
        "", RUN, "prefix of the run directory's name", metavar="TEXT", default_text="the game")
    # fmt: on

    def is_field_used(self, name: str) -> bool:
        """Return whether the setting `name` applies to this algorithm."""
        component = self.__dataclass_fields__[name].metadata.get("component")
        return component is None or component in self.algorithm_entry.components

    def get_differing_fields(self, other: "Settings", ignored: Collection[str] = ()) -> list[str]:
        """Return the names of the settings that differ from `other`'s, in field order."""
        names = (name for name in vars(self) if name not in ignored)
        return [name for name in names if getattr(self, name) != getattr(other, name)]

    def get_anneal_fraction(self, step: int) -> float:
        """Return the fraction of `anneal_steps` that has passed at the run's `step`, in [0, 1]."""
        if not self.anneal_steps:
            return 0.0
        return min(1.0, (self.schedule_step + step) / self.anneal_steps)

    @property
    def algorithm_entry(self) -> AlgorithmEntry:
        return ALGORITHMS[self.algorithm]

    @property
    def network_entry(self) -> NetworkEntry:
        return get_network_entry(self.network)

    @property
    def is_on_policy(self) -> bool:
        return Component.ROLLOUTS in self.algorithm_entry.components

    @property
    def has_default_algorithm(self) -> bool:
        return self.algorithm == DEFAULT_ALGORITHM

    @property
    def method(self) -> str:
        """The network's name under the default algorithm, and otherwise the algorithm's name."""
        return self.network if self.has_default_algorithm else self.algorithm

    @property
    def uses_extensions(self) -> bool:
        """Whether the run has an algorithm, DQN extension or flicker that the report lacks."""
        is_extended = self.double or self.n_step > 1 or self.prioritized or self.flicker > 0
        return is_extended or not self.has_default_algorithm

    @property
    def uses_annealing(self) -> bool:
        return self.prioritized or self.is_on_policy

    @property
    def total_steps(self) -> int:
        return self.epochs * self.steps_per_epoch

    @property
    def default_anneal_steps(self) -> int:
        """The `anneal_steps` with which annealing ends at the run's last step."""
        return self.schedule_step + self.total_steps if self.uses_annealing else 0

    @property
    def has_target_network(self) -> bool:
        return self.freeze_interval > 0

    @property
    def sample_sequence_length(self) -> int:
        """The number of consecutive transitions in each sample from the replay buffer."""
        return self.sequence_length if self.network_entry.is_recurrent else 1

    @property
    def replay_capacity(self) -> int:
        """The replay buffer's capacity in steps: minimal in a run that only evaluates."""
        if not self.is_field_used("max_history"):
            return 0
        return self.max_history if self.steps_per_epoch else 2 * self.num_envs * self.phi_length

    @property
    def learning_starts(self) -> int:
        """The number of steps before the first update."""
        return self.replay_start_size + self.phi_length
