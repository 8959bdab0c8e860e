"""The run folder, and how runs are found."""

from __future__ import annotations

import contextlib
import datetime
import json
import os
from dataclasses import dataclass
from functools import lru_cache
from pathlib import Path
from typing import Any

from spirit.config.code import with_code
from spirit.config.plugins import is_code
from spirit.config.plugins.trust import locate
from spirit.config.recipes import expand
from spirit.config.schema import Config
from spirit.config.settings import Settings, flatten, migrate, read_settings, tomllib, validate
from spirit.errors import InputError, log
from spirit.storage.files import check_format, hub_name, read_json, write_json, write_text
from spirit.storage.versions import package_versions

FORMAT, VERSION = "spirit-run", 3
RUNS = Path("runs")


@lru_cache(maxsize=1)
def warn_once(message: str) -> None:
    log.warning("%s", message)


def _as_stored(settings: Settings, source: Path) -> Config:
    """Format 1 has short keys, and no task of a user's. Expanding would run such a task's code."""
    if is_code(str(settings.get("task"))):
        return validate(settings, source)
    return expand(settings, source)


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
        path = self.folder / "run.json"
        try:
            stored = read_json(path)
        except InputError as error:
            raise InputError(
                f"{error}. Restore it from a copy, or move it away: the weights file works alone"
            ) from None
        check_format(path, stored, FORMAT, VERSION)
        return stored

    @property
    def is_finished(self) -> bool:
        return self.exists and self.about["finished"]

    @property
    def started(self) -> float:
        """In seconds since the epoch."""
        return datetime.datetime.fromisoformat(self.about["started"]).timestamp()

    @property
    def settings(self) -> Settings:
        """What `config.toml` says or, if that is cut off or gone, the copy in `run.json`."""
        path = self.folder / "config.toml"
        written = self.about.get("config") if self.exists else None
        if written:
            whole = written.encode()
            on_disk = path.read_bytes().rstrip(b"\0") if path.exists() else b""
            if len(on_disk) < len(whole.rstrip()) and whole.startswith(on_disk):
                warn_once(f"{path}: is cut off, so the copy in run.json is used")
                return migrate(flatten(tomllib.loads(written)))
        return read_settings(path)

    @property
    def config(self) -> Config:
        return _as_stored(self.settings, self.folder / "config.toml")

    def open_config(self) -> Config:
        """Return a config whose code can be imported, or refuse it if that is not trusted."""
        return with_code(self.config, lambda name: locate(name, self.folder / "config.toml"))

    @property
    def trained_settings(self) -> Settings:
        """What the run was trained under, even if `config.toml` has been edited."""
        written = self.about.get("config")
        return migrate(flatten(tomllib.loads(written))) if written else self.settings

    @property
    def trained_config(self) -> Config:
        return _as_stored(self.trained_settings, self.folder / "run.json")

    @property
    def fingerprinted_tracks(self) -> list[str]:
        """The `tracks` that its labels' fingerprints cover: those written, before any migration."""
        return tomllib.loads(self.about.get("config", "")).get("tracks", [])

    @property
    def repairs(self) -> dict[str, list[str]]:
        """The videos that were `dropped` or `mended` after the run had started, if any were."""
        return self.about.get("repairs", {})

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

    @property
    def ensemble(self) -> dict[str, Any]:
        """An ensemble's `members`, as folders relative to its own, and its `average`."""
        return self.about.get("ensemble", {}) if self.exists else {}

    @property
    def rows(self) -> list[tuple[Run, dict[str, Any]]]:
        """Return the runs and ensembles whose results a sweep shows. Any other run has none."""
        if not self.exists or self.ensemble:
            return []
        listed = self.about.get("rows", [])
        rows = [(Run(self.folder / Path(row["folder"]).name), row["choices"]) for row in listed]
        return rows or self.members

    def start(self, **about: Any) -> None:
        head = {"format": FORMAT, "version": VERSION, "finished": False, "stages_done": []}
        started = datetime.datetime.now(datetime.timezone.utc).isoformat()
        content = head | {"started": started, "versions": package_versions()} | about
        write_json(self.folder / "run.json", content)

    def update(self, **about: Any) -> None:
        write_json(self.folder / "run.json", self.about | about)

    def log(self) -> list[dict[str, Any]]:
        """Return the rows of `metrics.jsonl`, without any that a cut or damage has broken."""
        path = self.folder / "metrics.jsonl"
        rows = []
        for line in path.read_bytes().splitlines() if path.exists() else ():
            try:
                row = json.loads(line.decode())
            except ValueError:
                row = None
            if isinstance(row, dict) and "stage" in row:
                rows.append(row)
            elif line.strip():
                warn_once(f"{path}: is cut off or damaged; its unreadable rows are left out")
        return rows

    def stage_log(self, stage: str) -> list[dict[str, Any]]:
        return [row for row in self.log() if row["stage"] == stage]

    def write_log(self, stage: str, rows: list[dict[str, Any]]) -> None:
        """Replace one stage's rows, so that steps repeated after a resume appear once."""
        other_stages = [row for row in self.log() if row["stage"] != stage]
        this_stage = [{"stage": stage} | row for row in rows]
        lines = [json.dumps(row) + "\n" for row in other_stages + this_stage]
        write_text(self.folder / "metrics.jsonl", "".join(lines))


def weights_of(path: Path) -> Path:
    """Return the weights file of a run folder, the file itself, or that of `hf://owner/name`."""
    if name := hub_name(path):
        from spirit.storage.runs.hub import download

        return download(name)
    path = path.expanduser()
    if not path.exists():
        raise InputError(f"{path}: no such run folder or weights file")
    if path.is_file():
        return path
    run = Run(path)
    if run.weights.is_file():
        return run.weights
    if run.ensemble:
        first = os.path.normpath(path / run.ensemble["members"][0])
        raise InputError(f"{path}: is an ensemble; name one of its runs, such as {first}")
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
        folder = RUNS / (f"{stem}-{attempt}" if attempt else stem)
        with contextlib.suppress(FileExistsError):
            folder.mkdir()
            return folder
        attempt += 1
