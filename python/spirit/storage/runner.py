"""The one loop over many recordings, for `predict`, `features`, `review`, `label` and `clips`.

    with Runner("features", recordings, [out], model=model) as runner:
        runner.files(out, ".npz")
        runner.run(lambda name, source: ...)  # writes out / f"{name}.npz"

It holds the folders' locks, skips what is finished, and goes on after a failure. It knows a
recording by its content, so that one patient's results never replace another's.
"""

from __future__ import annotations

import errno
import time
from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Generic, TypeVar

from spirit.data.labels.classes import name_key
from spirit.data.sampling import content_id
from spirit.data.sources.joined import Source, parts_of
from spirit.errors import InputError, MissingPrerequisites, counted, first_line, log, some
from spirit.loader import LoaderError
from spirit.storage import old_ledgers
from spirit.storage.cache import digest
from spirit.storage.files import WriteError
from spirit.storage.locks import locked_folder
from spirit.storage.manifest import Origin, Record
from spirit.storage.outputs import Outputs, place_of, prepare_folder, require_folder
from spirit.storage.versions import package_versions

Row = TypeVar("Row")
Work = Callable[[str, Source], None]
# With these, the next recording would fail too.
_DISK_FAULTS = (errno.ENOSPC, errno.EDQUOT, errno.EROFS)


@dataclass(frozen=True)
class _Files:
    """A kind of file of which each recording has its own."""

    folder: Path
    ending: str
    names_for: Callable[[str], Sequence[str]]
    with_paths: bool


@dataclass
class _Table(Generic[Row]):
    """A file that holds something of every recording. Its rows are by their recordings' names."""

    path: Path
    write: Callable[[Path, Mapping[str, Row]], None]
    about: Mapping[str, Any] | None
    with_paths: bool
    is_summary: bool
    rows: dict[str, Row] = field(default_factory=dict)
    origins: dict[str, Origin] = field(default_factory=dict)
    # Its names by their `name_key`: whoever reads such a file takes Case1 for case1.
    spellings: dict[str, str] = field(default_factory=dict)
    is_saved: bool = True


class Runner(Outputs):
    """Works through recordings. Enter it, name the outputs, and call `run`.

    Leaving it raises an `InputError` that names the recordings that failed, if any did.

    Args:
        command: Its name, for messages and the manifest.
        recordings: Each under the name that its results get.
        folders: All that are written into. They are locked.
        overwrite: The user has passed `--overwrite`.
        model: The identity of the model that gives the results.
        settings: Everything else that the results depend on.
        reads: Inputs besides the recordings. They are never replaced.

    Attributes:
        done: The recordings that the latest `run` has worked on or skipped as finished.
        failed: The recordings that have failed, with their errors.
    """

    def __init__(
        self,
        command: str,
        recordings: Mapping[str, Source],
        folders: Iterable[Path],
        *,
        overwrite: bool = False,
        model: str | None = None,
        settings: object = None,
        reads: Iterable[Path] = (),
    ) -> None:
        parts = [part for source in recordings.values() for part in parts_of(source)]
        super().__init__(command, overwrite, [*parts, *reads])
        self.recordings = recordings
        self.done: list[str] = []
        self.failed: dict[str, Exception] = {}
        self._locked = {folder.resolve(): folder for folder in folders}
        self._model = model
        self._settings = digest(package_versions(), settings)
        self._kinds: list[_Files] = []
        self._tables: dict[Path, _Table[Any]] = {}
        self._other_models_files: list[Path] = []
        self._contents: dict[str, str] = {}
        self._current = ""

    def __enter__(self) -> Runner:
        with ExitStack() as stack:
            # In one order, so that two commands never wait for each other.
            for place, folder in sorted(self._locked.items()):
                require_folder(folder)
                prepare_folder(folder)
                stack.enter_context(locked_folder(place))
            stack.enter_context(self.guarding())
            self._stack = stack.pop_all()
        return self

    def __exit__(self, kind: object, error: BaseException | None, traceback: object) -> None:
        self._stack.close()
        if self.failed and not error:
            sources = some((self.recordings[name] for name in self.failed), 20)
            raise InputError(
                f"{len(self.failed):,} of {counted(len(self.recordings), 'recording')} failed, "
                f"as described above: {sources}"
            ) from next(iter(self.failed.values()))

    # Naming the outputs.

    def files(
        self,
        folder: Path,
        ending: str,
        names_for: Callable[[str], Sequence[str]] | None = None,
        with_paths: bool = False,
    ) -> None:
        """Name a file that each recording gets. A folder holds such files of one model alone.

        Args:
            ending: What follows the recording's name.
            names_for: Gives a recording's files, if they are not just its name and the ending.
                If it gives none, they are not known beforehand, and are always written again.
            with_paths: Store where the recordings are.
        """
        kind = _Files(folder, ending, names_for or (lambda name: [name + ending]), with_paths)
        self.folder(folder, (file for name in self.recordings for file in kind.names_for(name)))
        self._kinds.append(kind)
        suspects = {
            record.name
            for record in self.manifest(folder)
            if record.name.endswith(ending) and record.model not in (None, self._model)
        }
        for name in sorted(suspects):
            record = self.own_record(folder / name)
            if record and record.model != self._model:
                if not self._replaces_all(folder / name, record.recordings):
                    raise InputError(
                        f"{folder}: holds another model's results, such as {name}, which this "
                        "command would not replace. Choose another folder, so that the two "
                        "models' results are not mixed"
                    )
                self._other_models_files.append(folder / name)

    def files_of_others(self, folder: Path, ending: str) -> list[str]:
        """Name the files with this ending that the command never wrote, unless overwriting."""
        ours = {record.name for record in self.manifest(folder) if record.command == self.command}
        names = {path.name for path in folder.glob(f"[!.]*{ending}")}
        return [] if self.overwrite else sorted(names - ours)

    def table(
        self,
        path: Path,
        read: Callable[[Path], dict[str, Row]],
        write: Callable[[Path, Mapping[str, Row]], None],
        *,
        about: Mapping[str, Any] | None = None,
        with_paths: bool = False,
        is_summary: bool = False,
    ) -> Callable[[Row], None]:
        """Name a file that holds all recordings' results. What earlier calls put in it stays.

        Args:
            read: Returns each recording's part of such a file.
            write: Writes such parts as a whole file.
            about: Is stored with the file's record.
            with_paths: Store where the recordings are.
            is_summary: It only sums up other files, so that no result is lost with its rows.

        Returns:
            A function that adds the part of the recording that is being worked on.
        """
        self.file(path)
        table = self._tables[place_of(path)] = _Table(path, write, about, with_paths, is_summary)
        if record := self.own_record(path):
            rows = read(path)
            origins = {name: Origin("") for name in rows} | dict(record.recordings)
            if record.model == self._model:
                table.rows, table.origins = rows, origins
                table.spellings = {name_key(name): name for name in origins}
            elif is_summary or self.overwrite or self._replaces_all(path, origins):
                self._other_models_files.append(path)
            else:
                whose = "another model's" if record.model else "an earlier release's"
                raise InputError(
                    f"{path}: holds {whose} results for {some(origins, 3)}, which would be lost; "
                    "choose another name, or add --overwrite"
                )

        def add(row: Row) -> None:
            name = self._current
            earlier = table.spellings.get(name_key(name), name)
            if earlier != name and not is_summary:
                table.rows.pop(earlier, None)
                table.origins.pop(earlier)
            table.spellings[name_key(name)] = name
            table.rows[name], table.origins[name] = row, self._origin(name, with_paths)
            table.is_saved = False

        return add

    def is_current(self, path: Path) -> bool:
        """Whether a file that names no recording is whole, and was made with these settings."""
        record = self.own_record(path)
        return bool(record and record.settings == self._settings and not self.overwrite)

    # The loop.

    def run(
        self,
        work: Work,
        *,
        save: Callable[[], None] | None = None,
        skipped: Work | None = None,
        quiet: bool = False,
    ) -> None:
        """Call `work` for each recording that is not finished, and has not failed already.

        Args:
            work: Takes a recording's name and source, and writes its results.
            save: Writes any file that holds all recordings' results and is no `table`.
            skipped: Is called in place of `work` for a recording that is finished.
            quiet: Do not announce each recording.
        """
        self.done = []
        # A manifest that is another user's, or an earlier release's, becomes ours.
        self._compact_manifests()
        schedule = _SaveSchedule()
        try:
            for position, (name, source) in enumerate(self.recordings.items(), 1):
                if name in self.failed:
                    continue
                title = None if quiet else f"{source} ({position} of {len(self.recordings)})"
                self._attempt(name, source, title, work, skipped)
                schedule.step(lambda: self._save(save))
        except BaseException:
            # After Ctrl-C, what is done is saved. After a full disk, that may fail too.
            with suppress(InputError, OSError):
                self._save(save)
            raise
        self._save(save)

    def _attempt(
        self, name: str, source: Source, title: str | None, work: Work, skipped: Work | None
    ) -> None:
        self._current = name
        try:
            if self._is_finished(name):
                log.info("%s: is finished already; --overwrite does it again", title)
                if skipped:
                    skipped(name, source)
            else:
                if title:
                    log.info("%s", title)
                self._refuse_namesake(name)
                work(name, source)
        except Exception as error:
            is_disk_fault = isinstance(error, WriteError) and error.errno in _DISK_FAULTS
            if is_disk_fault or isinstance(error, MissingPrerequisites):
                raise
            if isinstance(error, InputError | LoaderError):
                log.error("%s", error)
            else:
                log.error("%s: failed with %s: %s", source, type(error).__name__, first_line(error))
            # Its traceback would keep the recording's frames in memory.
            self.failed[name] = error.with_traceback(None) if self.failed else error
        else:
            self.done.append(name)

    def _save(self, save: Callable[[], None] | None) -> None:
        for table in self._tables.values():
            if not table.is_saved:
                table.write(table.path, table.rows)
                table.is_saved = True
        if save:
            save()
        self._compact_manifests()

    def _compact_manifests(self) -> None:
        for folder in self._locked:
            # In a folder such as /tmp, another user's manifest cannot be replaced.
            with suppress(WriteError, PermissionError):
                self.manifest(folder).compact()

    # Which recording is which.

    def _origin(self, name: str, with_paths: bool = False) -> Origin:
        source = self.recordings[name]
        if name not in self._contents:
            for part in parts_of(source):
                if not (part.is_file() or part.is_dir()):
                    cause = "is not a plain file" if part.exists() else "no such file or folder"
                    raise InputError(f"{part}: {cause}")
            self._contents[name] = content_id(source)
        paths = [str(part.absolute()) for part in parts_of(source)] if with_paths else []
        return Origin(self._contents[name], self._settings, paths)

    def _is_same_recording(self, name: str, result: Path, earlier: Origin) -> bool:
        if earlier.content == self._origin(name).content:
            return True
        return old_ledgers.was_made_from(result, earlier.content, parts_of(self.recordings[name]))

    def _replaces_all(self, result: Path, origins: Mapping[str, Origin]) -> bool:
        """Whether this command has every recording that a file holds results of."""
        return origins.keys() <= self.recordings.keys() and all(
            self.overwrite or self._is_same_recording(name, result, origin)
            for name, origin in origins.items()
        )

    def _is_finished(self, name: str) -> bool:
        if self.overwrite or not (self._kinds or self._tables):
            return False
        for table in self._tables.values():
            if table.origins.get(name) != self._origin(name, table.with_paths):
                return False
        for kind in self._kinds:
            wanted = self._model, {name: self._origin(name, kind.with_paths)}
            records = [self.own_record(kind.folder / file) for file in kind.names_for(name)]
            if not records or not all(r and (r.model, r.recordings) == wanted for r in records):
                return False
        return True

    def _refuse_namesake(self, name: str) -> None:
        """Refuse a recording whose results would replace those of another one of its name."""
        for table in self._tables.values():
            if not table.is_summary and name_key(name) in table.spellings:
                earlier = table.origins[table.spellings[name_key(name)]]
                self._require_same(name, table.path, [earlier])
        for kind in self._kinds:
            for file in kind.names_for(name):
                if record := self.own_record(kind.folder / file):
                    self._require_same(name, kind.folder / file, record.recordings.values())

    def _require_same(self, name: str, path: Path, origins: Iterable[Origin]) -> None:
        if not self.overwrite and not all(self._is_same_recording(name, path, o) for o in origins):
            raise InputError(
                f"{self.recordings[name]}: {path} holds the results of another recording called "
                f"{name}, which would be lost. Rename this recording, or write to another place; "
                "or add --overwrite to replace them"
            )

    def _enter(self, place: Path, record: Record) -> None:
        """Complete the record of a file that is about to take its place."""
        kinds = (
            kind
            for kind in self._kinds
            if kind.folder.resolve() == place.parent and place.name.endswith(kind.ending)
        )
        if table := self._tables.get(place):
            origins = dict(table.origins)
            record = replace(record, model=self._model, recordings=origins, about=table.about)
        elif kind := next(kinds, None):
            if earlier := self.own_record(place):
                self._require_same(self._current, place, earlier.recordings.values())
            origins = {self._current: self._origin(self._current, kind.with_paths)}
            record = replace(record, model=self._model, recordings=origins)
        else:
            record = replace(record, settings=self._settings)
        # Another model's results go all together, and only once this one has given a result.
        while self._other_models_files:
            self._other_models_files.pop().unlink(missing_ok=True)
        super()._enter(place, record)


class _SaveSchedule:
    """Says when to write the files that hold all recordings, so that the total time is linear.

    They are written whenever the count of recordings has grown by half, and in between as often
    as a tenth of the time allows.
    """

    def __init__(self) -> None:
        self._count = 0
        self._due_count = 1.0
        self._due_time = 0.0

    def step(self, save: Callable[[], None]) -> None:
        self._count += 1
        start = time.monotonic()
        if self._count >= self._due_count or start >= self._due_time:
            save()
            self._due_count = 1.5 * self._count
            self._due_time = start + 10 * (time.monotonic() - start)
