// One video's labels, with the corrections made to them. Nothing here touches the page.
// Time counts samples, of which `review.fps` make a second, until it is shown or saved.
"use strict";

const NONE = -1;
const NO_PREDICTION = 255;
const STORED_VERSION = 2;

function inSeconds(samples, fps) {
  return Number((samples / fps).toFixed(6));
}

/** Return the runs of equal `valueAt(sample)`, as {start, end, value}. */
function runsOf(samples, valueAt) {
  const runs = [];
  let run = null;
  for (let sample = 0; sample < samples; sample++) {
    const value = valueAt(sample);
    if (run && run.value === value) run.end++;
    else runs.push((run = { start: sample, end: sample + 1, value }));
  }
  return runs;
}

/**
 * A class id or NONE for each sample. Classes that exclude each other share one lane, and those
 * that may overlap have one each.
 *
 * A video that has labels starts from them, so that an unchecked prediction never replaces one.
 */
class Lane {
  constructor(samples, predicted, labels) {
    const filled = (stretches) => {
      const ids = new Int16Array(samples).fill(NONE);
      for (const [start, end, id] of stretches) ids.fill(id, start, end);
      return ids;
    };
    this.samples = samples;
    this.predicted = filled(predicted);
    this.labels = labels && filled(labels);
    this.initial = this.labels || this.predicted;
    this.reset();
  }

  reset() {
    this.ids = this.initial.slice();
    this.checked = new Uint8Array(this.samples);
    this.cachedStretches = null;
  }

  paint(start, end, id) {
    this.ids.fill(id, start, end);
    this.checked.fill(1, start, end);
    this.cachedStretches = null;
  }

  get stretches() {
    return (this.cachedStretches ||= runsOf(this.samples, (sample) => this.ids[sample]));
  }

  stretchAt(sample) {
    return this.stretches.find((stretch) => sample < stretch.end);
  }

  sourceAt(sample) {
    if (this.ids[sample] !== this.initial[sample]) return "corrected";
    if (this.checked[sample]) return "confirmed";
    return this.labels ? "label" : "model";
  }

  /** Return the paint that moves the boundary at `from`, stopping at the boundaries beside it. */
  moveBoundary(from, to) {
    const before = this.stretchAt(from - 1);
    const after = this.stretchAt(from);
    const reached = Math.max(from > 0 ? before.start : 0, Math.min(to, after ? after.end : from));
    if (reached < from) return [reached, from, after ? after.value : NONE];
    return [from, reached, from > 0 ? before.value : NONE];
  }
}

/** An edit is a list of paints [lane, start, end, id]. The first `done` edits are in force. */
class Corrections {
  constructor(review, video) {
    this.review = review;
    this.video = video;
    this.storageKey = `spirit-review:${video.key}`;
    this.lanes = new Map();
    this.scores = new Map();
    for (const [id, text] of Object.entries(video.scores)) {
      const bytes = atob(text);
      const percent = new Uint8Array(bytes.length);
      for (let k = 0; k < bytes.length; k++) percent[k] = bytes.charCodeAt(k);
      this.scores.set(Number(id), percent);
    }
    if (review.exclusive) this.lane(0);
    for (const [, , id] of [...video.predicted, ...(video.labels || []), ...video.doubts]) {
      this.lane(this.laneOf(id));
    }
    this.load();
  }

  laneOf(id) {
    return this.review.exclusive ? 0 : id;
  }

  lane(key) {
    if (!this.lanes.has(key)) {
      const { samples, predicted, labels } = this.video;
      const inLane = (stretches) => stretches && stretches.filter((s) => this.laneOf(s[2]) === key);
      this.lanes.set(key, new Lane(samples, inLane(predicted), inLane(labels)));
    }
    return this.lanes.get(key);
  }

  /** Return the model's score for a class in percent, or null where it made no prediction. */
  scoreAt(id, sample) {
    const score = this.scores.has(id) ? this.scores.get(id)[sample] : 0;
    return score === NO_PREDICTION ? null : score;
  }

  meanScore(id, start, end) {
    let sum = 0;
    let count = 0;
    for (let sample = start; sample < end; sample++) {
      const score = this.scoreAt(id, sample);
      if (score === null) continue;
      sum += score;
      count++;
    }
    return count ? sum / count : null;
  }

  apply(paints) {
    const edit = paints.filter(([, start, end]) => start < end);
    if (!edit.length) return;
    this.sign();
    this.edits.splice(this.done, Infinity, edit);
    this.goTo(this.done + 1);
  }

  /** Undo or redo until `done` edits are in force. */
  goTo(done) {
    if (done < 0 || done > this.edits.length) return;
    this.done = done;
    this.isSaved = false;
    this.replay();
    this.store();
  }

  replay() {
    for (const lane of this.lanes.values()) lane.reset();
    for (const [key, ...paint] of this.edits.slice(0, this.done).flat()) {
      this.lane(key).paint(...paint);
    }
  }

  load() {
    // Version 1 had no comments, and did not know what was watched.
    let stored = { edits: [], done: 0, isSaved: false, comments: [], watched: [], reviewers: [] };
    try {
      stored = { ...stored, ...JSON.parse(localStorage.getItem(this.storageKey)) };
    } catch {
      this.cannotStore = true;
    }
    ({ edits: this.edits, done: this.done, isSaved: this.isSaved, comments: this.comments } = stored);
    this.reviewers = stored.reviewers;
    this.watched = new Uint8Array(this.video.samples);
    for (const [start, end] of stored.watched) this.watched.fill(1, start, end);
    this.replay();
  }

  store() {
    const { edits, done, isSaved, comments, reviewers } = this;
    const watched = this.watchedRuns.map(({ start, end }) => [start, end]);
    try {
      const stored = { version: STORED_VERSION, edits, done, isSaved, comments, watched, reviewers };
      localStorage.setItem(this.storageKey, JSON.stringify(stored));
      this.cannotStore = false;
    } catch {
      this.cannotStore = true;
    }
  }

  /** Note who works on this video, so that the next person at this browser does not get the credit. */
  sign() {
    const name = byId("reviewer").value.trim();
    if (name && !this.reviewers.includes(name)) this.reviewers.push(name);
  }

  get hasModel() {
    return this.scores.size > 0 || Boolean(this.video.model);
  }

  get hasWork() {
    return this.edits.length > 0 || this.comments.length > 0;
  }

  get hasUnsavedEdits() {
    return this.hasWork && !this.isSaved;
  }

  /** Take [sample, text] for each. */
  setComments(comments) {
    this.comments = comments.sort((a, b) => a[0] - b[0]);
    this.sign();
    this.isSaved = false;
    this.store();
  }

  get watchedRuns() {
    return runsOf(this.watched.length, (sample) => this.watched[sample]).filter((run) => run.value);
  }

  /** Note the samples whose frames have played. Seeking shows nothing of what it passes. */
  noteWatched(played) {
    const { fps } = this.review;
    for (let k = 0; k < played.length; k++) {
      this.watched.fill(1, Math.ceil(played.start(k) * fps - 0.5), Math.ceil(played.end(k) * fps));
    }
  }

  /** Confirm every lane wherever the video was watched, as one edit. */
  confirmWatched() {
    // With no lane at all, one has to say that nothing was there.
    if (!this.lanes.size) this.lane(0);
    const paints = [...this.lanes].flatMap(([key, lane]) =>
      this.watchedRuns.flatMap(({ start, end }) =>
        runsOf(end - start, (k) => lane.ids[start + k]).map((run) => [key, start + run.start, start + run.end, run.value]),
      ),
    );
    this.apply(paints);
  }

  /**
   * Return the CSV's lines. A row without a label says that someone found none there.
   * `reviewer` is null for a file without that column and the comments'.
   */
  csvRows(reviewer) {
    const { cells, columns, fps } = this.review;
    const noLabel = columns.map(() => '""').join(",");
    const rows = [];
    for (const lane of this.lanes.values()) {
      for (const { start: offset, end: stop, value: id } of lane.stretches) {
        for (const run of runsOf(stop - offset, (sample) => lane.sourceAt(offset + sample))) {
          if (id === NONE && !lane.checked[offset + run.start]) continue;
          rows.push({ start: offset + run.start, end: offset + run.end, id, source: run.value });
        }
      }
    }
    if (!rows.length) {
      const source = this.video.labels ? "label" : "model";
      rows.push({ start: 0, end: this.video.samples, id: NONE, source });
    }
    for (const [sample, text] of this.comments) {
      let row = rows.find(({ start, end }) => start <= sample && sample < end);
      // A model's row without a label says nothing of the labels.
      if (!row) rows.push((row = { start: sample, end: sample + 1, id: NONE, source: "model" }));
      (row.comments ||= []).push(`${clockText(sample, fps)} ${text}`);
    }
    rows.sort((a, b) => a.start - b.start || a.id - b.id);
    return rows.map(({ start, end, id, source, comments = [] }) => {
      const score = source === "model" && id !== NONE ? this.meanScore(id, start, end) : null;
      const label = id === NONE ? noLabel : cells[id];
      const scoreCell = score === null ? "" : (score / 100).toFixed(2);
      const isChecked = source === "confirmed" || source === "corrected" || comments.length > 0;
      const notes = reviewer === null ? [] : [isChecked ? reviewer : "", comments.join("; ")].map(csvCell);
      return [this.video.cell, inSeconds(start, fps), inSeconds(end, fps), label, source, scoreCell, ...notes].join(",");
    });
  }
}
