"""CoOp's command line. argparse, because its flags take lists and end in KEY VALUE pairs."""

from argparse import REMAINDER, ArgumentParser

# Each of these flags sets one key.
FLAG_KEYS = {
    "root": ("DATASET.ROOT", "the folder that holds the datasets"),
    "output_dir": ("OUTPUT_DIR", "where the log, the checkpoints and the results go"),
    "resume": ("RESUME", "another output folder to carry on from; a rerun carries on from its own anyway"),
    "seed": ("SEED", "for the shots, the initial weights and the batches (default 0)"),
    "trainer": ("TRAINER.NAME", "SAS (the default), BlurFlip, GroupDRO, or a learner such as CoOp or ZeroshotCLIP"),
    "backbone": ("MODEL.BACKBONE.NAME", "ViT-B/16, RN50, an open_clip model or a folder"),
    "transforms": ("INPUT.TRANSFORMS", "of random_resized_crop, random_flip, center_crop and normalize"),
    "head": ("MODEL.HEAD.NAME", "accepted and unused, as in CoOp"),
    "source_domains": ("DATASET.SOURCE_DOMAINS", "for Dassl's own datasets"),
    "target_domains": ("DATASET.TARGET_DOMAINS", "for Dassl's own datasets"),
}
_LISTS = ("transforms", "source_domains", "target_domains")


def train_parser() -> ArgumentParser:
    parser = ArgumentParser(
        description="Train or test a classifier, with CoOp's flags and keys.",
        epilog="Later sources win: defaults, the dataset's config file, the trainer's, flags, KEY VALUE pairs.",
    )
    for name, (_, description) in FLAG_KEYS.items():
        parser.add_argument(f"--{name.replace('_', '-')}", nargs="+" if name in _LISTS else None, help=description)
    parser.add_argument("--dataset-config-file", help="such as configs/datasets/eurosat.yaml")
    parser.add_argument("--config-file", help="such as configs/trainers/SAS/vit_b16_ep25.yaml")
    parser.add_argument("--eval-only", action="store_true", help="test without training")
    parser.add_argument("--model-dir", help="with --eval-only: the output folder of a training run, ours or CoOp's")
    parser.add_argument("--load-epoch", type=int, help="which of its checkpoints (default: the best, or else the last)")
    parser.add_argument("--no-train", action="store_true", help="check the settings, the data and the model, then stop")
    parser.add_argument("--engine", choices=("despur", "dassl"), default="despur", help="whose loop runs the trainer")
    parser.add_argument("--list-keys", action="store_true", help="print every key with its value, then stop")
    parser.add_argument("opts", nargs=REMAINDER, metavar="KEY VALUE", help="such as DATASET.NUM_SHOTS 16")
    return parser


def sap_parser() -> ArgumentParser:
    parser = ArgumentParser(description="Spurious attribute probing: which non-core attributes does CLIP rely on?")
    parser.add_argument("--dataset", required=True, help="such as oxford_pets, or a folder of your own under the root")
    parser.add_argument("--data-root", required=True, help="the dataset's folder, or its parent")
    parser.add_argument("--clip-backbone", default="ViT-B/16", help="default: %(default)s")
    parser.add_argument("--core-attrs-path", help="default: the dataset's file in attrs/, or else generated ones")
    parser.add_argument("--noncore-attrs-path", help="default: the dataset's file in attrs/, or else the vocabulary")
    parser.add_argument("--output", default="spurious_attrs.json", help="default: %(default)s")
    parser.add_argument("--shots", type=int, default=16, help="images a class; 0 for all (default: %(default)s)")
    parser.add_argument("--seed", type=int, default=1, help="for drawing the shots (default: %(default)s)")
    parser.add_argument("--subsample", choices=("all", "base", "new"), default="all", help="default: %(default)s")
    parser.add_argument(
        "--screen", action="store_true", help="name what despur scan finds, in place of the γ rule's picks"
    )
    return parser
