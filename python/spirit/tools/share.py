"""`spirit share`: a model's folder for the Hugging Face Hub, with nothing of any one patient."""

from __future__ import annotations

import json
import re
from itertools import zip_longest
from pathlib import Path, PurePath
from typing import Any

from huggingface_hub import ModelCardData
from safetensors import safe_open

from spirit.config.plugins import file_of
from spirit.config.plugins.trust import CODE_FOLDER, portable, texts_in
from spirit.errors import InputError, counted, log, suggestion
from spirit.evaluation.reports.presentation import Results
from spirit.evaluation.reports.protocol import presentation_of
from spirit.evaluation.rules import Rules
from spirit.evaluation.stored_results import run_results
from spirit.evaluation.tasks import task_named
from spirit.evaluation.tasks.tracks import slug
from spirit.models.card import Card, open_card
from spirit.storage.files import read_text, replacing, write_text
from spirit.storage.runs.folder import Run, weights_of
from spirit.storage.runs.hub import WEIGHTS

LICENCE_PAGE = "https://huggingface.co/docs/hub/repositories-licenses"
LICENCES = (
    *("cc-by-4.0", "cc-by-sa-4.0", "cc-by-nd-4.0", "cc0-1.0"),
    *("cc-by-nc-4.0", "cc-by-nc-sa-4.0", "cc-by-nc-nd-4.0"),
    *("apache-2.0", "mit", "bsd-2-clause", "bsd-3-clause", "mpl-2.0"),
    *("gpl-2.0", "gpl-3.0", "lgpl-3.0", "agpl-3.0", "openrail", "other"),
)
_PATH = re.compile(r"""["'](?:~|[A-Za-z]:)?[/\\]+[\w.-]+[/\\][^"'\n]*""")
_CARD = """\
---
{metadata}
---
# A SPIRIT model of {task}

```sh
spirit predict hf://OWNER/NAME {example} --out scores.csv{trust}
```

It reads {reads}, and predicts {rate} a second, from {sees}.
It is for research, and is no medical device.

## Classes

{classes}

## Data

{data}

## Scores

{scores}

## Licence

{licence}. The terms of its training data and of any pretrained backbone also apply.
"""


def share(path: Path, out: Path, licence: str, data: str) -> None:
    """Write the weights, the code that they name, and a model card. Nothing else of a run goes."""
    licence, weights = _licence_id(licence), weights_of(path)
    card, run = open_card(weights), Run(weights.parent)
    if out.exists() and (out.is_file() or any(out.iterdir())):
        raise InputError(f"{out}: is not empty, and all in it would be uploaded; name a new folder")
    with safe_open(weights, "numpy") as file:
        stored = _without_paths(json.loads(file.metadata()["spirit"]))
    files = filter(None, map(file_of, card.code_names))
    texts = {f"{CODE_FOLDER}/{file.name}": read_text(file) for file in files}
    for name, text in texts.items():
        if found := _PATH.search(text):
            raise InputError(f"{weights.parent / name}: holds the path {found[0][1:]}; take it out")
    own_words = texts | {"its classes or options": "\n".join(texts_in(stored)), "--data": data}
    _refuse_names(run, own_words)
    texts["README.md"] = _model_card(card, stored["architecture"]["name"], run, licence, data)

    # Only now is torch imported, which takes seconds.
    from safetensors.torch import load_file, save_file

    with replacing(out / WEIGHTS) as partial:
        save_file(load_file(weights), partial, {"spirit": json.dumps(stored)})
    for name, text in texts.items():
        write_text(out / name, text)


def _licence_id(name: str) -> str:
    """Turn a name such as `CC BY-NC 4.0` into the Hub's id, since the Hub rejects any other."""
    ids = {_letters(id): id for id in LICENCES}
    if _letters(name) in ids:
        return ids[_letters(name)]
    dashed = "-".join(name.lower().split())
    hint = suggestion(dashed, LICENCES) or "."
    listed = f"The Hub's ids are listed at {LICENCE_PAGE}"
    # The Hub has more ids than these, but none with a capital or a space.
    if name != dashed:
        raise InputError(f"--licence: {name!r} is not an id that the Hub takes{hint} {listed}")
    log.warning("--licence: %s is not among the usual licences%s %s", name, hint, listed)
    return name


def _letters(name: str) -> str:
    return re.sub(r"licen[cs]e|\.0\b|[^a-z0-9]", "", name.lower())


def _without_paths(value: Any, key: str = "") -> Any:
    """A backbone or a text model may have been named by its folder, which is not needed again."""
    if isinstance(value, dict) and key != "class_lists":
        return {name: _without_paths(inner, name) for name, inner in value.items()}
    if isinstance(value, list):
        return [_without_paths(inner) for inner in value]
    is_text = isinstance(value, str) and "/" in value
    if is_text and (
        value.startswith(("/", "~", ".")) or value.count("/") > 1 or Path(value).exists()
    ):
        return PurePath(value).name
    return value


def _refuse_names(run: Run, texts: dict[str, str]) -> None:
    """Look for the videos' names. One as short as `a` or `12` would be found in any code."""
    lists = run.about.get("dataset", run.about)["split"]["lists"] if run.exists else {}
    for id in (id for ids in lists.values() for id in ids):
        if len(id) < (5 if id.isdigit() else 3):
            continue
        for place, text in texts.items():
            if re.search(rf"(?<![^\W_]){re.escape(id)}(?![^\W_])", text, re.IGNORECASE):
                raise InputError(f"{run.folder}: the video {id} is named in {place}; take it out")


def _model_card(card: Card, backbone: str, run: Run, licence: str, data: str) -> str:
    task, code = task_named(card.task), [portable(name) for name in card.code_names]
    names, scores = task.class_names(card.classes), "It comes with no evaluation."
    if run.exists:
        sizes = [f"{len(ids)} {part}" for part, ids in run.about["split"]["lists"].items()]
        data = f"{data}\n\nVideos: {', '.join(sizes)}.".strip()
    if run.exists and (part := run.about.get("evaluated")):
        results = run_results(run, part, Rules())
        scores = _scores(results, part)
        for track, further in results.get("tracks", {}).items():
            scores += f"\n\n### {slug(track)}\n\n{_scores(further, part)}" if further else ""
    reads = f"{card.size[0]} x {card.size[1]} frames through {portable(backbone)}"
    if card.features:
        reads = f"rows of {card.features.width} features, {card.features.fps} a second"
    classes = [_table("Class", "Training frames", dict(zip_longest(names, card.train_counts)))]
    for track in card.further:
        classes.append(_table(slug(track), "", dict.fromkeys(card.classes.names(track))))
    tags = ["spirit", "surgical-video"]
    metadata = ModelCardData(license=licence, pipeline_tag="video-classification", tags=tags)
    return _CARD.format(
        metadata=metadata.to_yaml(),
        task=task.name,
        example="case.npy" if card.features else "case.mp4",
        trust=f" --trust-code  # runs {', '.join(code)}" if code else "",
        reads=reads,
        rate=card.label_fps,
        sees="the past alone" if card.online else "the whole recording",
        classes="\n\n".join(classes),
        data=data or "Not stated.",
        scores=scores,
        licence=licence,
    )


def _scores(results: Results, part: str) -> str:
    """Only the means go, and not the split's name, which may list videos."""
    protocol, headline = results["protocol"], presentation_of(results).headline(results)
    videos = counted(len(protocol["videos"]), f"{part} video")
    split = "a benchmark's official split" if protocol["official"] else "its authors' own split"
    text = f"In percent, on {videos} of {split}; {protocol['averaging']}."
    if protocol.get("selected_on"):
        text += " These videos also chose the epoch."
    rows = {title: f"{100 * score:.1f}" for title, score in headline.items() if score is not None}
    return f"{text}\n\n{_table('Metric', 'Score', rows)}"


def _table(first: str, second: str, rows: dict[str, Any]) -> str:
    """Users' names stay text in Markdown."""
    lines = [f"| {first} | {second} |", "| --- | --- |"]
    for name, value in rows.items():
        escaped = re.sub(r"([\\`*\[\]<>|&])", r"\\\1", " ".join(name.split()))
        lines.append(f"| {escaped} | {'' if value is None else value} |")
    return "\n".join(lines)
