"""The titles of networks and algorithms in figures and tables."""

from deep_q_rl.config.algorithms import ALGORITHMS
from deep_q_rl.networks.registry import NETWORKS
from deep_q_rl.networks.spec import TRUNKS


def get_method_titles() -> dict[str, str]:
    """Return the title of each registered network and algorithm, in display order."""
    network_titles = {name: entry.title for name, entry in NETWORKS.items()}
    return network_titles | {name: entry.title for name, entry in ALGORITHMS.items()}


def format_method_title(method: str) -> str:
    """Return the title of a network or algorithm, or its name if it is not registered."""
    return get_method_titles().get(method, method)


def has_known_trunk(method: str, trunk: str) -> bool:
    """Return False for a custom network, whose builder defines all of its layers."""
    return method in ("", *get_method_titles()) and trunk in ("", *TRUNKS)


def format_network_title(network: str, trunk: str) -> str:
    """Format a title such as "DQN, nips trunk". An empty argument means unspecified."""
    title = format_method_title(network) or "Unspecified network"
    if (network or trunk) and has_known_trunk(network, trunk):
        return f"{title}, {trunk or 'unspecified'} trunk"
    return title


def format_step_count(steps: float) -> str:
    """Format a count to three significant digits, as in "3.25M", "257k" or "900"."""
    rounded_steps = float(f"{steps:.3g}")
    for divisor, suffix in (1e6, "M"), (1e3, "k"):
        if rounded_steps >= divisor:
            return f"{rounded_steps / divisor:g}{suffix}"
    return f"{rounded_steps:g}"
