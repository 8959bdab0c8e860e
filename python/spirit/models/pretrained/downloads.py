"""Published weights: whether they can be had, how to get them if not, and which revision they are.

Finding out downloads nothing, and asks no server about a file that is on this machine already.
"""

from __future__ import annotations

import urllib.request
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from huggingface_hub import (
    constants,
    errors,
    get_hf_file_metadata,
    get_token,
    hf_hub_download,
    hf_hub_url,
    try_to_load_from_cache,
)

from spirit.errors import InputError, MissingPrerequisites, Prerequisite, first_line
from spirit.models.pretrained.revisions import pinned
from spirit.storage.cache.notes import fingerprint
from spirit.storage.lfs import LFS_CAUSE, LFS_CURE, is_lfs_pointer

TIMEOUT_SECONDS = 10
# The names under which timm and transformers look for weights, in their order.
WEIGHTS = (
    "model.safetensors",
    "model.safetensors.index.json",
    "pytorch_model.bin",
    "pytorch_model.bin.index.json",
)


@dataclass(frozen=True)
class Source:
    """Something that a new model is made from.

    Attributes:
        name: A repository, an address or a path.
        role: What it is to the model, as in "the backbone".
        cures: Other ways to get it, and to do without it.
    """

    name: str
    role: str
    cures: tuple[str, ...]

    def missing(self) -> Prerequisite | None:
        """Return what the user must do, unless it is here or can be downloaded."""
        raise NotImplementedError

    def download(self) -> Path:
        """Return its main file, after downloading that if it is not here."""
        return Path(self.name)

    def fetch(self) -> str:
        """Download it, and return its revision: a commit, or else a hash of the file."""
        return f"xxh3:{fingerprint(self.download())}"

    def _prerequisite(self, cause: str, *cures: str) -> Prerequisite:
        return Prerequisite(self.name, f"{self.name}: {self.role} {cause}.", (*cures, *self.cures))

    @contextmanager
    def loading(self) -> Iterator[None]:
        """Turn a failure to download or read it, whichever library reports that, into a message."""
        try:
            yield
        except InputError:
            raise
        except Exception as error:
            prerequisite = self.missing() or self._prerequisite(
                f"could not be loaded ({first_line(error)})"
            )
            raise MissingPrerequisites(prerequisite) from None


@dataclass(frozen=True)
class LocalFile(Source):
    def missing(self) -> Prerequisite | None:
        if not Path(self.name).is_file():
            return self._prerequisite("is missing: no such file")
        return self._prerequisite(LFS_CAUSE, LFS_CURE) if is_lfs_pointer(Path(self.name)) else None


@dataclass(frozen=True)
class Unnamed(Source):
    """A file that the user must get, and has not named. `name` is the key for it."""

    def missing(self) -> Prerequisite:
        return self._prerequisite("is missing")


@dataclass(frozen=True)
class ModelFolder(Source):
    """A model that transformers has saved."""

    def missing(self) -> Prerequisite | None:
        if not Path(self.name, "config.json").is_file():
            return self._prerequisite("is missing: no such folder with a config.json")
        return self._prerequisite(LFS_CAUSE, LFS_CURE) if is_lfs_pointer(self.download()) else None

    def download(self) -> Path:
        files = [Path(self.name, file) for file in (*WEIGHTS, "config.json")]
        return next(filter(Path.is_file, files))


@dataclass(frozen=True)
class Address(Source):
    """A file on the web, which is kept where torch's own downloads go."""

    @property
    def path(self) -> Path:
        from torch import hub

        return Path(hub.get_dir(), "checkpoints", self.name.rpartition("/")[2])

    def missing(self) -> Prerequisite | None:
        if self.path.is_file():
            return None
        try:
            request = urllib.request.Request(self.name, method="HEAD")
            urllib.request.urlopen(request, timeout=TIMEOUT_SECONDS).close()
        except OSError as error:
            return self._prerequisite(
                f"cannot be downloaded ({first_line(error)})",
                f"Check the network, or download it on another machine and put it in "
                f"{self.path.parent}",
            )
        return None

    def download(self) -> Path:
        from torch import hub

        if not self.path.is_file():
            self.path.parent.mkdir(parents=True, exist_ok=True)
            hub.download_url_to_file(self.name, str(self.path))
        return self.path


@dataclass(frozen=True)
class Repository(Source):
    """A model on Hugging Face. Any one of `files` will do, and the first that it has is taken."""

    files: tuple[str, ...] = WEIGHTS

    def missing(self) -> Prerequisite | None:
        try:
            if not self._cached():
                self._offered()
        # The kinds of error for a broken connection differ between releases of huggingface_hub.
        except Exception as error:
            return self._explain(error)
        return None

    def fetch(self) -> str:
        # The cache keeps a file at snapshots/COMMIT/FILE.
        parts = self.download().parts
        return parts[len(parts) - parts[::-1].index("snapshots")]

    def download(self) -> Path:
        file = self._cached() or self._offered()
        return Path(hf_hub_download(self.name, file, revision=pinned(self.name)))

    def _cached(self) -> str | None:
        for file in self.files:
            if isinstance(try_to_load_from_cache(self.name, file, revision=pinned(self.name)), str):
                return file
        return None

    def _offered(self) -> str:
        for file in self.files:
            try:
                address = hf_hub_url(self.name, file, revision=pinned(self.name))
                get_hf_file_metadata(address, timeout=TIMEOUT_SECONDS)
                return file
            except errors.EntryNotFoundError:
                continue
        raise errors.EntryNotFoundError(self.files[0])

    def _explain(self, error: Exception) -> Prerequisite:
        page = f"https://huggingface.co/{self.name}"
        status = getattr(getattr(error, "response", None), "status_code", None)
        log_in = "log in with `hf auth login`, or put a token in HF_TOKEN"
        if get_token():
            log_in = "see that `hf auth whoami` names that account, or else run `hf auth login`"
        if isinstance(error, errors.HFValidationError):
            return self._prerequisite("is missing: that is no folder, and no name on Hugging Face")
        if isinstance(error, errors.RevisionNotFoundError):
            return self._prerequisite(f"is missing: {page} has no such branch, tag or commit")
        if isinstance(error, errors.EntryNotFoundError):
            return self._prerequisite(f"is missing: {page} has no {self.files[0]}")
        is_gated = isinstance(error, errors.GatedRepoError)
        if isinstance(error, errors.RepositoryNotFoundError) and not is_gated:
            return self._prerequisite(
                "is missing: there is no such folder, and Hugging Face shows no such model",
                f"Check the name at {page}. If the model is private, {log_in}",
            )
        if is_gated or status in (401, 403):
            cause = "is gated" if is_gated else f"was refused (HTTP {status}), and may be gated"
            return self._prerequisite(cause, f"To get it: request access at {page}, then {log_in}")
        cause = "HF_HUB_OFFLINE is set" if constants.HF_HUB_OFFLINE else first_line(error)
        return self._prerequisite(
            f"is not on this machine, and cannot be downloaded ({cause})",
            f"To get it: check the network, or run `hf download {self.name}` on another "
            f"machine and copy its cache to {constants.HF_HUB_CACHE}. If {page} is gated, "
            f"request access there and {log_in}",
        )


def transformers_source(
    name: str, role: str, cures: tuple[str, ...], files: tuple[str, ...] = WEIGHTS
) -> Source:
    """Take a name as transformers does: as a folder if there is one, or else as a repository."""
    path = Path(name).expanduser()
    if path.is_absolute() or name.startswith(".") or path.is_dir():
        return ModelFolder(str(path), role, cures)
    return Repository(name, role, cures, files)
