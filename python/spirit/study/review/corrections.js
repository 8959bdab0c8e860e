// One video's labels, with the corrections made to them. Nothing here touches the page.
// Time counts samples, of which `review.fps` make a second, until it is shown or saved.
"use strict";

const NONE = -1;
// Painting with this gives samples back what they had at first, and leaves them unchecked.
const UNCHECKED = -2;
// This follows a paint whose end is not known yet: a tool has come into view, and has still to leave.
const OPEN = "open";
const NO_PREDICTION = 255;
const STORED_VERSION = 3;
const SHORT_LIST = 12;

function randomId() {
  return Array.from(crypto.getRandomValues(new Uint8Array(4)), (byte) => byte.toString(16).padStart(2, "0")).join("");
}

/** Return where the browser keeps a rater's work on a video. Each name has a place of its own. */
function workKey(video, rater) {
  return `spirit-review:${video.key}${rater ? `:${nameKey(rater)}` : ""}`;
}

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
  constructor(samples, { predicted, labels, disputes = [], raters = [] }) {
    const filled = (stretches) => {
      const ids = new Int16Array(samples).fill(NONE);
      for (const [start, end, id] of stretches) ids.fill(id, start, end);
      return ids;
    };
    this.samples = samples;
    this.predicted = filled(predicted);
    this.labels = labels && filled(labels);
    this.disputed = filled(disputes);
    this.raters = raters.map(([name, stretches]) => [name, filled(stretches)]);
    this.initial = this.labels || this.predicted;
    this.reset();
  }

  reset() {
    this.ids = this.initial.slice();
    this.checked = new Uint8Array(this.samples);
    this.cachedStretches = null;
  }

  paint(start, end, id) {
    if (id === UNCHECKED) this.ids.set(this.initial.subarray(start, end), start);
    else this.ids.fill(id, start, end);
    this.checked.fill(id === UNCHECKED ? 0 : 1, start, end);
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
    if (this.disputed[sample] !== NONE) return "disputed";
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

/** One rater's work on one video. An edit is a list of paints [lane, start, end, id]; the first `done` are in force. */
class Corrections {
  constructor(review, video, rater) {
    this.review = review;
    this.video = video;
    this.storageKey = workKey(video, rater);
    this.raters = video.raters || [];
    this.lanes = new Map();
    this.scores = new Map();
    for (const [id, text] of Object.entries(video.scores)) {
      const bytes = atob(text);
      const percent = new Uint8Array(bytes.length);
      for (let k = 0; k < bytes.length; k++) percent[k] = bytes.charCodeAt(k);
      this.scores.set(Number(id), percent);
    }
    if (review.exclusive) this.lane(0);
    const byRaters = this.raters.flatMap(([, stretches]) => stretches);
    for (const [, , id] of [...video.predicted, ...(video.labels || []), ...video.doubts, ...byRaters]) {
      this.lane(this.laneOf(id));
    }
    if (this.kind === "label" && review.names.length <= SHORT_LIST) {
      review.names.forEach((_, id) => this.lane(this.laneOf(id)));
    }
    this.load();
  }

  /** "label" if the rater starts from nothing, "review" if from a model or labels, or "settle". */
  get kind() {
    if (this.review.settles) return "settle";
    return this.hasModel || this.video.labels ? "review" : "label";
  }

  laneOf(id) {
    return this.review.exclusive ? 0 : id;
  }

  lane(key) {
    if (!this.lanes.has(key)) this.lanes.set(key, this.uneditedLane(key));
    return this.lanes.get(key);
  }

  uneditedLane(key) {
    const { samples, predicted, labels, disputes } = this.video;
    const inLane = (stretches) => stretches && stretches.filter((s) => this.laneOf(s[2]) === key);
    return new Lane(samples, {
      predicted: inLane(predicted),
      labels: inLane(labels),
      disputes: inLane(disputes),
      raters: this.raters.map(([name, stretches]) => [name, inLane(stretches)]),
    });
  }

  /**
   * Return the paints that end an overlapping class at a sample.
   *
   * The key that started it painted on to its next stretch, or to the video's end. That next stretch
   * stays, and the time before it is as it was, since nobody has looked at it yet.
   */
  paintsToEnd(id, sample) {
    const paints = this.edits.slice(0, this.done).flat().filter(([key]) => key === id);
    const last = paints.findLastIndex(([, start, end]) => start <= sample && sample < end);
    const before = this.uneditedLane(id);
    for (const [, ...paint] of paints.slice(0, Math.max(last, 0))) before.paint(...paint);
    const wasAbsent = before.ids[sample] === NONE;
    const end = Math.min(this.lane(id).stretchAt(sample).end, wasAbsent ? paints[last][2] : Infinity);
    const isUnseen = (at) => wasAbsent && !before.checked[at] && before.ids[at] === NONE;
    const runs = runsOf(end - sample, (k) => (isUnseen(sample + k) ? UNCHECKED : NONE));
    return runs.map((run) => [id, sample + run.start, sample + run.end, run.value]);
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
    this.edits.splice(this.done, Infinity, edit);
    this.goTo(this.done + 1);
  }

  /** Undo or redo until `done` edits are in force. */
  goTo(done) {
    if (done < 0 || done > this.edits.length) return;
    this.done = done;
    this.edited = new Date().toISOString();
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
    // Version 1 had no comments, and did not know what was watched. Version 2 had no time and no draft.
    let stored = { edits: [], done: 0, isSaved: false, comments: [], watched: [], edited: "", draft: randomId() };
    try {
      stored = { ...stored, ...JSON.parse(localStorage.getItem(this.storageKey)) };
    } catch {
      this.cannotStore = true;
    }
    for (const field of ["edits", "done", "isSaved", "comments", "edited", "draft"]) this[field] = stored[field];
    this.watched = new Uint8Array(this.video.samples);
    for (const [start, end] of stored.watched) this.watched.fill(1, start, end);
    this.replay();
  }

  store() {
    const { edits, done, isSaved, comments, edited, draft } = this;
    const watched = this.watchedRuns.map(({ start, end }) => [start, end]);
    try {
      const stored = { version: STORED_VERSION, edits, done, isSaved, comments, watched, edited, draft };
      localStorage.setItem(this.storageKey, JSON.stringify(stored));
      this.cannotStore = false;
    } catch {
      this.cannotStore = true;
    }
  }

  /** Add the work that the same person did before typing a name, and leave none of it unnamed. */
  takeOver(unnamed) {
    if (!this.hasWork) this.draft = unnamed.draft;
    this.comments = [...this.comments, ...unnamed.comments];
    this.watched = this.watched.map((flag, sample) => flag | unnamed.watched[sample]);
    this.edits.splice(this.done, Infinity, ...unnamed.edits);
    this.goTo(this.done + unnamed.done);
    if (!this.cannotStore) localStorage.removeItem(unnamed.storageKey);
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

  /** Confirm every lane in these runs of samples, as one edit. */
  confirm(runs) {
    // With no lane at all, one has to say that nothing was there.
    if (!this.lanes.size) this.lane(0);
    this.apply([...this.lanes].flatMap(([key, lane]) => runs.flatMap((run) => paintsOf(key, lane.ids, run))));
  }

  /** Whether tools or events are being labelled from nothing. Whoever plays such a video looks for them. */
  get isSpotting() {
    return this.kind === "label" && !this.review.exclusive;
  }

  /** Return how many samples the rater has got through. A tool that was left on says nothing of the rest. */
  get reached() {
    if (!this.isSpotting) return this.video.samples;
    const reach = ([, start, end, id, mark]) => (id === UNCHECKED ? start : mark === OPEN ? start + 1 : end);
    const paints = this.edits.slice(0, this.done).flat();
    return paints.reduce((most, paint) => Math.max(most, reach(paint)), this.watched.lastIndexOf(1) + 1);
  }

  /** Return the share of the video for which the saved file says what it shows. */
  get shareLookedAt() {
    const lanes = [...this.lanes.values()];
    const count = this.watched.subarray(0, this.reached).reduce((sum, flag, sample) => sum + (flag || lanes.some((lane) => lane.checked[sample])), 0);
    return count / this.video.samples;
  }
}

/** Return the paints that give the lane `key` these ids, from `start` to `end`. */
function paintsOf(key, ids, { start, end }) {
  return runsOf(end - start, (k) => ids[start + k]).map((run) => [key, start + run.start, start + run.end, run.value]);
}
