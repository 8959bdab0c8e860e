"""The run folder, and how runs are found."""

from __future__ import annotations

import contextlib
import datetime
import json
import platform
from dataclasses import dataclass
from importlib import metadata
from pathlib import Path
from typing import Any

from spirit.cache import cache_folder, digest
from spirit.config.schema import Config
from spirit.config.settings import read_settings, validate
from spirit.errors import InputError
from spirit.files import check_format, read_json, read_text, write_json, write_text

FORMAT, VERSION = "spirit-run", 1
RUNS = Path("runs")
_PACKAGES = ("spirit-surgical", "torch", "torchvision", "timm", "transformers", "numpy")


@dataclass(frozen=True)
class Run:
    """A folder with a `run.json`. That of a sweep lists its members, which are runs too."""

    folder: Path

    @classmethod
    def open(cls, folder: Path) -> Run:
        run = cls(folder.expanduser())
        if not run.exists:
            raise InputError(f"{folder}: is not a run folder: it has no run.json")
        return run

    @property
    def exists(self) -> bool:
        return (self.folder / "run.json").is_file()

    @property
    def about(self) -> dict[str, Any]:
        stored = read_json(self.folder / "run.json")
        check_format(self.folder / "run.json", stored, FORMAT, VERSION)
        return stored

    @property
    def config(self) -> Config:
        path = self.folder / "config.toml"
        return validate(read_settings(path), path)

    @property
    def weights(self) -> Path:
        return self.folder / "weights.safetensors"

    @property
    def holds_work(self) -> bool:
        """Whether anything has been trained here, which starting again would lose."""
        if not self.exists:
            return False
        saved = self.about["stages_done"] or any(self.folder.glob(self.state("*").name))
        return bool(saved) or any(member.holds_work for member, _ in self.members)

    def state(self, stage: str) -> Path:
        return self.folder / f"state-{stage}.pt"

    def evaluation(self, name: str) -> Path:
        return self.folder / "eval" / name

    def has_done(self, stage: str) -> bool:
        return stage in self.about["stages_done"]

    def finish_stage(self, stage: str) -> None:
        self.update(stages_done=[*self.about["stages_done"], stage])
        self.state(stage).unlink(missing_ok=True)

    @property
    def members(self) -> list[tuple[Run, dict[str, Any]]]:
        """Return a sweep's runs, each with the values of the swept keys."""
        listed = self.about.get("members", {})
        return [(Run(self.folder / Path(name).name), listed[name]) for name in listed]

    def start(self, **about: Any) -> None:
        versions = {package: metadata.version(package) for package in _PACKAGES}
        head = {"format": FORMAT, "version": VERSION, "finished": False, "stages_done": []}
        started = datetime.datetime.now(datetime.timezone.utc).isoformat()
        versions["python"] = platform.python_version()
        content = head | {"started": started, "versions": versions} | about
        write_json(self.folder / "run.json", content)

    def update(self, **about: Any) -> None:
        write_json(self.folder / "run.json", self.about | about)

    def log(self) -> list[dict[str, Any]]:
        path = self.folder / "metrics.jsonl"
        return [json.loads(line) for line in read_text(path).splitlines()] if path.exists() else []

    def write_log(self, stage: str, rows: list[dict[str, Any]]) -> None:
        """Replace one stage's rows, so that steps repeated after a resume appear once."""
        kept = [row for row in self.log() if row["stage"] != stage]
        lines = [json.dumps(row) + "\n" for row in kept + [{"stage": stage} | r for r in rows]]
        write_text(self.folder / "metrics.jsonl", "".join(lines))


def weights_of(path: Path) -> Path:
    """Return the weights file of a run folder, or the file itself."""
    path = path.expanduser()
    if not path.exists():
        raise InputError(f"{path}: no such run folder or weights file")
    if path.is_file():
        return path
    run = Run(path)
    if run.weights.is_file():
        return run.weights
    if Run.open(path).members:
        raise InputError(
            f"{path}: is a sweep; name one of its runs, such as {run.members[0][0].folder}"
        )
    raise InputError(f"{path}: has no weights yet; finish it with `spirit train ... --resume`")


def new_folder(name: str) -> Path:
    stem = f"{name}-{datetime.datetime.now():%Y%m%d-%H%M%S}"
    RUNS.mkdir(exist_ok=True)
    attempt = 0
    while True:
        folder, attempt = RUNS / (stem + f"-{attempt}" * bool(attempt)), attempt + 1
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            return folder


def _pointer() -> Path:
    return cache_folder() / "latest" / digest(Path.cwd())


def remember(run: Run) -> None:
    """Let `latest` find a run outside `runs/`, from this working directory."""
    write_text(_pointer(), str(run.folder.absolute()))


def latest(name: str | None = None) -> Run | None:
    """Return the run that was started last from this directory, of the config `name` if given."""
    folders = list(RUNS.iterdir()) if RUNS.is_dir() else []
    if _pointer().exists():
        folders.append(Path(read_text(_pointer())))
    runs = [run for run in map(Run, folders) if run.exists and name in (None, run.about["name"])]
    return max(runs, key=lambda run: run.about["started"], default=None)
