// The rows under the picture. They are canvases, drawn only for the time in view.

const TICK_SECONDS = [1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600, 7200, 36000];
const GRIP_PIXELS = 6;
const SHORTEST_VIEW = 10;
const ALWAYS_SHOWN_ROWS = 5;
const DISPUTE_COLOUR = "#ff5a52";

function clockText(sample, fps, isExact = fps > 1) {
  const seconds = Math.floor(sample / fps);
  const two = (number) => String(Math.floor(number)).padStart(2, "0");
  const whole = `${Math.floor(seconds / 3600)}:${two((seconds / 60) % 60)}:${two(seconds % 60)}`;
  return isExact ? `${whole}.${two((100 * (sample % fps)) / fps)}` : whole;
}

function element(tag, className, text) {
  const made = document.createElement(tag);
  made.className = className;
  if (text !== undefined) made.textContent = text;
  return made;
}

/** `page` has the corrections, the selection and the time, and is told what the pointer does. */
class Timeline {
  constructor(page, root) {
    this.page = page;
    this.root = root;
    this.rows = [];
    // The paint that the boundary in the user's hand would make.
    this.dragged = null;
    new ResizeObserver(() => this.draw()).observe(root);
  }

  /** Make the rows anew, for another video or a new lane. */
  build() {
    const { review, corrections } = this.page;
    const [rulers, rows] = this.root.children;
    this.isPressed = false;
    rulers.replaceChildren();
    rows.replaceChildren();
    this.rows = [];
    this.laneCount = corrections.lanes.size;
    this.overview = this.addRow(rulers, "overview", "Whole video", 12, (pen) => this.drawOverview(pen));
    this.addRow(rulers, "ruler", "", 20, (pen) => this.drawRuler(pen));
    const certainty = this.certainty();
    const addFixed = (kind, name, ids, height = 22) => {
      const stretches = runsOf(ids.length, (sample) => ids[sample]);
      return this.addRow(rows, kind, name, height, (pen) => this.drawStretches(pen, stretches, 0, height));
    };
    if (review.settles) this.addRow(rulers, "disputes", "To settle", 10, (pen) => this.drawDisputes(pen));
    const addCertainty = (parent) =>
      this.addRow(parent, "confidence", "Confidence", 28, (pen) => this.drawCertainty(pen, certainty));
    if (review.exclusive) {
      const lane = corrections.lane(0);
      this.addRow(rows, "editable", "Your version", 44, (pen) => this.drawLane(pen, 0), 0);
      if (lane.labels && !review.settles) addFixed("labels", "Labels", lane.labels);
      for (const [name, ids] of lane.raters) addFixed("rater", name, ids);
      if (corrections.hasModel) {
        addFixed("model", "Model", lane.predicted);
        addCertainty(rows);
      }
    } else {
      if (corrections.hasModel) addCertainty(rulers);
      rows.style.height = `${(39 + 17 * corrections.raters.length) * this.laneCount}px`;
      for (const key of [...corrections.lanes.keys()].sort((a, b) => a - b)) {
        this.addRow(rows, "editable", review.names[key], 36, (pen) => this.drawClass(pen, key), key);
        for (const [name, ids] of corrections.lane(key).raters) addFixed("rater", name, ids, 14);
      }
    }
  }

  addRow(parent, kind, name, height, draw, key = null) {
    const row = element("div", `row ${kind}`);
    const title = element("div", "name", name);
    const track = element("div", "track");
    const canvas = element("canvas", "");
    title.title = name;
    canvas.style.height = `${height}px`;
    if (key !== null) row.dataset.lane = key;
    track.append(canvas, element("div", "playhead"));
    row.append(title, track);
    parent.append(row);
    this.rows.push({ row, canvas, height, draw, key });
    canvas.onpointerdown = (event) => {
      if (event.button !== 0) return;
      if (kind === "overview") this.pressOverview(event);
      else this.press(event, key);
    };
    canvas.onpointermove = (event) => {
      const isGrip = key !== null && this.boundaryNear(key, event) !== null;
      canvas.style.cursor = isGrip || this.dragged ? "ew-resize" : "";
    };
    canvas.onwheel = (event) => this.wheel(event);
    return row;
  }

  /** Return each sample's certainty from 0 to 1: that of its least certain class. */
  certainty() {
    const { review, corrections } = this.page;
    const { threshold } = corrections.video;
    const certainty = new Float32Array(corrections.video.samples).fill(review.exclusive ? 0 : 1);
    for (const percent of corrections.scores.values()) {
      for (let sample = 0; sample < percent.length; sample++) {
        const score = percent[sample] / 100;
        if (percent[sample] === NO_PREDICTION) {
          certainty[sample] = NaN;
        } else if (review.exclusive) {
          certainty[sample] = Math.max(certainty[sample], score);
        } else {
          const room = Math.max(score >= threshold ? 1 - threshold : threshold, 1e-9);
          const distance = Math.abs(score - threshold) / room;
          certainty[sample] = Math.min(certainty[sample], 0.5 + distance / 2);
        }
      }
    }
    return certainty;
  }

  // The time in view.

  get samples() {
    return this.page.corrections.video.samples;
  }

  show(start, length) {
    this.length = Math.min(Math.max(length, SHORTEST_VIEW), this.samples);
    this.start = Math.max(0, Math.min(start, this.samples - this.length));
    this.draw();
    this.page.showSample();
  }

  zoom(factor, about) {
    const length = Math.min(Math.max(this.length * factor, SHORTEST_VIEW), this.samples);
    this.show(about - ((about - this.start) * length) / this.length, length);
  }

  follow(time) {
    const isOutside = time < this.start || time > this.start + this.length;
    if (isOutside) this.show(time - this.length / 5, this.length);
    this.placePlayhead();
  }

  reveal(key) {
    this.rows.find((row) => row.key === key)?.row.scrollIntoView({ block: "nearest" });
  }

  x(time) {
    return ((time - this.start) / this.length) * this.width;
  }

  timeAt(event) {
    const box = event.target.getBoundingClientRect();
    const time = this.start + ((event.clientX - box.left) / box.width) * this.length;
    return Math.max(0, Math.min(time, this.samples));
  }

  // The pointer.

  boundaryNear(key, event) {
    const time = this.timeAt(event);
    const { start, end, value } = this.page.corrections.lane(key).stretchAt(Math.min(time, this.samples - 1));
    const nearest = time - start < end - time ? start : end;
    const isVideosEdge = nearest === 0 || nearest === this.samples;
    if (isVideosEdge && (this.page.review.exclusive || value === NONE)) return null;
    return Math.abs(this.x(nearest) - this.x(time)) <= GRIP_PIXELS ? nearest : null;
  }

  /** Call `move` while the pointer is held, once it has left its place, and `drop` at the end. */
  track(pressed, move, drop = () => {}) {
    const canvas = pressed.target;
    const listening = new AbortController();
    const listen = (type, listener) => canvas.addEventListener(type, listener, { signal: listening.signal });
    let hasMoved = false;
    canvas.setPointerCapture(pressed.pointerId);
    listen("pointermove", (event) => {
      hasMoved ||= Math.abs(event.clientX - pressed.clientX) > 2;
      if (hasMoved) move(event);
    });
    listen("pointerup", drop);
    listen("lostpointercapture", () => {
      listening.abort();
      this.isPressed = false;
      this.dragged = null;
      this.draw();
    });
  }

  press(event, key) {
    const { page } = this;
    const pressedAt = this.timeAt(event);
    const boundary = key === null ? null : this.boundaryNear(key, event);
    // Rows must not come or go under the pointer.
    this.isPressed = true;
    page.pick(key, pressedAt);
    if (key === null) {
      this.track(event, (moved) => page.pick(null, this.timeAt(moved)));
    } else if (boundary === null) {
      this.track(event, (moved) => {
        const time = this.timeAt(moved);
        page.seek(time);
        page.select(key, Math.floor(Math.min(pressedAt, time)), Math.ceil(Math.max(pressedAt, time)), true);
      });
    } else {
      const lane = page.corrections.lane(key);
      const move = (moved) => {
        const paint = lane.moveBoundary(boundary, Math.round(this.timeAt(moved)));
        this.dragged = [key, ...paint];
        page.seek(paint[0] < boundary ? paint[0] : paint[1]);
        this.draw();
      };
      this.track(event, move, () => this.dragged && page.moveBoundary(this.dragged));
    }
  }

  pressOverview(pressed) {
    const go = (event) => {
      const box = event.target.getBoundingClientRect();
      const time = ((event.clientX - box.left) / box.width) * this.samples;
      this.show(time - this.length / 2, this.length);
      this.page.pick(null, time);
    };
    go(pressed);
    this.track(pressed, go);
  }

  wheel(event) {
    const sideways = event.shiftKey ? event.deltaX || event.deltaY : event.deltaX;
    if (event.shiftKey || Math.abs(event.deltaX) > Math.abs(event.deltaY)) {
      this.show(this.start + (sideways / this.width) * this.length, this.length);
    } else if (event.ctrlKey || event.metaKey || this.page.review.exclusive) {
      this.zoom(Math.exp(Math.max(-1, Math.min(event.deltaY / 300, 1))), this.timeAt(event));
    } else {
      return;
    }
    event.preventDefault();
  }

  // Drawing.

  draw() {
    if (!this.rows.length) return;
    if (this.laneCount !== this.page.corrections.lanes.size) this.build();
    const mayHideRows = !this.page.review.exclusive && this.page.corrections.kind === "review";
    if (mayHideRows && !this.isPressed) this.hideEmptyRows();
    this.placePlayhead();
    this.pendingFrame ||= requestAnimationFrame(() => {
      this.pendingFrame = null;
      this.width = this.rows[0].canvas.clientWidth;
      for (const { row, canvas, height, draw } of this.rows) {
        if (row.hidden) continue;
        canvas.width = this.width * devicePixelRatio;
        canvas.height = height * devicePixelRatio;
        const pen = canvas.getContext("2d");
        pen.scale(devicePixelRatio, devicePixelRatio);
        pen.font = "12px system-ui, sans-serif";
        pen.textBaseline = "middle";
        draw(pen);
      }
    });
  }

  /** Of many overlapping classes, show only those that occur, or nearly do, in the time in view. */
  hideEmptyRows() {
    const { corrections, selection } = this.page;
    const [first, stop] = [Math.floor(this.start), Math.ceil(this.start + this.length)];
    const occurs = (values, isPresent) => Boolean(values?.subarray(first, stop).some(isPresent));
    for (const { row, key } of this.rows.filter((row) => row.key !== null)) {
      const { ids, initial } = corrections.lane(key);
      const isNear = (score) => score !== NO_PREDICTION && score >= 40 * corrections.video.threshold;
      const isKept = this.laneCount <= ALWAYS_SHOWN_ROWS || key === selection?.key;
      const isLabelled = [ids, initial].some((values) => occurs(values, (id) => id !== NONE));
      row.hidden = !(isKept || isLabelled || occurs(corrections.scores.get(key), isNear));
    }
  }

  placePlayhead() {
    const { time } = this.page;
    this.root.style.setProperty("--playhead", `${(100 * (time - this.start)) / this.length}%`);
    this.overview.style.setProperty("--playhead", `${(100 * time) / this.samples}%`);
  }

  /** Fill a stretch of time, at least one pixel wide. Return its left edge and width in view. */
  block(pen, start, end, top, height) {
    const left = Math.max(this.x(start), -2);
    const width = Math.max(Math.min(this.x(end), this.width + 2) - left, 1);
    pen.fillRect(left, top, width, height);
    return [left, width];
  }

  inView(stretches) {
    return stretches.filter((s) => s.value !== NONE && s.end > this.start && s.start < this.start + this.length);
  }

  /** Call `draw(left, width, first, stop)` for each pixel's samples, or each sample's pixels. */
  eachColumn(draw) {
    const step = Math.max(1, Math.floor(this.length / this.width));
    const last = Math.min(this.start + this.length, this.samples);
    for (let first = Math.floor(this.start / step) * step; first < last; first += step) {
      const stop = Math.min(first + step, this.samples);
      const left = Math.round(this.x(first));
      draw(left, Math.max(Math.round(this.x(stop)) - left, 1), first, stop);
    }
  }

  drawOverview(pen) {
    const scale = this.width / this.samples;
    if (this.page.review.exclusive) {
      pen.globalAlpha = 0.55;
      for (const { start, end, value } of this.page.corrections.lane(0).stretches) {
        pen.fillStyle = value === NONE ? "transparent" : this.page.colourOf(value);
        pen.fillRect(start * scale, 0, (end - start) * scale, 12);
      }
      pen.globalAlpha = 1;
    }
    pen.strokeStyle = "white";
    pen.strokeRect(this.start * scale + 0.5, 0.5, Math.max(this.length * scale - 1, 3), 11);
  }

  drawRuler(pen) {
    const { fps } = this.page.review;
    const step = fps * (TICK_SECONDS.find((seconds) => ((seconds * fps) / this.length) * this.width >= 70) || 36000);
    pen.fillStyle = "#9aa5b3";
    for (let time = Math.ceil(this.start / step) * step; time < this.start + this.length; time += step) {
      pen.fillRect(this.x(time), 4, 1, 16);
      pen.fillText(clockText(time, fps, false), this.x(time) + 4, 11);
    }
  }

  drawDisputes(pen) {
    pen.fillStyle = DISPUTE_COLOUR;
    for (const lane of this.page.corrections.lanes.values()) {
      const open = runsOf(lane.samples, (sample) => lane.sourceAt(sample) === "disputed").filter((run) => run.value);
      for (const { start, end } of this.inView(open)) this.block(pen, start, end, 0, 10);
    }
  }

  drawCertainty(pen, certainty) {
    this.eachColumn((left, width, first, stop) => {
      const least = Math.min(...certainty.subarray(first, stop));
      pen.fillStyle = least < 0.6 ? "#f0883e" : least < 0.8 ? "#b8964a" : "#4b5d72";
      pen.fillRect(left, 28 * (1 - least), width, 28 * least);
    });
  }

  drawStretches(pen, stretches, top, height, hasGrips = false) {
    const { names, exclusive } = this.page.review;
    for (const { start, end, value } of this.inView(stretches)) {
      pen.fillStyle = this.page.colourOf(value);
      const [left, width] = this.block(pen, start, end, top, height);
      pen.fillStyle = "#10141a";
      if (hasGrips && width > 12) {
        for (const x of [left + 2, left + width - 4]) pen.fillRect(x, top + height * 0.3, 2, height * 0.4);
      }
      if (exclusive && width > 44) {
        pen.save();
        pen.beginPath();
        pen.rect(left, top, width - 7, height);
        pen.clip();
        pen.fillText(names[value], left + 8, top + height / 2);
        pen.restore();
      }
    }
  }

  /** Draw the user's version of a lane, what they checked in it, and their selection. */
  drawLane(pen, key, height = 44) {
    const lane = this.page.corrections.lane(key);
    let { stretches } = lane;
    if (this.dragged?.[0] === key) {
      const [, start, end, id] = this.dragged;
      stretches = runsOf(lane.samples, (sample) => (start <= sample && sample < end ? id : lane.ids[sample]));
    }
    this.drawStretches(pen, stretches, 5, height - 5, true);
    pen.fillStyle = "white";
    if (lane.checked.includes(1)) {
      for (const { start, end, value } of this.inView(runsOf(lane.samples, (sample) => lane.sourceAt(sample)))) {
        if (value === "corrected") this.block(pen, start, end, 0, 3);
        if (value !== "confirmed") continue;
        const right = Math.min(this.x(end), this.width);
        for (let x = Math.max(this.x(start), 0); x < right; x += 6) pen.fillRect(x, 0, 2, 3);
      }
    }
    const { selection } = this.page;
    if (selection?.key === key && !this.dragged) {
      pen.fillStyle = "#ffffff30";
      const [left, width] = this.block(pen, selection.start, selection.end, 5, height - 5);
      pen.strokeStyle = "white";
      pen.lineWidth = 2;
      pen.strokeRect(left, 6, width, height - 7);
    }
  }

  /** Draw an overlapping class: the user's version, then any labels, then the model's score. */
  drawClass(pen, id) {
    const { corrections } = this.page;
    const { labels, samples } = corrections.lane(id);
    const percent = corrections.scores.get(id);
    this.drawLane(pen, id, 21);
    if (labels && !this.page.review.settles) {
      pen.fillStyle = "#c2c9d4";
      for (const { start, end } of this.inView(runsOf(samples, (sample) => labels[sample]))) {
        this.block(pen, start, end, 22, 2);
      }
    }
    if (!percent) return;
    this.eachColumn((left, width, first, stop) => {
      let score = 0;
      for (let sample = first; sample < stop; sample++) {
        if (percent[sample] !== NO_PREDICTION) score = Math.max(score, percent[sample] / 100);
      }
      if (score < 0.05) return;
      pen.fillStyle = score >= corrections.video.threshold ? "#58a6ff" : "#4b5d72";
      pen.fillRect(left, 36 - 11 * score, width, 11 * score);
    });
  }
}
