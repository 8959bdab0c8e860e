"""The agreement of raters in words, tables and timelines, for the terminal and for a page."""

from __future__ import annotations

import string
from collections.abc import Iterator

from spirit.data.labels.stretches import Stretch, length, without
from spirit.errors import counted, some
from spirit.evaluation.reports.palette import class_colours
from spirit.evaluation.reports.tables import Table, one_line
from spirit.study.agreement.ratings import RatedVideo, Ratings
from spirit.study.agreement.statistics import Results
from spirit.study.timelines import Strip, draw_timelines, render

_OPEN, _SETTLED = ("differ", "#d1242f"), ("settled", "#55606c")
_LETTERS = string.ascii_uppercase + string.ascii_lowercase
_TEXT_WIDTH = 60
_MAX_TEXT_TIMELINES = 12


def as_text(ratings: Ratings, results: Results) -> str:
    paragraphs = [_lead(ratings, results), *(table.text() for table in _tables(results))]
    paragraphs += [_note(ratings), *_text_timelines(ratings), *_cautions(ratings)]
    return "\n\n".join(paragraphs)


def as_page(ratings: Ratings, results: Results) -> str:
    return render(
        "agreement/page.html",
        title=f"Agreement on {ratings.task.name}",
        lead=_lead(ratings, results),
        cautions=_cautions(ratings),
        tables=_tables(results),
        note=_note(ratings),
        timelines={video.id: _timeline(ratings, video) for video in ratings.videos},
    )


def _lead(ratings: Ratings, results: Results) -> str:
    text = (
        f"{len(ratings.raters)} raters ({some(ratings.raters)}) labelled the {ratings.task.name} "
        f"of {counted(len(ratings.videos), 'video')} in common. "
    )
    if results["kappa"] is None:
        text += "Cohen's kappa is undefined, as they share no time or gave it all the same label"
    else:
        text += f"Cohen's kappa is {results['kappa']:.2f}"
        if len(results["pairs"]) > 1:
            text += f", as the mean of {len(results['pairs'])} pairs"
    if not results["differences"]:
        return f"{text}. They do not differ anywhere."
    seconds = sum(length(video.differing) for video in ratings.videos)
    left = sum(not stretch["settled"] for stretch in results["differences"])
    count = counted(len(results["differences"]), "place")
    return f"{text}. They differ for {seconds:.0f} s, in {count}. Still to be settled: {left}."


def _cautions(ratings: Ratings) -> list[str]:
    cautions = []
    for name in ratings.raters:
        own = {video.id: video.raters[name] for video in ratings.videos if name in video.raters}
        if revised := [id for id, rater in own.items() if rater.saw_other_labels]:
            cautions.append(
                f"{name} started from existing labels of {some(revised)}, so the raters were not "
                "independent there, and kappa is too high."
            )
        elif assisted := [id for id, rater in own.items() if rater.saw_predictions]:
            cautions.append(
                f"{name} started from a model's predictions of {some(assisted)}. Raters who start "
                "from the same predictions agree more than independent ones would."
            )
    if ratings.rated_once:
        cautions.append(
            f"These videos have one rater, and are left out: {some(ratings.rated_once)}."
        )
    return cautions


def _note(ratings: Ratings) -> str:
    note = (
        "Kappa is 1 for perfect agreement and 0 for that of chance. It is taken over all the time "
        "that both raters labelled"
    )
    note += "." if ratings.task.is_exclusive else ", for each class, and then averaged."
    return (
        f"{note} A difference is the second rater's time less the first's, averaged over the "
        "videos; the mean of its size follows in brackets. Start and end are those of a class's "
        "first and last stretch."
    )


def _tables(results: Results) -> list[Table]:
    tables = []
    for pair in results["pairs"]:
        rows = [
            [
                name,
                _number(own["kappa"], ".2f"),
                _number(own["agreement"], ".1%"),
                f"{own['seconds'] / 60:.1f}",
            ]
            for name, own in [*pair["by_video"].items(), ("All videos", pair)]
        ]
        header = ["Video", "Kappa", "Agreement", "Minutes compared"]
        tables.append(Table(f"{pair['first']} and {pair['second']}", header, rows))
        rows = [
            [row["class"], row["videos"], _number(row["kappa"], ".2f")]
            + [_difference(row, what) for what in ("duration", "start", "end")]
            for row in pair["by_class"]
        ]
        header = ["Class", "Videos", "Kappa", "Duration", "Start", "End"]
        title = f"Differences in seconds: {pair['second']} less {pair['first']}"
        tables.append(Table(title, header, rows))
    return tables


def _number(value: float | None, form: str) -> str:
    return "n/a" if value is None else format(value, form)


def _difference(row: Results, what: str) -> str:
    if (mean := row[f"{what}_difference"]) is None:
        return "n/a"
    return f"{mean:+.1f} ({row[f'{what}_absolute_difference']:.1f})"


def _rows(ratings: Ratings, video: RatedVideo) -> Iterator[tuple[str, dict[int, list[Stretch]]]]:
    """Yield a row for each rater, with its stretches by class id. Overlapping classes have more."""
    ids = {key: id for id, key in enumerate(ratings.names)}
    if ratings.task.is_exclusive:
        for name, rater in video.raters.items():
            yield name, {ids[key]: stretches for key, stretches in rater.classes.items()}
        return
    for key, label in ratings.names.items():
        if any(key in rater.classes for rater in video.raters.values()):
            for name, rater in video.raters.items():
                yield f"{label}: {name}", {ids[key]: rater.classes.get(key, [])}


def _timeline(ratings: Ratings, video: RatedVideo) -> bytes:
    colours = class_colours(len(ratings.names))
    strips = [
        Strip(name, [(*stretch, colours[id]) for id, own in classes.items() for stretch in own])
        for name, classes in _rows(ratings, video)
    ]
    left = video.unsettled(video.differing)
    marks = {_OPEN: left, _SETTLED: without(video.differing, left)}
    blocks = [(*stretch, colour) for (_, colour), own in marks.items() for stretch in own]
    legend = list(zip(ratings.names.values(), colours, strict=True))
    legend = legend if ratings.task.is_exclusive else []
    return draw_timelines([*strips, Strip("Differences", blocks)], [*legend, _OPEN, _SETTLED])


def _text_timelines(ratings: Ratings) -> list[str]:
    """Draw each rater's phases with a letter for each, and mark where they differ."""
    if not ratings.task.is_exclusive or len(ratings.names) > len(_LETTERS):
        return []
    paragraphs = []
    for video in ratings.videos[:_MAX_TEXT_TIMELINES]:
        rows = [
            [name, _text_strip({_LETTERS[id]: own for id, own in classes.items()}, video.end)]
            for name, classes in _rows(ratings, video)
        ]
        rows.append(["differ", _text_strip({"^": video.differing}, video.end, blank=" ")])
        paragraphs.append(Table("", [video.id, f"{video.end / 60:.1f} minutes"], rows).text())
    key = zip(_LETTERS, ratings.names.values(), strict=False)
    return [*paragraphs, ", ".join(f"{letter}: {one_line(name)}" for letter, name in key)]


def _text_strip(stretches: dict[str, list[Stretch]], end: float, blank: str = ".") -> str:
    letters = [blank] * _TEXT_WIDTH
    for letter, own in stretches.items():
        for stretch in own:
            first, stop = (round(time / end * _TEXT_WIDTH) for time in stretch)
            first = min(first, _TEXT_WIDTH - 1)
            for place in range(first, max(stop, first + 1)):
                letters[place] = letter
    return "".join(letters)
