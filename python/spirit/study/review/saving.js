// The file that the page saves: its name, its rows, and who saved it and when.

const SAVED_COLUMNS = ["source", "score", "reviewer", "comment", "saved", "edited", "page", "draft", "footage"];

/** Download the work on these videos as one CSV file. */
function saveFile(review, all, rater) {
  const now = new Date();
  const header = ["video", "start", "end", ...review.columns, ...SAVED_COLUMNS, ...(review.exclusive ? [] : ["classes"])];
  const lines = [header.join(","), ...all.flatMap((corrections) => csvLines(corrections, rater, now.toISOString()))];
  const link = document.createElement("a");
  // Without the byte-order mark, Excel takes UTF-8 for the local code page.
  link.href = URL.createObjectURL(new Blob(["\ufeff", lines.join("\n"), "\n"], { type: "text/csv" }));
  link.download = fileName(review, all.map((corrections) => corrections.video.id), rater, now);
  link.click();
}

/** Return a name that no other saved file has, so that moving it beside the others replaces none. */
function fileName(review, ids, rater, now) {
  const [first, ...others] = ids.toSorted();
  const videos = [first, ...others.slice(-1)].join("-to-");
  const track = review.columns.length > 1 ? "triplet" : review.columns[0];
  const localTime = new Date(now - 60000 * now.getTimezoneOffset()).toISOString();
  const time = localTime.slice(0, 19).replace("T", "-").replaceAll(":", "");
  const plain = (text, most) => [...text.replace(/[^\p{L}\p{N}_]+/gu, "-")].slice(0, most).join("");
  const parts = [plain(videos, 40), plain(track, 12), plain(rater, 16), time, randomId(), "reviewed.csv"];
  return parts.filter(Boolean).join("-");
}

/** Return each stretch as {start, end, id, source}. One without a label says that someone found none there. */
function savedRows(corrections) {
  const { video, watched, reached } = corrections;
  const watchingCounts = corrections.isSpotting && corrections.done > 0;
  const rows = [];
  for (const lane of corrections.lanes.values()) {
    const isChecked = (sample) => lane.checked[sample] || (watchingCounts && watched[sample]);
    const sourceAt = (sample) => (isChecked(sample) && !lane.checked[sample] ? "confirmed" : lane.sourceAt(sample));
    for (const { start: offset, end: stop, value: id } of lane.stretches) {
      for (const run of runsOf(stop - offset, (sample) => sourceAt(offset + sample))) {
        const [start, end, source] = [offset + run.start, Math.min(offset + run.end, reached), run.value];
        if (start >= end) continue;
        if (id !== NONE || isChecked(start) || source === "disputed") rows.push({ start, end, id, source });
      }
    }
  }
  if (!rows.length) rows.push({ start: 0, end: video.samples, id: NONE, source: video.labels ? "label" : "model" });
  return rows;
}

/** Return a JSON list in which no spreadsheet finds a formula, whatever it splits cells at. */
function classesCell(names) {
  const escaped = (sign) => `\\u00${sign.charCodeAt(0).toString(16)}`;
  return csvCell(JSON.stringify(names).replace(/[=+@;]/g, escaped));
}

function csvLines(corrections, rater, saved) {
  const { review, video } = corrections;
  const { cells, columns, fps } = review;
  const rows = savedRows(corrections);
  for (const [sample, text] of corrections.comments) {
    let row = rows.find(({ start, end }) => start <= sample && sample < end);
    // A model's row without a label says nothing of the labels.
    if (!row) rows.push((row = { start: sample, end: sample + 1, id: NONE, source: "model" }));
    (row.comments ||= []).push(`${clockText(sample, fps)} ${text}`);
  }
  rows.sort((a, b) => a.start - b.start || a.id - b.id);
  const noLabel = columns.map(() => '""').join(",");
  // Work that an earlier release stored has no time. It is older than any work that has one.
  const stamp = [saved, corrections.edited, corrections.kind, `d${corrections.draft}`, inSeconds(video.samples, fps)];
  return rows.map(({ start, end, id, source, comments = [] }, place) => {
    const score = source === "model" && id !== NONE ? corrections.meanScore(id, start, end) : null;
    const line = [video.cell, inSeconds(start, fps), inSeconds(end, fps), id === NONE ? noLabel : cells[id], source];
    line.push(score === null ? "" : (score / 100).toFixed(2), csvCell(rater), csvCell(comments.join("; ")), ...stamp);
    // A row without a label says that these classes are absent, and nothing of any others.
    if (!review.exclusive) line.push(place ? "" : classesCell(review.names));
    return line.join(",");
  });
}
