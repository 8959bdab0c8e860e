"""The demos' procedures, as videos and label files."""

from __future__ import annotations

from collections.abc import Iterator, Sequence
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from spirit.data.demo.scenes import FPS, INSTRUMENTS, TARGETS, VERBS, Action, Scene, write_video
from spirit.storage.files import write_json, write_text

TRIPLETS = [
    (instrument, verb, target)
    for instrument, verbs, targets in (
        ("grasper", ("hold", "press", "twist"), ("bowel", "fat")),
        ("hook", ("hold", "press", "twist", "burn"), ("liver",)),
        ("aspirator", ("hold", "press", "twist"), ("liver", "bowel")),
    )
    for verb in verbs
    for target in targets
]
# Both dissections look alike, and so do both inspections. Only their place tells them apart.
PHASES = {
    "exposure": ("grasper", "hold", "fat"),
    "first dissection": ("hook", "burn", "liver"),
    "first inspection": ("aspirator", "hold", "bowel"),
    "mobilisation": ("grasper", "hold", "liver"),
    "second dissection": ("hook", "burn", "liver"),
    "second inspection": ("aspirator", "hold", "bowel"),
    "closure": ("hook", "hold", "fat"),
}
# What the tools do, and for how many seconds.
Episode = tuple[list[Action], int]


def _frames(scene: Scene, episodes: Sequence[Episode]) -> Iterator[NDArray[np.uint8]]:
    for actions, seconds in episodes:
        scene.rearrange()
        for k in range(seconds * FPS):
            yield scene.draw(actions, k / FPS)


def _actions(rng: np.random.Generator) -> list[Action]:
    """Draw up to two triplets, which share neither a tool nor a tissue."""
    actions: list[Action] = []
    for k in rng.permutation(len(TRIPLETS))[: rng.choice(4, p=(0.05, 0.35, 0.3, 0.3))]:
        instrument, verb, target = TRIPLETS[k]
        if len(actions) < 2 and all(
            instrument != a.instrument and target != a.target for a in actions
        ):
            actions.append(Action(instrument, verb, target, int(rng.integers(2))))
    return actions


def write_labels(
    root: Path, id: str, plan: Sequence[Episode], triplets: Sequence[tuple[str, ...]], fps: int
) -> None:
    """Write a video's labels in the MultiBypass layout, with classes of their own."""
    lists = {
        "instrument": INSTRUMENTS,
        "verb": VERBS,
        "target": TARGETS,
        "triplet": map(",".join, triplets),
    }
    timeline = [actions for actions, seconds in plan for _ in range(seconds)]
    labels = {
        "images": [{"id": s, "raw_id": s * fps, "fps": fps} for s in range(len(timeline))],
        "annotations": [
            {"image_id": s, "category_id": triplets.index((a.instrument, a.verb, a.target))}
            for s, actions in enumerate(timeline)
            for a in actions
        ],
        "categories": {
            kind: [{"id": k, "name": name} for k, name in enumerate(names)]
            for kind, names in lists.items()
        },
    }
    write_json(root / "label_files_challenge" / f"{id}.json", labels)


def write_triplets(root: Path, videos: int = 20, episodes: int = 30) -> None:
    """Write two centres' videos, C1V1 and so on."""
    for k in range(videos):
        rng, id = np.random.default_rng([0, k]), f"C{k % 2 + 1}V{k // 2 + 1}"
        plan = [(_actions(rng), int(rng.integers(8, 13))) for _ in range(episodes)]
        write_video(root / "videos" / f"{id}.mp4", _frames(Scene(rng), plan))
        write_labels(root, id, plan, TRIPLETS, FPS)


def write_phases(root: Path, shifted: bool, videos: int = 30) -> None:
    """Write videos and a table of phases. `shifted` gives other patients, and another camera."""
    rows = ["video,start,end,phase"]
    for k in range(videos):
        rng = np.random.default_rng([2 if shifted else 1, k])
        id = f"{'b' if shifted else 'a'}{k + 1:02}"
        plan: list[Episode] = []
        for phase, triplet in PHASES.items():
            start = sum(seconds for _, seconds in plan)
            for _ in range(rng.integers(2, 6)):
                plan.append(([Action(*triplet)], int(rng.integers(3, 7))))
            rows.append(f"{id},{start},{sum(seconds for _, seconds in plan)},{phase}")
        write_video(root / "videos" / f"{id}.mp4", _frames(Scene(rng, shifted), plan))
    write_json(root / "classes.json", {"phases": list(PHASES)})
    write_text(root / "phases.csv", "\n".join(rows) + "\n")
