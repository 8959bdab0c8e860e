"""`spirit data check`: a dataset's problems and counts, all at once."""

from __future__ import annotations

from dataclasses import dataclass

from spirit.config.schema import Data
from spirit.datasets import checks
from spirit.datasets.recordings import open_labels
from spirit.datasets.records import Dataset
from spirit.datasets.sampling import Recording
from spirit.datasets.splits import Split, make_split
from spirit.errors import InputError
from spirit.evaluation.tables import Cell, Table
from spirit.tasks import tasks_of


@dataclass(frozen=True)
class Findings:
    dataset: Dataset
    split: Split | None
    recordings: list[Recording]

    @property
    def errors(self) -> int:
        return sum(problem.is_error for problem in self.dataset.distinct_problems())

    def _counts(self) -> list[Table]:
        dataset, videos = self.dataset, checks.agreeing(self.dataset)
        groups = {"All": videos} | {
            f"Centre {k}": group for k, group in checks.by_centre(videos).items()
        }
        for part, ids in self.split.lists.items() if self.split else ():
            groups[part] = [video for video in videos if video.id in ids]
        seconds = {video.id: len(video.per_second().numbers) for video in videos}
        sizes: list[list[Cell]] = [
            [name, len(group), sum(seconds[video.id] for video in group)]
            for name, group in groups.items()
        ]
        tables = [Table("", ["", "Videos", "Labelled frames"], sizes)]
        for task in tasks_of(dataset.classes):
            columns = [task.counts(group, dataset.classes).tolist() for group in groups.values()]
            rows = list(zip(task.class_names(dataset.classes), *columns, strict=True))
            tables.append(Table("", [task.name.title(), *groups], [row for row in rows if row[1]]))
            if absent := sum(not row[1] for row in rows):
                tables[-1] = Table(
                    f"{absent} {task.name} never occur.", tables[-1].header, tables[-1].rows
                )
        return tables

    def text(self) -> str:
        problems = sorted(self.dataset.distinct_problems(), key=lambda problem: problem.is_error)
        lines = [f"{'error' if p.is_error else 'warning'}: {p.message}" for p in problems]
        lines.append(f"Errors: {self.errors}. Warnings: {len(problems) - self.errors}.")
        return "\n\n".join([*(table.text() for table in self._counts()), "\n".join(lines)])


def check_dataset(data: Data, decode: bool) -> Findings:
    dataset, split = open_labels(data), None
    recordings = checks.check_frames(dataset, data, decode)
    asked = data.model_fields_set & {"train", "val", "test", "split", "split_file", "fold"}
    try:
        split = make_split(dataset, data)
    except InputError as error:
        if asked:
            dataset.error(str(error))
    # Part of a benchmark is no fault, unless its split was asked for.
    if (
        split
        and not asked
        and not {i for ids in split.lists.values() for i in ids} <= set(dataset.ids)
    ):
        split = None
    checks.check_coverage(dataset, split)
    return Findings(dataset, split, recordings)
