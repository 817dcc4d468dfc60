// The timeline's widget, which follows lifeline.js and timeline_painter.js in one module. The kernel sends one frame at
// a time, and the last one is stretched until the next arrives, so that zooming answers even while the kernel is busy.
// Names are users' text: they go only through textContent.

const WHEEL_LINE_PIXELS = 30;
const MOST_WHEEL_PIXELS = 200;
const ZOOM_PIXELS = 300; // Scrolling this far zooms by a factor of e.
const SHORTEST_NS = 20;
// The kernel counts as busy when it has not answered for this long, and the user as resting after this long.
const BUSY_MS = 1000;
const REST_MS = 500;

// Create an element, and add it to the end of its parent.
function element(tag, className, text, parent) {
  const child = Object.assign(document.createElement(tag), { className, textContent: text });
  parent.append(child);
  return child;
}

// Return words with these values in their places.
function filled(words, values) {
  return words.replace(/\{(\w+)\}/g, (_, name) => values[name]);
}

// Return a frame with the base64 of each strip and track decoded to one byte for each pixel.
function unpacked(frame) {
  const bytes = (text) => text && Uint8Array.from(atob(text), (letter) => letter.charCodeAt(0));
  const strips = frame.strips.map((strip) => ({ ...strip, shares: bytes(strip.shares), matched: bytes(strip.matched) }));
  const tracks = frame.path?.tracks?.map((track) => ({ ...track, shares: bytes(track.shares) }));
  return { ...frame, strips, tracks };
}

// Return by how much a turn of the wheel stretches the view. Some browsers count the turn in lines, not pixels.
function zoomFactor({ deltaY, deltaMode }) {
  const pixelsPerUnit = deltaMode ? WHEEL_LINE_PIXELS : 1;
  const pixels = Math.min(Math.abs(deltaY) * pixelsPerUnit, MOST_WHEEL_PIXELS);
  return Math.exp((Math.sign(deltaY) * pixels) / ZOOM_PIXELS);
}

// Turns the user's gestures into views, and asks the kernel for their frames.
class Timeline {
  constructor(model, root) {
    const scene = model.get("scene");
    Object.assign(this, { model, root, scene, words: scene.words, id: Math.random(), unanswered: 0 });
    scene.caveats.forEach((text) => element("div", "caveat", text, root));
    if (hasLostItsStill(model)) element("div", "caveat", model.get("warning"), root);
    this.toolbar(element("div", "bar", "", root));
    this.state = Object.assign(element("div", "caveat state", "", root), { role: "status", hidden: true });
    this.pathText = element("div", "path", "", root);
    this.canvas = Object.assign(element("canvas", "", "", root), { tabIndex: 0, ariaLabel: this.words.timeline });
    this.painter = new Painter(this.canvas, scene);
    this.tip = Object.assign(element("div", "tip", "", root), { hidden: true });
    this.details = element("div", "details", "", root);
    this.restore();
    this.listen();
  }

  // Take the view that the kernel keeps: the first one, the one that the user left, or a place to go to.
  restore() {
    const { frame, chosen, marked } = this.model.get("shown");
    Object.assign(this, { frame: unpacked(frame), chosen, marked, showsPath: Boolean(frame.path), selected: false });
    this.view = { start: frame.start, end: frame.end };
    this.search.value = frame.query;
    this.describe();
  }

  loseKernel() {
    this.isGone = true;
    this.showState();
  }

  spanInWords(start, end) {
    return filled(this.words.span, { length: inWords(end - start), start: inWords(start) });
  }

  toolbar(bar) {
    const middle = () => (this.view.start + this.view.end) / 2;
    const { words, scene } = this;
    const button = (text, onclick, more) => Object.assign(element("button", "", text, bar), { onclick }, more);
    button(words.zoomIn, () => this.zoom(0.5, middle()));
    button(words.zoomOut, () => this.zoom(2, middle()));
    button(words.all, () => this.show(0, scene.length));
    this.pathButton = button(words.path, () => this.togglePath(), { hidden: !scene.hasPath });
    button(words.select, () => this.select(this.view.start, this.view.end), { hidden: !scene.selects });
    this.search = Object.assign(element("input", "", "", bar), { placeholder: words.search, ariaLabel: words.search });
    this.search.oninput = () => this.request();
    this.search.onkeydown = ({ key, shiftKey, isComposing }) => {
      if (key === "Enter" && !isComposing) this.find(shiftKey);
    };
    button("‹", () => this.find(true), { title: words.previous, ariaLabel: words.previous });
    button("›", () => this.find(false), { title: words.next, ariaLabel: words.next });
    this.status = element("span", "status", "", bar);
    const legend = element("span", "legend", "", bar);
    for (const [kind, colour] of Object.entries(this.scene.colours)) {
      const entry = element("span", "", "", legend);
      element("i", "", "", entry).style.background = colour;
      entry.append(kind);
    }
  }

  togglePath() {
    this.showsPath = !this.showsPath;
    this.draw();
    this.request();
  }

  find(backwards) {
    if (this.search.value) this.ask("next", { query: this.search.value, after: this.chosen?.item ?? null, backwards });
  }

  select(start, end) {
    Object.assign(this, { marked: [Math.round(start), Math.round(end)], selected: true });
    this.tell("select");
    this.describe();
    this.draw();
  }

  listen() {
    const { canvas } = this;
    let drag = null;
    canvas.onpointerdown = (event) => {
      const from = event.shiftKey && this.scene.selects ? this.timeInView(event) : null;
      drag = event.button ? null : { x: event.clientX, ...this.view, moved: false, from };
      canvas.setPointerCapture(event.pointerId);
    };
    canvas.onpointermove = (event) => {
      if (drag && Math.abs(event.clientX - drag.x) > 3) drag.moved = true;
      if (drag?.moved && drag.from !== null) {
        this.marked = [drag.from, this.timeInView(event)].sort((a, b) => a - b);
        this.draw();
      } else if (drag?.moved) {
        const shift = ((drag.x - event.clientX) / this.painter.width) * (drag.end - drag.start);
        this.show(drag.start + shift, drag.end + shift);
      } else this.hover(event);
    };
    canvas.onpointerup = (event) => {
      const { lane, time, reach } = this.point(event);
      if (drag && !drag.moved && lane >= 0) this.ask("pick", { lane, time, reach });
      if (drag?.moved && drag.from !== null && this.marked[1] - this.marked[0] >= 1) this.select(...this.marked);
      drag = null;
      canvas.focus({ preventScroll: true });
    };
    canvas.onpointercancel = () => (drag = null);
    canvas.onpointerleave = () => (this.tip.hidden = true);
    canvas.ondblclick = (event) => {
      const { strip, item, time } = this.point(event);
      if (item >= 0) this.fit(strip.start[item], strip.end[item], 0.05);
      else this.zoom(0.25, time);
    };
    const wheel = (event) => {
      if (!event.ctrlKey && !canvas.matches(":focus")) return; // The page must still scroll past the timeline.
      event.preventDefault();
      this.zoom(zoomFactor(event), this.point(event).time);
    };
    canvas.addEventListener("wheel", wheel, { passive: false });
  }

  timeInView(event) {
    return Math.min(Math.max(this.point(event).time, this.view.start), this.view.end);
  }

  // Return what is under the pointer. The lane and the item are -1 where there is none.
  point({ offsetX, offsetY }) {
    const perPixel = (this.view.end - this.view.start) / this.painter.width;
    const time = this.view.start + (offsetX - GUTTER) * perPixel;
    const lane = offsetX < GUTTER ? -1 : this.painter.tops.findIndex((top) => offsetY >= top && offsetY < top + ROW);
    const strip = this.frame.strips[lane];
    const within = (reach) => strip?.start.findIndex((start, i) => start - reach <= time && time <= strip.end[i] + reach) ?? -1;
    const reach = 2 * perPixel;
    let item = within(0);
    if (item < 0 && !strip?.shares) item = within(reach); // A near miss counts, unless the lane is crowded.
    return { lane, time, strip, reach, item };
  }

  hover(event) {
    const { strip, item, time } = this.point(event);
    const { frame, tip } = this;
    const share = strip?.shares?.[Math.floor(((time - frame.start) / (frame.end - frame.start)) * strip.shares.length)];
    tip.hidden = item < 0 && !share;
    if (tip.hidden) return;
    if (item >= 0) {
      tip.textContent = `${frame.names[strip.name[item]]}\n${this.spanInWords(strip.start[item], strip.end[item])}`;
    } else {
      tip.textContent = filled(this.words.crowded, { percent: Math.round(share / 2.55), count: strip.count.toLocaleString("en") });
    }
    tip.style.left = "0";
    tip.style.left = `${Math.max(0, Math.min(event.offsetX + 12, this.root.clientWidth - tip.offsetWidth - 2))}px`;
    tip.style.top = `${Math.max(0, this.canvas.offsetTop + event.offsetY - tip.offsetHeight - 10)}px`;
  }

  zoom(factor, at) {
    const { start, end } = this.view;
    factor = Math.max(factor, SHORTEST_NS / (end - start));
    this.show(at - (at - start) * factor, at + (end - at) * factor);
  }

  fit(start, end, margin) {
    this.show(start - margin * (end - start), end + margin * (end - start));
  }

  show(start, end) {
    const length = Math.min(Math.max(end - start, SHORTEST_NS), this.scene.length);
    start = Math.max(0, Math.min(start, this.scene.length - length));
    this.view = { start, end: start + length };
    this.tip.hidden = true;
    this.draw();
    this.request();
  }

  // Send a question to the kernel, which answers each in turn.
  ask(type, content) {
    if (this.isGone) return this.showState();
    if (!this.unanswered++) this.awaitAnswer();
    this.model.send({ view: this.id, type, ...content });
  }

  awaitAnswer() {
    clearTimeout(this.busyTimer);
    this.isBusy = false;
    if (this.unanswered) this.busyTimer = setTimeout(() => this.showState(true), BUSY_MS);
    this.showState();
  }

  showState(isBusy = this.isBusy) {
    this.isBusy = isBusy;
    this.state.hidden = !isBusy && !this.isGone;
    this.state.textContent = this.isGone ? this.words.gone : this.words.busy;
  }

  // Tell the kernel what is on screen, for the still copy and for the next canvas.
  tell(type) {
    if (this.isGone) return this.showState();
    const { marked, chosen, painter, search, showsPath } = this;
    const view = { ...this.view, width: painter.width, query: search.value, path: showsPath };
    this.model.send({ type, ...view, item: chosen?.item ?? null, marked: marked ?? null });
  }

  // One request at a time, so that a slow kernel skips the views in between.
  request() {
    this.stale = this.waiting;
    if (this.waiting) return;
    this.waiting = true;
    this.ask("frame", { ...this.view, width: this.painter.width, query: this.search.value, path: this.showsPath });
  }

  receive(message) {
    if (message.type === "go") {
      this.restore();
      this.show(this.view.start, this.view.end);
      this.root.scrollIntoView({ block: "nearest" });
    }
    if (message.view !== this.id) return;
    this.unanswered--;
    this.awaitAnswer();
    clearTimeout(this.restTimer);
    this.restTimer = setTimeout(() => this.unanswered || this.tell("rest"), REST_MS);
    if (message.type === "frame") {
      Object.assign(this, { frame: unpacked(message), waiting: false });
      if (this.stale) this.request();
    } else {
      this.chosen = message.place ? message : null;
      this.describe();
      if (message.type === "next" && this.chosen) this.fit(message.place[1], message.place[2], 2);
    }
    this.draw();
  }

  describe() {
    const { chosen, details, words } = this;
    details.replaceChildren();
    let rows = [["", `${words.hint} ${this.scene.selects ? words.hintOnRanges : ""}`]];
    if (chosen) {
      const [, start, end] = chosen.place;
      rows = [[chosen.kind, chosen.name], [words.time, this.spanInWords(start, end)], ...chosen.facts];
    }
    if (this.selected && words.selected) {
      const [start, end] = this.marked.map((ns) => ns / 1000);
      rows.unshift(["", filled(words.selected, { code: `p.select(start_us=${start}, end_us=${end})` })]);
    }
    rows.flat().forEach((text) => element("div", "", text, details));
    if (!chosen?.links.length) return;
    const places = [chosen.place, ...chosen.links.flat()];
    element("div", "", "", details);
    element("button", "", words.together, element("div", "", "", details)).onclick = () =>
      this.fit(Math.min(...places.map((place) => place[1])), Math.max(...places.map((place) => place[2])), 0.1);
  }

  draw() {
    const { frame, view, showsPath } = this;
    this.painter.paint(view, frame, this.chosen, showsPath ? frame.tracks : null, this.marked);
    this.pathButton.ariaPressed = String(showsPath);
    this.pathText.hidden = !showsPath;
    this.pathText.textContent = frame.path?.text ?? this.words.findingPath;
    const isOfThisView = frame.start === view.start && frame.end === view.end;
    const fresh = isOfThisView && frame.query === this.search.value && Boolean(frame.path) === showsPath;
    const figures = { time: inWords(view.end - view.start), count: frame.matches?.toLocaleString("en") };
    this.status.textContent = filled(frame.matches === null ? this.words.inView : this.words.inViewFound, figures);
    this.root.ariaBusy = String(!fresh);
  }
}

function render({ model, el }) {
  el.classList.add("npuprof-live");
  const root = element("div", "npuprof-timeline", "", el);
  root.dataset.lmSuppressShortcuts = "true";
  const timeline = new Timeline(model, root);
  const receive = (message) => timeline.receive(message);
  model.on("msg:custom", receive);
  const sizes = new ResizeObserver(() => timeline.canvas.clientWidth && timeline.show(timeline.view.start, timeline.view.end));
  sizes.observe(timeline.canvas);
  const themes = new MutationObserver(() => setTimeout(() => timeline.draw(), 300));
  themes.observe(document.body, { attributeFilter: ["data-jp-theme-name", "data-vscode-theme-kind"] });
  const stopWatching = whenKernelIsGone(model, () => timeline.loseKernel());
  if (el.classList.contains("jupyter-widgets-disconnected")) timeline.loseKernel(); // It came from a saved state.
  return () => {
    stopWatching();
    model.off("msg:custom", receive);
    sizes.disconnect();
    themes.disconnect();
  };
}

export default { render };
