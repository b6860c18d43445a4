"""The values of `--initialiser`."""

from typing import Any, NamedTuple

from deep_q_rl.backend.theano_compat import lasagne

init = lasagne.init


class Initializers(NamedTuple):
    """Lasagne initializers for the weights of ReLU, linear and policy layers, and for biases."""

    relu: Any
    linear: Any
    policy: Any
    bias: Any = init.Constant(0.1)


INITIALIZERS = {
    "he": Initializers(init.HeUniform(), init.HeUniform(), init.HeUniform()),
    "normal": Initializers(init.Normal(0.01), init.Normal(0.01), init.Normal(0.01)),
    # Small policy weights make the initial policy nearly uniform.
    "orthogonal": Initializers(
        init.Orthogonal("relu"), init.Orthogonal(1.0), init.Orthogonal(0.01), init.Constant(0)
    ),
}
ZERO_INITIALIZERS = Initializers(init.Constant(0), init.Constant(0), init.Constant(0))
"""For a network whose weights are about to be replaced, or of which only the shapes matter."""
