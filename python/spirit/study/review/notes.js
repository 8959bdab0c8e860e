// What a reviewer types, beside the labels: classes of their own, and comments.

/** Quote text for a CSV, so that a spreadsheet takes none of it for a formula. */
function csvCell(text) {
  const safe = /^['\s]*[=+@-]/.test(text) ? `'${text}` : text;
  return `"${safe.replaceAll('"', '""')}"`;
}

function nameKey(name) {
  return name.normalize("NFKD").toLowerCase().replace(/[\u0300-\u036f]|\s+(?=,)|(?<=,)\s+/g, "");
}

class Notes {
  constructor(page) {
    this.page = page;
    this.storageKey = `spirit-review-page:${page.review.key}`;
    this.givenCount = page.review.names.length;
    this.added = [];
    this.load();
  }

  /** Classes are only ever appended, so that the ids in stored edits keep their meaning. */
  load() {
    const { review } = this.page;
    try {
      const stored = JSON.parse(localStorage.getItem(this.storageKey));
      if (stored) this.added = stored.classes;
    } catch {
      // The page warns that nothing can be kept.
    }
    for (const cells of this.added.slice(review.names.length - this.givenCount)) {
      review.names.push(cells.join(", "));
      review.cells.push(cells.map(csvCell).join(","));
    }
  }

  store() {
    try {
      const stored = { version: STORED_VERSION, classes: this.added };
      localStorage.setItem(this.storageKey, JSON.stringify(stored));
    } catch {
      // As above.
    }
  }

  /** Return why a class cannot be added, or add it. */
  addClass(text) {
    const { names, columns } = this.page.review;
    const tidy = text.normalize("NFC").replace(/\s+/g, " ");
    const cells = (columns.length > 1 ? tidy.split(",") : [tidy]).map((cell) => cell.trim());
    if (cells.length !== columns.length || cells.includes("")) return `Type its ${columns.join(", ")}.`;
    if (names.some((name) => nameKey(name) === nameKey(cells.join(", ")))) return "The list has it already.";
    this.added.push(cells);
    this.store();
    this.load();
    this.page.listClasses();
    return "";
  }

  listen() {
    const { page } = this;
    const onEnter = (id, action) => {
      const input = byId(id);
      input.oninput = () => input.setCustomValidity("");
      input.onkeydown = (event) => {
        if (event.key !== "Enter" || event.isComposing || !input.value.trim()) return;
        input.setCustomValidity(action(input.value.trim()) || "");
        if (!input.reportValidity()) return;
        input.value = "";
        input.blur();
        page.refresh();
      };
    };
    onEnter("new-class", (text) => this.addClass(text));
    const addComment = (text) => page.corrections.setComments([...page.corrections.comments, [page.sample, text]]);
    onEnter("comment", addComment);
    byId("comment").onblur = ({ target }) => {
      if (target.value.trim()) addComment(target.value.trim());
      target.value = "";
      this.show();
    };
    // The comment is about the moment at which the typing began.
    byId("comment").onfocus = () => page.player.pause();
  }

  /** List why the case is doubted, and its comments. Each leads to its place. */
  show() {
    const { page } = this;
    const { corrections, review } = page;
    const link = (text, action) => Object.assign(element("button", "link", text), { onclick: action });
    const reasons = corrections.video.reasons.map(([text, start, end]) => {
      const item = element("li", "");
      item.append(start < end ? link(text, () => page.lookAt(0, start, end)) : text);
      return item;
    });
    byId("reasons").replaceChildren(...reasons);
    byId("doubt").hidden = !reasons.length;
    const comments = corrections.comments.map((comment) => {
      const item = element("li", "");
      const remove = link("×", () => {
        corrections.setComments(corrections.comments.filter((other) => other !== comment));
        page.refresh();
      });
      remove.setAttribute("aria-label", "Remove the comment");
      item.append(link(`${clockText(comment[0], review.fps)} ${comment[1]}`, () => page.pick(null, comment[0])), remove);
      return item;
    });
    byId("comments").replaceChildren(...comments);
  }
}
