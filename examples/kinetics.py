"""Train a 3D ResNet on short videos, as for Kinetics: `python examples/kinetics.py FOLDER`.

FOLDER holds train/CLASS/*.mp4 and val/CLASS/*.mp4.
"""

import argparse
from pathlib import Path

import torch
from spirit.loader import Augment, Batch, ClipLoader, open_frames
from torchvision.models.video import r3d_18

VIEWS = 5
DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


def as_input(batch: Batch) -> torch.Tensor:
    frames = torch.from_numpy(batch.frames).to(DEVICE)
    clips = frames[torch.from_numpy(batch.index).to(DEVICE)]  # [B, T, H, W, 3]
    return (clips.permute(0, 4, 1, 2, 3) / 255 - 0.45) / 0.225  # [B, 3, T, H, W]


def main(args: argparse.Namespace) -> None:
    torch.manual_seed(0)
    classes = sorted({path.parent.name for path in args.folder.glob("train/*/*.mp4")})

    def load(split: str, **options: object) -> tuple[ClipLoader, list[int]]:
        paths = sorted(args.folder.glob(f"{split}/*/*.mp4"))
        kinds = [classes.index(path.parent.name) for path in paths]
        size = (args.size, args.size)
        sources = [open_frames(path, "native", size, fit="crop", lazy=True) for path in paths]
        labels = [{"kind": kind} for kind in kinds]
        form = args.frames, args.stride, args.batch_size
        return ClipLoader(sources, *form, labels=labels, **options), kinds

    augment = Augment(count=0, flip=0.5, resized_crop=(0.3, 1.0))
    train, _ = load("train", shuffle=True, per_source=1, augment=augment)
    val, val_kinds = load("val", per_source=VIEWS)

    model = r3d_18(num_classes=len(classes)).to(DEVICE)
    optimiser = torch.optim.AdamW(model.parameters(), lr=1e-3, weight_decay=0.05)
    schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimiser, args.epochs * len(train))
    for epoch in range(args.epochs):
        model.train()
        total = 0.0
        for batch in train:
            truth = torch.from_numpy(batch.labels["kind"]).to(DEVICE)
            loss = torch.nn.functional.cross_entropy(model(as_input(batch)), truth)
            optimiser.zero_grad()
            loss.backward()
            optimiser.step()
            schedule.step()
            total += loss.item()
        print(f"epoch {epoch}: loss {total / len(train):.3f}")

    # A video's class is that of its evenly spread views together.
    model.eval()
    scores = torch.zeros(len(val_kinds), len(classes))
    with torch.no_grad():
        for batch in val:
            views = model(as_input(batch)).softmax(dim=1).cpu()
            scores.index_add_(0, torch.from_numpy(batch.video), views)
    print(f"top-1 accuracy {(scores.argmax(dim=1) == torch.tensor(val_kinds)).float().mean():.3f}")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    for name, default in {"epochs": 30, "frames": 16, "stride": 3, "size": 112}.items():
        parser.add_argument(f"--{name}", type=int, default=default)
    parser.add_argument("--batch-size", type=int, default=16)
    main(parser.parse_args())
