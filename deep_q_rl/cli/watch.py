"""deep-q-rl watch"""

import argparse
import itertools
import math
from dataclasses import dataclass

from tqdm import tqdm

from deep_q_rl.cli import flags
from deep_q_rl.cli.evaluate import add_model_arguments, get_model_overrides
from deep_q_rl.config.schema import ValidatedConfig, define_field
from deep_q_rl.errors import UserError
from deep_q_rl.evaluation.loader import LoadedModel
from deep_q_rl.evaluation.protocols import pop_protocol
from deep_q_rl.networks.registry import get_network_entry
from deep_q_rl.utils.formatting import format_game_title
from deep_q_rl.utils.paths import expand_user_path
from deep_q_rl.video import window, writer
from deep_q_rl.video.recorder import FRAMES_PER_SECOND, EpisodeRecorder
from deep_q_rl.video.renderer import FrameRenderer

_FLAG_GROUP = "output"
_PROTOCOL_FIELDS = ["epsilon", "max_start_nullops", "repeat_action_probability", "max_frames"]


@dataclass(frozen=True)
class WatchConfig(ValidatedConfig):
    """The output file, time range, scale and panels. Times are in seconds of emulated play."""

    # fmt: off
    video: str = define_field(
        "", _FLAG_GROUP, "output .gif or .mp4 file", metavar="FILE", default_text="show a window")
    games: int = define_field(1, _FLAG_GROUP, "number of games", metavar="N", bounds=(1, 10**6))
    start: float = define_field(
        0.0, _FLAG_GROUP, "game time to skip at the start", metavar="SECONDS", bounds=(0, 10**6))
    seconds: float = define_field(
        0.0, _FLAG_GROUP, "maximum duration", metavar="SECONDS", bounds=(0, 10**6),
        default_text="no limit, but 20 in a .gif")
    scale: int = define_field(1, _FLAG_GROUP, "image scale factor", metavar="N", bounds=(1, 4))
    saliency: bool = define_field(
        False, _FLAG_GROUP, "also show the gradient of the network's output with respect to each "
        "pixel; for a dueling network, that of the value and of the advantage")
    # fmt: on


def add_arguments(parser: argparse.ArgumentParser) -> None:
    """Add the subcommand's arguments."""
    parser.usage = "%(prog)s NETWORK_OR_RUN [ROM] [FLAGS]"
    flags.add_flags(parser, WatchConfig)
    add_model_arguments(parser, _PROTOCOL_FIELDS)
    parser.add_argument("positional_rom", nargs="?", metavar="ROM", help="the same as --rom")


def run(args: argparse.Namespace) -> None:
    """Play the games, and show them in a window or write them to --video."""
    config = WatchConfig(**flags.get_overrides(args, WatchConfig))
    overrides, rom = get_model_overrides(args), args.positional_rom
    if rom is not None and overrides.setdefault("rom", rom) != rom:
        raise UserError(f"the ROM argument {rom} conflicts with --rom {overrides['rom']}")
    video_path, duration = expand_user_path(config.video), config.seconds
    if config.video:
        duration = writer.resolve_video_duration(video_path, duration, config.scale)
    else:
        window.check_display()
    protocol = pop_protocol(args.protocol, overrides)
    model = LoadedModel.load(args.source, tqdm.write, **overrides)
    print(f"Network: {model.saved_network.describe(model.path)}")

    recorder = EpisodeRecorder(model, protocol, tqdm.write, config.saliency)
    spec, frame_skip = model.saved_network.spec, model.env_config.frame_skip
    network_title = get_network_entry(spec.network).title
    renderer = FrameRenderer(
        f"{format_game_title(model.env_config.rom)}, {network_title}",
        recorder.action_names,
        recorder.screen_shape,
        config.scale,
        spec.is_actor_critic,
        recorder.saliency_titles,
    )
    start_step, max_steps = (
        math.ceil(seconds * FRAMES_PER_SECOND / frame_skip) for seconds in (config.start, duration)
    )
    all_records = recorder.iterate_steps(config.games, start_step)
    if (first_record := next(all_records, None)) is None:
        raise UserError(f"the last game ended before --start {config.start:g} seconds")
    records = itertools.islice(itertools.chain([first_record], all_records), max_steps or None)
    if not config.video:
        window.show_in_window(records, renderer, frame_skip)
        return
    with tqdm(
        records, total=max_steps or None, unit=" steps", leave=False, disable=None
    ) as progress:
        writer.write_video(video_path, progress, renderer, frame_skip)
    print(f"Wrote {video_path} ({video_path.stat().st_size / 1e6:.2f} MB)")
