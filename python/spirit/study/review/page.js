// The picture, the panel beside it, the buttons and the keys.

const byId = (id) => document.getElementById(id);
const SOURCE_TEXTS = {
  model: "The model's prediction",
  label: "From the labels",
  disputed: "The raters differ here",
  confirmed: "Confirmed by you",
  corrected: "Corrected by you",
};

function isChecked(corrections, [start, end, id]) {
  return !corrections.lane(corrections.laneOf(id)).checked.subarray(start, end).includes(0);
}

class Page {
  constructor(review) {
    this.review = review;
    this.player = byId("video");
    this.opened = new Map();
    this.openedAt = new Date().toISOString();
    this.timeline = new Timeline(this, byId("timeline"));
    document.body.classList.toggle("overlapping", !review.exclusive);
    this.notes = new Notes(this);
    this.raters = new Raters(this);
    this.buildLists();
    this.listen();
    this.raters.listen();
    this.notes.listen();
    const [place, time] = location.hash.slice(1).split("/").map(Number);
    this.open(location.hash && review.videos[place] ? place : review.opens, time || 0);
    this.raters.show();
  }

  colourOf(id) {
    return this.review.colours[id % this.review.colours.length];
  }

  correctionsOf(place) {
    const video = this.review.videos[place];
    const key = `${place}/${nameKey(this.raters.name)}`;
    if (!this.opened.has(key)) this.opened.set(key, new Corrections(this.review, video, this.raters.name));
    return this.opened.get(key);
  }

  /** Show the work of the rater who has just been named, who takes over `unnamed`: [place, corrections]. */
  changeRater(unnamed) {
    for (const [place, corrections] of unnamed) {
      this.correctionsOf(place).takeOver(corrections);
      this.opened.delete(`${place}/`);
    }
    this.corrections = this.correctionsOf(this.place);
    // The player remembers what it has played, and the next rater has not watched that.
    this.player.load();
    this.seek(this.time);
    this.raters.show();
    for (const option of byId("videos").options) option.text = this.review.videos[option.value].id;
    this.refresh();
  }

  open(place, time = 0) {
    this.keepWatched();
    this.place = place;
    this.corrections = this.correctionsOf(place);
    // The same recording may be on the page under another name too.
    if (!this.corrections.cannotStore) this.corrections.load();
    // {key, start, end}: samples of one lane. Without one, edits go to the stretch on screen.
    this.selection = null;
    this.rank = -1;
    this.time = 0;
    this.cannotPlay = false;
    this.player.src = this.corrections.video.copy;
    document.title = `${this.corrections.video.id} - Review`;
    byId("videos").value = place;
    byId("rank").textContent = "";
    const { hasModel, isSpotting, raters } = this.corrections;
    for (const id of ["take-model", "scores-title"]) byId(id).hidden = !hasModel;
    for (const id of ["next", "previous"]) byId(id).hidden = !hasModel && !this.review.settles;
    byId("confirm-all").hidden = !isSpotting;
    byId("unfinished").hidden = !this.isMarkingStarts;
    for (const id of ["confirm", "confirm-watched"]) byId(id).hidden = this.review.settles;
    const takeButton = ([name], rater) =>
      Object.assign(element("button", "", `${name} is right`), { onclick: () => this.paintFrom((lane) => lane.raters[rater][1]) });
    byId("take-rater").replaceChildren(...raters.map(takeButton));
    this.timeline.build();
    this.timeline.show(0, Infinity);
    this.seek(time);
    this.refresh();
  }

  keepWatched() {
    if (!this.corrections || !this.player.played.length) return;
    this.corrections.noteWatched(this.player.played);
    this.corrections.store();
  }

  /** Whether phases are being labelled from nothing. A label then starts at the moment on screen. */
  get isMarkingStarts() {
    return this.review.exclusive && this.corrections.kind === "label";
  }

  // Moving about.

  get sample() {
    return Math.min(Math.floor(this.time), this.corrections.video.samples - 1);
  }

  seek(time) {
    this.time = Math.max(0, Math.min(Math.floor(time), this.corrections.video.samples - 1));
    // Just after the sample, so that rounding cannot show the frame before the one that is labelled.
    this.player.currentTime = this.time / this.review.fps + 0.004;
    this.showMoment();
    clearTimeout(this.bookmarkTimer);
    this.bookmarkTimer = setTimeout(() => this.bookmark(), 200);
  }

  bookmark() {
    history.replaceState(null, "", `#${this.place}/${this.sample}`);
  }

  /** Go to a time, and select the stretch that the lane `key` has there. */
  pick(key, time) {
    this.seek(time);
    if (key === null || this.isMarkingStarts) return this.deselect();
    const { start, end, value } = this.stretchAt(key);
    if (value !== NONE || this.review.exclusive) this.select(key, start, end);
    else this.deselect();
  }

  /** Return the stretch that a lane has on screen. Where raters differ, that is their difference. */
  stretchAt(key) {
    const { corrections, sample } = this;
    const isHere = ([start, end, id]) => corrections.laneOf(id) === key && start <= sample && sample < end;
    const dispute = this.review.settles && corrections.video.doubts.find(isHere);
    return dispute ? { start: dispute[0], end: dispute[1], value: dispute[2] } : corrections.lane(key).stretchAt(sample);
  }

  select(key, start, end, isDragged = false) {
    this.selection = start < end ? { key, start, end, isDragged } : null;
    this.refresh();
  }

  deselect() {
    this.selection = null;
    this.refresh();
  }

  /** What an edit applies to, if anything. Nobody vouches for time that is out of view. */
  get target() {
    const { selection, review, timeline } = this;
    const stretch = selection || (review.exclusive && { key: 0, ...this.stretchAt(0) });
    if (!stretch) return null;
    if (!selection && this.isMarkingStarts) stretch.start = this.sample;
    const start = Math.max(stretch.start, Math.round(timeline.start));
    const end = Math.min(stretch.end, Math.round(timeline.start + timeline.length));
    const isCut = end - start < stretch.end - stretch.start;
    return start < end ? { key: stretch.key, start, end, isCut } : null;
  }

  step(samples) {
    this.seek(this.sample + samples);
    const { selection } = this;
    const hasLeft = selection && (this.sample < selection.start || this.sample >= selection.end);
    // An overlapping class stays selected, so that its boundary can be moved to here.
    if (hasLeft && this.review.exclusive) this.deselect();
  }

  goToBoundary(direction) {
    const { corrections, selection, sample } = this;
    const lanes = selection ? [corrections.lane(selection.key)] : [...corrections.lanes.values()];
    const starts = lanes.flatMap((lane) => lane.stretches.map((stretch) => stretch.start));
    const ahead = starts.filter((start) => (start - sample) * direction > 0);
    if (!ahead.length) return;
    this.pick(selection ? selection.key : null, ahead.reduce((a, b) => ((a - b) * direction < 0 ? a : b)));
  }

  goToDoubt(direction) {
    const { corrections } = this;
    const { doubts } = corrections.video;
    let rank = this.rank + direction;
    while (direction > 0 && rank < doubts.length && isChecked(corrections, doubts[rank])) rank++;
    if (!doubts[rank]) {
      if (direction > 0) this.sayWhatIsLeft();
      return;
    }
    const [start, end, id] = doubts[(this.rank = rank)];
    this.lookAt(corrections.laneOf(id), start, end);
    byId("rank").textContent = `${rank + 1} of ${doubts.length}`;
  }

  sayWhatIsLeft() {
    let text = "That was the last in this video.";
    if (this.review.settles) {
      const isOpen = (video, place) => !video.doubts.every((doubt) => isChecked(this.correctionsOf(place), doubt));
      const left = this.review.videos.filter(isOpen).map((video) => video.id);
      text = left.length ? `${text} Still to settle: ${left.join(", ")}.` : "Everything is settled. Now save.";
      // The next press starts again, at the first difference that was passed over.
      if (left.includes(this.corrections.video.id)) this.rank = -1;
    }
    byId("rank").textContent = text;
  }

  lookAt(key, start, end) {
    const length = Math.max(120, 3 * (end - start));
    this.timeline.show((start + end - length) / 2, length);
    this.seek(start);
    this.select(key, start, end);
    this.timeline.reveal(key);
  }

  togglePlay() {
    // A video that cannot be played is reported by its error event.
    if (this.player.paused) this.player.play().catch(() => {});
    else this.player.pause();
  }

  // Correcting.

  edit(paints) {
    this.corrections.apply(paints);
    this.refresh();
  }

  /** Paint the target with what `idsOf(lane)` has for each of its samples. */
  paintFrom(idsOf) {
    if (!this.target) return;
    const { key } = this.target;
    this.edit(paintsOf(key, idsOf(this.corrections.lane(key)), this.target));
  }

  confirm() {
    // A disputed stretch is shown empty, so confirming it would discard every rater's label.
    if (this.review.settles) byId("rank").textContent = "To settle this, press the button of the rater who is right, or a label's number.";
    else if (!this.cannotPlay) this.paintFrom((lane) => lane.ids);
  }

  /** End the phase here, and say nothing of the time after it. */
  leaveUnfinished() {
    if (!this.isMarkingStarts) return;
    const { end } = this.corrections.lane(0).stretchAt(this.sample);
    this.edit([[0, this.sample, end, UNCHECKED]]);
  }

  clear() {
    const { target } = this;
    if (target) this.edit([[target.key, target.start, target.end, NONE]]);
  }

  /** Give the target a class. One that may overlap is switched on or off. */
  choose(id) {
    if (id >= this.review.names.length) return;
    const key = this.corrections.laneOf(id);
    // Without a model, a click on a row is only a way to get to a moment.
    const hasSelection = this.corrections.isSpotting ? this.selection?.isDragged : this.selection;
    if (!this.review.exclusive && !hasSelection) return this.toggle(id);
    if (!this.target) this.pick(key, this.time);
    if (!this.target) return;
    const { start, end } = this.target;
    const isOff = !this.review.exclusive && this.covers(id, this.target);
    this.selection &&= this.isMarkingStarts || this.corrections.isSpotting ? null : { key, start, end };
    this.edit([[key, start, end, isOff ? NONE : id]]);
    this.timeline.reveal(key);
  }

  /** Start an overlapping class at the moment on screen, or end it there. */
  toggle(id) {
    const { corrections, sample } = this;
    const { start, end, value } = corrections.lane(id).stretchAt(sample);
    this.selection = null;
    if (value === NONE) {
      this.edit([[id, sample, end, id, OPEN]]);
    } else {
      // What came and went within one sample keeps that sample.
      const first = sample === start && !this.player.paused ? sample + 1 : sample;
      if (first < end) this.edit(corrections.paintsToEnd(id, first));
    }
    this.timeline.reveal(id);
  }

  covers(id, { start, end }) {
    const lane = this.corrections.lanes.get(this.corrections.laneOf(id));
    return Boolean(lane) && lane.ids.subarray(start, end).every((other) => other === id);
  }

  /** Put an overlapping class in the selected one's place. */
  relabel(id) {
    if (!this.target) return;
    const { key, start, end } = this.target;
    this.selection = { key: id, start, end };
    this.edit([[key, start, end, NONE], [id, start, end, id]]);
    this.timeline.reveal(id);
  }

  moveBoundary(paint) {
    const [key, start, end, id] = paint;
    const lane = this.corrections.lane(key);
    this.corrections.apply([paint]);
    const beside = [start, start - 1, end].find((sample) => lane.ids[sample] >= 0);
    const stretch = lane.stretchAt(id === NONE ? (beside ?? start) : start) || lane.stretches.at(-1);
    this.select(key, stretch.start, stretch.end);
  }

  moveBoundaryHere() {
    if (!this.target) return;
    const { key } = this.target;
    const lane = this.corrections.lane(key);
    const { start, end } = lane.stretchAt(this.sample);
    const inner = [start, end].filter((boundary) => boundary > 0 && boundary < lane.samples);
    const [nearest] = inner.sort((a, b) => Math.abs(a - this.sample) - Math.abs(b - this.sample));
    if (nearest) this.moveBoundary([key, ...lane.moveBoundary(nearest, this.sample)]);
  }

  split() {
    if (!this.target) return;
    const { key } = this.target;
    this.select(key, this.sample, this.corrections.lane(key).stretchAt(this.sample).end);
  }

  /** Undo (-1) or redo (1), and show where. */
  retrace(direction) {
    const { corrections } = this;
    const edit = corrections.edits[direction < 0 ? corrections.done - 1 : corrections.done];
    if (!edit) return;
    corrections.goTo(corrections.done + direction);
    const [key, start] = edit[0];
    this.seek(start);
    if (corrections.isSpotting) this.deselect();
    else this.select(key, start, edit.at(-1)[2]);
    this.timeline.reveal(key);
  }

  save(places) {
    this.keepWatched();
    this.raters.askName(places);
    const all = places.map((place) => this.correctionsOf(place));
    const saved = all.filter((corrections) => corrections.hasModel || corrections.hasWork);
    saveFile(this.review, saved.length ? saved : [this.corrections], this.raters.name);
    for (const corrections of saved) {
      corrections.isSaved = true;
      corrections.store();
    }
    // What was saved without a name is not given to whoever types one next.
    for (const place of places) this.raters.noteSaved(place);
    this.refresh();
  }

  // What is shown.

  buildLists() {
    const { videos, exclusive, settles } = this.review;
    byId("videos").append(...videos.map((video, place) => new Option(video.id, place)));
    byId("save-all").hidden = videos.length < 2;
    byId("classes-title").textContent = exclusive ? "Change the label to" : "Start or end a label";
    byId("relabel").hidden = exclusive;
    if (settles) byId("next").firstChild.textContent = "Next difference ";
    this.listClasses();
  }

  listClasses() {
    const { names } = this.review;
    byId("search").hidden = names.length <= SHORT_LIST;
    byId("classes").replaceChildren();
    byId("relabel").replaceChildren(new Option("Change the label to…", ""), ...names.map((name, id) => new Option(name, id)));
    this.classButtons = names.map((name, id) => {
      const button = element("button", "");
      const swatch = element("span", "swatch", id < 9 ? id + 1 : "");
      swatch.style.background = this.colourOf(id);
      button.title = name;
      button.append(swatch, element("span", "name", name), element("span", "score"));
      button.onclick = () => this.choose(id);
      byId("classes").append(button);
      return button;
    });
  }

  refresh() {
    const { corrections } = this;
    const { done, edits } = corrections;
    if (corrections.hasUnsavedEdits && corrections.edited > this.openedAt) this.raters.noteEdit(this.place);
    byId("undo").disabled = done === 0;
    byId("redo").disabled = done === edits.length;
    let start = `Starting from the predictions of ${corrections.video.model || "the model"}`;
    if (this.isMarkingStarts) start = "Play the video, and press a phase's number where it starts";
    else if (!corrections.hasModel) start = "Press a label's number when it comes into view, and again when it leaves";
    if (corrections.video.labels) start = "Starting from this video's labels";
    if (this.review.settles) start = "Press N for the next difference, and say who is right";
    const counted = (count, noun) => `${count} ${noun}${count === 1 ? "" : "s"}`;
    const { comments } = corrections;
    const count = counted(done, "edit") + (comments.length ? ` and ${counted(comments.length, "comment")}` : "");
    const place = corrections.isSaved ? "saved as CSV" : "kept in this browser, not yet saved as CSV";
    byId("state").textContent = corrections.hasWork ? `${count}, ${place}` : start;
    byId("videos").options[this.place].text = corrections.video.id + (corrections.hasUnsavedEdits ? " •" : "");
    let warning = "";
    if (this.cannotPlay) warning = "The video cannot be played. Keep index.html in its folder, beside the folder videos.";
    if (corrections.cannotStore) warning = "This browser cannot keep your work. Press Save CSV before you leave.";
    byId("warning").textContent = warning;
    byId("warning").hidden = !warning;
    this.notes.show();
    this.timeline.draw();
    this.showSample();
  }

  showMoment() {
    this.timeline.follow(this.time);
    if (this.shownSample !== this.sample) this.showSample();
  }

  showSample() {
    const { corrections, review, sample, target } = this;
    this.shownSample = sample;
    byId("clock").textContent = `${clockText(sample, review.fps)} / ${clockText(corrections.video.samples, review.fps)}`;
    const watched = corrections.watched.reduce((sum, flag) => sum + flag, 0) / corrections.video.samples;
    byId("confirm-watched").textContent = watched === 1 ? "Confirm the whole case" : `Confirm what I watched (${Math.floor(100 * watched)}%)`;
    byId("confirm-watched").disabled = !watched;
    if (corrections.isSpotting) byId("rank").textContent = `You have looked at ${Math.floor(100 * corrections.shareLookedAt)}% of this video.`;
    const present = [...corrections.lanes.values()].map((lane) => lane.ids[sample]).filter((id) => id !== NONE);
    const captions = present.slice(0, 8).map((id) => {
      const caption = element("div", "", review.names[id]);
      caption.style.borderColor = this.colourOf(id);
      return caption;
    });
    byId("caption").replaceChildren(...captions);
    const isHidden = corrections.video.hidden.some(([start, end]) => start < (sample + 1) / review.fps && sample / review.fps < end);
    byId("hiding").textContent = corrections.video.warning || (isHidden ? "Hidden: out of the body" : "");
    byId("hiding").hidden = !byId("hiding").textContent;
    this.classButtons.forEach((button, id) => {
      const score = corrections.scoreAt(id, sample);
      button.style.setProperty("--score", `${score || 0}%`);
      // A long list is in order of likelihood, with the labels on screen first.
      if (review.names.length > SHORT_LIST) button.style.order = -(score || 0) - (present.includes(id) ? 101 : 0);
      button.lastChild.textContent = score >= 5 ? `${score}%` : "";
      button.setAttribute("aria-pressed", target ? this.covers(id, target) : present.includes(id));
    });
    for (const id of ["confirm", "clear", "take-model", "boundary", "split", "relabel"]) byId(id).disabled = !target;
    const [title, about] = target ? this.describe(target) : ["Nothing selected", this.legend()];
    byId("stretch-name").textContent = byId("stretch-name").title = title;
    byId("stretch-about").textContent = about;
  }

  legend() {
    if (this.corrections.isSpotting) return "Press a label's number when it comes into view, and again when it leaves.";
    if (this.review.settles) return "Press N, or click a row where the raters differ.";
    const labels = this.corrections.video.labels ? ", the labels as a thin line" : "";
    return `Click a row to select. Each has your version on top${labels}, and the model's score below.`;
  }

  describe({ key, start, end, isCut }) {
    const { names, exclusive, fps } = this.review;
    const lane = this.corrections.lane(key);
    const ids = [...new Set(lane.ids.subarray(start, end))];
    const absent = exclusive ? "No label" : `Absent: ${names[key]}`;
    const title = ids.map((id) => (id === NONE ? absent : names[id])).join(" / ");
    const sources = new Set(runsOf(end - start, (sample) => lane.sourceAt(start + sample)).map((run) => run.value));
    const checked = ["corrected", "confirmed"].find((source) => sources.has(source));
    const [first] = sources;
    const { hasModel } = this.corrections;
    const whole = first === "model" && !hasModel ? "Not labelled yet" : SOURCE_TEXTS[first];
    const source = sources.size > 1 ? `Partly ${checked} by you` : whole;
    const id = exclusive ? ids[0] : key;
    const score = hasModel && ids.length === 1 && id !== NONE ? this.corrections.meanScore(id, start, end) : null;
    const scoreText = score === null ? "" : `; the model gives it ${Math.round(score)}%`;
    return [title, `${clockText(start, fps)} to ${clockText(end, fps)} (${Number(((end - start) / fps).toFixed(2))} s${isCut ? ", the part in view" : ""})\n${source}${scoreText}`];
  }

  // Events.

  listen() {
    const { player, timeline, review } = this;
    const actions = {
      play: () => this.togglePlay(),
      next: () => this.goToDoubt(1),
      previous: () => this.goToDoubt(-1),
      confirm: () => this.confirm(),
      "take-model": () => this.corrections.hasModel && this.paintFrom((lane) => lane.predicted),
      "confirm-watched": () => {
        this.keepWatched();
        this.corrections.confirm(this.corrections.watchedRuns);
        this.refresh();
      },
      "confirm-all": () => {
        if (!this.cannotPlay) this.corrections.confirm([{ start: 0, end: this.corrections.video.samples }]);
        this.refresh();
      },
      clear: () => this.clear(),
      unfinished: () => this.leaveUnfinished(),
      boundary: () => this.moveBoundaryHere(),
      split: () => this.split(),
      undo: () => this.retrace(-1),
      redo: () => this.retrace(1),
      save: () => this.save([this.place]),
      "save-all": () => this.save([...review.videos.keys()]),
      "zoom-in": () => timeline.zoom(0.5, this.time),
      "zoom-out": () => timeline.zoom(2, this.time),
      "zoom-all": () => timeline.show(0, Infinity),
      help: () => byId("keys").showModal(),
    };
    for (const [id, action] of Object.entries(actions)) byId(id).onclick = action;
    // A clicked button gives up the focus, or Space and Enter would press it again.
    addEventListener("click", (event) => event.detail && event.target.closest("button")?.blur());
    const onChoice = (id, action) => {
      byId(id).onchange = ({ target }) => {
        action(Number(target.value));
        target.blur();
      };
    };
    onChoice("videos", (place) => this.open(place));
    onChoice("speed", (speed) => (player.playbackRate = player.defaultPlaybackRate = speed));
    onChoice("relabel", (id) => {
      this.relabel(id);
      byId("relabel").value = "";
    });
    byId("search").oninput = ({ target }) => {
      const words = target.value.toLowerCase().split(/[\s,]+/);
      this.classButtons.forEach((button, id) => {
        button.hidden = !words.every((word) => review.names[id].toLowerCase().includes(word));
      });
    };
    addEventListener("keydown", (event) => this.pressKey(event, actions));
    this.listenToPlayer();
    // Another tab has this page open too.
    addEventListener("storage", () => {
      this.notes.load();
      this.raters.show();
      this.listClasses();
      for (const corrections of this.opened.values()) corrections.load();
      this.refresh();
    });
    addEventListener("beforeunload", (event) => {
      this.keepWatched();
      if ([...this.opened.values()].some((c) => c.cannotStore && c.hasUnsavedEdits)) event.preventDefault();
    });
  }

  listenToPlayer() {
    const { player } = this;
    const follow = () => {
      if (player.paused) return;
      this.time = player.currentTime * this.review.fps;
      this.corrections.noteWatched(player.played);
      // An edit made while watching should not go to a stretch that has long passed.
      if (this.selection && this.time >= this.selection.end + 2 * this.review.fps) this.deselect();
      this.showMoment();
      requestAnimationFrame(follow);
    };
    player.onclick = () => this.togglePlay();
    player.onplay = () => {
      byId("play").textContent = "Pause";
      if (this.corrections.kind === "label") this.deselect();
      follow();
    };
    player.onpause = player.onemptied = () => {
      byId("play").textContent = "Play";
      this.bookmark();
      this.keepWatched();
      this.showSample();
    };
    player.onerror = () => {
      this.cannotPlay = true;
      this.refresh();
    };
  }

  pressKey(event, actions) {
    const key = event.key.toLowerCase();
    const pressesButton = event.target.matches("button") && [" ", "enter"].includes(key);
    if (event.target.matches("input, select") || pressesButton || byId("keys").open || event.altKey) return;
    const samples = event.shiftKey ? 10 : 1;
    const withControl = { z: event.shiftKey ? actions.redo : actions.undo, y: actions.redo, s: actions.save };
    const plain = {
      " ": actions.play,
      n: actions.next,
      p: actions.previous,
      enter: actions.confirm,
      m: actions["take-model"],
      delete: actions.clear,
      backspace: actions.clear,
      u: actions.unfinished,
      b: actions.boundary,
      s: actions.split,
      "+": actions["zoom-in"],
      "=": actions["zoom-in"],
      "-": actions["zoom-out"],
      0: actions["zoom-all"],
      "?": actions.help,
      escape: () => this.deselect(),
      arrowleft: () => this.step(-samples),
      arrowright: () => this.step(samples),
      ",": () => this.goToBoundary(-1),
      ".": () => this.goToBoundary(1),
    };
    for (let id = 0; id < 9; id++) plain[id + 1] = () => event.repeat || this.choose(id);
    const action = (event.ctrlKey || event.metaKey ? withControl : plain)[key];
    if (!action) return;
    event.preventDefault();
    action();
  }
}

new Page(JSON.parse(byId("data").textContent));
