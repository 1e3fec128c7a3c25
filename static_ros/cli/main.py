"""The `static-ros` command."""

import argparse
import logging
import sys
from collections.abc import Sequence
from importlib import import_module

from static_ros.cli import flag
from static_ros.errors import StaticRosError

COMMANDS = {
    "demo": "run the model on an animated photo; needs no camera",
    "run": "write depth for an image, a directory of images, a video or a bag",
    "eval": "measure accuracy, temporal consistency and speed on bags or a data set",
    "train": "train or fine-tune weights",
    "export": "write a model directory for a robot with no network and no torch",
    "check": "build, validate and time each backend on this machine",
    "bench": "time the estimator",
}
EXIT_ERROR = 2
EXIT_INTERRUPTED = 130


def main(argv: Sequence[str] | None = None) -> int:
    argv = sys.argv[1:] if argv is None else argv
    parser = argparse.ArgumentParser(prog="static-ros", description="Steady metric depth from one camera.")
    commands = parser.add_subparsers(dest="command", required=True, metavar="COMMAND")
    for name, summary in COMMANDS.items():
        command = commands.add_parser(name, help=summary, description=summary)
        if argv and argv[0] == name:
            module = import_module(f"static_ros.cli.{name}")
            module.add_arguments(command)
            command.set_defaults(handler=module.run)
    args = parser.parse_args(argv)

    logging.basicConfig(format="%(levelname)s: %(message)s")
    logging.getLogger("static_ros").setLevel(logging.INFO)
    try:
        return args.handler(args)
    except (StaticRosError, OSError) as error:
        text = error.format_message(flag) if isinstance(error, StaticRosError) else error
        print(f"static-ros {args.command}: {text}", file=sys.stderr)
        return EXIT_ERROR
    except KeyboardInterrupt:
        print(f"static-ros {args.command}: interrupted", file=sys.stderr)
        return EXIT_INTERRUPTED


if __name__ == "__main__":
    sys.exit(main())
