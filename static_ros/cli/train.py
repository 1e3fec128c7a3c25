"""`static-ros train`: run a recipe, or fine-tune on a bag."""

import argparse
from pathlib import Path

from static_ros.cli.options import add_bag_arguments, add_mount_arguments, make_bag_options
from static_ros.errors import import_optional
from static_ros.model.checkpoint import resolve_model_path
from static_ros.training.recipe import list_shipped_recipes, read_recipe


def add_arguments(parser: argparse.ArgumentParser) -> None:
    add = parser.add_argument
    add("recipe", metavar="CONFIG", help=f"a recipe file, or a shipped one: {', '.join(list_shipped_recipes())}")
    add("--data", type=Path, default=Path(), metavar="PATH", help="the recipe's data directory, a bag or a video")
    add("--out", type=Path, metavar="DIR", help="the run directory; the same command resumes it (default: runs/CONFIG)")
    add("--model", metavar="MODEL", help="the weights to start from: small (the default), base or a checkpoint")
    add("--encoder-folder", type=Path, metavar="DIR", help="a local copy of the encoder, instead of the download")
    add_mount_arguments(parser)
    add_bag_arguments(parser)


def run(args: argparse.Namespace) -> int:
    recipe = read_recipe(args.recipe)
    for module in ("torch", "accelerate", "tensorboard"):
        import_optional(module, "train")
    from static_ros.training.trainer import Inputs, Trainer

    inputs = Inputs(
        args.data, resolve_model_path(args.model) if args.model else None, make_bag_options(args), args.encoder_folder
    )
    trainer = Trainer(recipe, inputs, args.out or Path("runs") / Path(args.recipe).stem)
    weights = trainer.run()
    if trainer.accelerator.is_main_process:
        if trainer.initial_weights:
            print_comparison(trainer.accuracy(trainer.initial_weights), trainer.accuracy(weights))
        print(f"Weights: {weights}")
    return 0


def print_comparison(before: dict[str, float], after: dict[str, float]) -> None:
    print(f"{'On the held-out frames':44}  before   after")
    for name, value in before.items():
        print(f"  {name:42}{value:8.4f}{after[name]:8.4f}")
    if any(after[name] >= before[name] for name in before if name.endswith("abs_rel")):
        print("AbsRel did not fall everywhere: keep the earlier weights, or record more varied frames.")
