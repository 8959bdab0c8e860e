// Who is at the page. The browser keeps each name's work apart, and shows nobody else's.

const NAMES_KEY = "spirit-review-raters";
// A visit is kept in the tab's storage, because Chromium sometimes loses `history.state` in a reload.
const VISIT_KEY = `spirit-review-visit:${location.pathname}`;

/** Return who was at the page before a reload. Whoever opens the page anew starts without a name. */
function continuedVisit() {
  const [navigation] = performance.getEntriesByType("navigation");
  try {
    if (navigation?.type === "navigate") sessionStorage.removeItem(VISIT_KEY);
    return JSON.parse(sessionStorage.getItem(VISIT_KEY)) || {};
  } catch {
    return {};
  }
}

class Raters {
  constructor(page) {
    this.page = page;
    const visit = continuedVisit();
    this.name = visit.rater || "";
    // The videos that have been edited in this visit without a name, and not yet saved.
    this.ownUnnamed = new Set(visit.ownUnnamed);
    this.known = [];
    try {
      this.known = JSON.parse(localStorage.getItem(NAMES_KEY)) || [];
      this.migrate();
    } catch {
      // The page warns that nothing can be kept.
    }
    byId("reviewer").value = this.name;
    this.storeVisit();
  }

  /** Version 2 kept one piece of work for each video, with the names of those who did it. */
  migrate() {
    for (const video of this.page.review.videos) {
      const stored = JSON.parse(localStorage.getItem(workKey(video, "")));
      const name = stored?.reviewers?.join("; ");
      if (!name || localStorage.getItem(workKey(video, name))) continue;
      localStorage.setItem(workKey(video, name), JSON.stringify(stored));
      localStorage.removeItem(workKey(video, ""));
      this.remember(name);
      this.name ||= name;
    }
  }

  remember(name) {
    if (!this.known.some((other) => nameKey(other) === nameKey(name))) this.known.push(name);
    try {
      localStorage.setItem(NAMES_KEY, JSON.stringify(this.known));
    } catch {
      // As above.
    }
  }

  storeVisit() {
    try {
      sessionStorage.setItem(VISIT_KEY, JSON.stringify({ rater: this.name, ownUnnamed: [...this.ownUnnamed] }));
    } catch {
      // As above.
    }
  }

  noteEdit(place) {
    if (this.name || this.ownUnnamed.has(place)) return;
    this.ownUnnamed.add(place);
    this.storeVisit();
  }

  noteSaved(place) {
    this.ownUnnamed.delete(place);
    this.storeVisit();
  }

  /** Show this person's work. What they did in this visit before they gave a name becomes theirs. */
  switchTo(typed, takenOver = this.ownUnnamed) {
    const { page } = this;
    const name = typed.trim().replace(/\s+/g, " ");
    page.keepWatched();
    const places = name && !this.name ? [...takenOver] : [];
    const unnamed = places.map((place) => [place, page.correctionsOf(place)]);
    if (this.name && nameKey(name) !== nameKey(this.name)) this.previous = this.name;
    byId("reviewer").value = this.name = name;
    this.ownUnnamed = new Set();
    this.storeVisit();
    if (name) this.remember(name);
    page.changeRater(unnamed);
  }

  /** Ask for a name before saving. Without one, the work is still saved. */
  askName(places) {
    if (this.name) return;
    const typed = prompt("Your name, which is saved with your labels:");
    if (typed?.trim()) this.switchTo(typed, new Set([...this.ownUnnamed, ...places.filter((place) => this.page.correctionsOf(place).hasWork)]));
  }

  placesWithWork(name) {
    const { review } = this.page;
    const hasWork = (place) => {
      const stored = JSON.parse(localStorage.getItem(workKey(review.videos[place], name)));
      return stored?.edits.length || stored?.comments?.length;
    };
    try {
      return [...review.videos.keys()].filter(hasWork);
    } catch {
      return [];
    }
  }

  listen() {
    byId("reviewer").onchange = ({ target }) => {
      target.blur();
      if (target.value.trim() !== this.name) this.switchTo(target.value);
    };
  }

  /** Offer the work that this browser holds: by name, or without one. */
  show() {
    const button = (text, action) => Object.assign(element("button", "", text), { onclick: action });
    const offers = [];
    if (!this.name) {
      const names = this.known.filter((name) => this.placesWithWork(name).length);
      offers.push("Type your name above before you start.", ...names.map((name) => button(`Continue as ${name}`, () => this.switchTo(name))));
    } else if (this.previous && this.placesWithWork(this.previous).length && !this.placesWithWork(this.name).length) {
      const { previous } = this;
      offers.push(`${this.name} starts afresh. The work so far is kept under the name ${previous}.`, button(`Continue as ${previous}`, () => this.switchTo(previous)));
    } else if (this.placesWithWork("").length) {
      const takeOver = () => {
        const { name } = this;
        this.switchTo("");
        this.switchTo(name, this.placesWithWork(""));
      };
      offers.push("This browser also holds work that has no name.", button("That work is mine", takeOver));
    } else {
      // The bar keeps its height, so that nothing moves under the pointer when a name is typed.
      offers.push(`You are working as ${this.name}. Another rater types their own name, and does not see your work.`);
    }
    byId("who").replaceChildren(...offers);
  }
}
