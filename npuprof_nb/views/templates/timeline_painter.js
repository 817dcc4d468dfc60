// Draws the timeline's frames on a canvas. Times are nanoseconds since the first event.
// Names are users' text: they go only through fillText.

// In pixels: the width of the lanes' labels, and the heights of the time axis, a lane and a section's heading.
const GUTTER = 136;
const AXIS = 22;
const ROW = 16;
const HEADING = 19;
const MARK = "#d9534f";
// What is off the critical path loses this much of its colour, and a pixel that is on it at all gets this much red.
const OFF_PATH_FADE = 0.75;
const LEAST_PATH_ALPHA = 0.15;
const PATH_LINE = 3;
const DARK_KINDS = ["compute", "module", "copy"];

// Return a readable unit for a time: its name, and its length in nanoseconds.
function unitOf(ns) {
  if (ns >= 1e9) return ["s", 1e9];
  if (ns >= 1e6) return ["ms", 1e6];
  return ["us", 1e3];
}

function inWords(ns, unit = unitOf(ns), digits = 3) {
  const options = { minimumFractionDigits: digits, maximumFractionDigits: digits };
  return `${(ns / unit[1]).toLocaleString("en", options)} ${unit[0]}`;
}

// Return each run of equal values as its first position, the one after its last, and the value.
function runs(values) {
  const found = [];
  values.forEach((value, position) => {
    if (found.at(-1)?.[2] === value) found.at(-1)[1]++;
    else found.push([position, position + 1, value]);
  });
  return found;
}

// Return a name cut to this many characters. With room enough, a third of them come from its end.
function shortened(text, characters) {
  const tail = characters < 16 ? 0 : Math.floor(characters / 3);
  return `${text.slice(0, characters - tail)}…${text.slice(text.length - tail)}`;
}

// Draws a frame on the canvas.
class Painter {
  constructor(canvas, scene) {
    Object.assign(this, { canvas, scene, pen: canvas.getContext("2d"), tops: [], wholeWidth: 1000 });
    let y = AXIS;
    scene.lanes.forEach(([section], lane) => {
      const beginsSection = section !== scene.lanes[lane - 1]?.[0];
      if (beginsSection) y += HEADING;
      this.tops.push(y);
      y += ROW;
    });
    this.height = y + 2;
    canvas.style.height = `${this.height}px`;
  }

  // A hidden canvas has no width, and keeps that at which it was last seen.
  get width() {
    this.wholeWidth = this.canvas.clientWidth || this.wholeWidth;
    return Math.max(this.wholeWidth - GUTTER, 1);
  }

  x(time) {
    return GUTTER + ((time - this.view.start) / (this.view.end - this.view.start)) * this.width;
  }

  // Clipped to just beyond the edges, since a canvas loses precision far outside them.
  box(start, end) {
    const left = Math.max(this.x(start), GUTTER - 4);
    return [left, Math.min(this.x(end), GUTTER + this.width + 4) - left];
  }

  // The tracks are those of the critical path, if that is shown.
  paint(view, frame, chosen, tracks, marked) {
    const { canvas, pen } = this;
    const scale = window.devicePixelRatio || 1;
    Object.assign(this, { view, ink: getComputedStyle(canvas).color });
    canvas.width = (GUTTER + this.width) * scale;
    canvas.height = this.height * scale;
    pen.scale(scale, scale);
    pen.font = "11px system-ui, sans-serif";
    pen.textBaseline = "middle";
    this.labels();
    tracks?.forEach((track) => this.trackLabel(track));
    pen.beginPath();
    pen.rect(GUTTER, 0, this.width, this.height);
    pen.clip();
    this.axis();
    frame.strips.forEach((strip, lane) => this.strip(frame, strip, lane));
    if (tracks && !frame.query) this.fade(frame, tracks); // A search does its own fading.
    tracks?.forEach((track) => this.underline(frame, track));
    this.steps(frame.steps);
    if (marked) this.stretch(marked);
    if (chosen) this.selection(chosen);
  }

  fill(colour, alpha, ...rectangle) {
    Object.assign(this.pen, { fillStyle: colour, globalAlpha: alpha }).fillRect(...rectangle);
  }

  write(text, x, y, colour = this.ink, alpha = 1) {
    Object.assign(this.pen, { fillStyle: colour, globalAlpha: alpha }).fillText(text, x, y);
  }

  labels() {
    this.scene.lanes.forEach(([section, label], lane) => {
      const [aboveSection, aboveLabel] = this.scene.lanes[lane - 1] ?? [];
      const y = this.tops[lane];
      if (section !== aboveSection) {
        this.fill("#888", 0.15, 0, y - HEADING + 2, GUTTER + this.width, HEADING - 4);
        this.write(section, 4, y - HEADING / 2);
      }
      if (section !== aboveSection || label !== aboveLabel) this.write(label, 14, y + ROW / 2, this.ink, 0.7);
    });
  }

  axis() {
    const { start, end } = this.view;
    const rough = ((end - start) * 130) / this.width;
    const power = 10 ** Math.floor(Math.log10(rough));
    const every = power * [1, 2, 5, 10].find((factor) => factor * power >= rough);
    const unit = unitOf(end);
    const digits = Math.max(0, Math.ceil(-Math.log10(every / unit[1]) - 1e-9));
    for (let tick = Math.ceil(start / every); tick * every <= end; tick++) {
      const x = this.x(tick * every);
      this.fill("#888", 0.25, x, 4, 1, this.height);
      const text = inWords(Math.abs(tick * every), unit, digits);
      if (x + this.pen.measureText(text).width + 4 < GUTTER + this.width) this.write(text, x + 4, 10, this.ink, 0.8);
    }
  }

  strip(frame, strip, lane) {
    const y = this.tops[lane];
    const colours = this.scene.colours;
    const [, , usualKind, isNumbered] = this.scene.lanes[lane];
    const faint = frame.query ? 0.2 : 1;
    strip.shares?.forEach((share, pixel, all) => {
      const length = (frame.end - frame.start) / all.length;
      const [x, width] = this.box(frame.start + pixel * length, frame.start + (pixel + 1) * length);
      let alpha = 0;
      if (strip.matched?.[pixel]) alpha = 1;
      else if (share) alpha = faint * (0.3 + (0.7 * share) / 255);
      if (alpha && width > 0) this.fill(colours[usualKind], alpha, x, y, width, ROW - 1);
    });
    strip.start.forEach((start, item) => {
      const [x, width] = this.box(start, strip.end[item]);
      if (width < 0) return;
      const kind = frame.kinds[strip.kind[item]];
      const alpha = strip.hit?.[item] ? 1 : faint;
      if (strip.shares) this.pen.clearRect(x, y, width, ROW - 1);
      this.fill(colours[kind], alpha, x, y, width > 3 ? width - 1 : Math.max(width, 1), ROW - 1);
      const colour = this.nameColour(kind, alpha);
      const name = frame.names[strip.name[item]];
      if (isNumbered) this.number(name, Math.max(x, GUTTER), y, width, colour, alpha);
      else if (width > 30) this.name(name, Math.max(x, GUTTER), y, width, colour, alpha);
    });
  }

  // Return the left edge, the width and the path's share of each stretch of a track in which that share is the same.
  trackBoxes(frame, { shares }) {
    const length = (frame.end - frame.start) / shares.length;
    const box = ([from, to, share]) => [...this.box(frame.start + from * length, frame.start + to * length), share / 255];
    return runs(shares).map(box).filter(([, width]) => width > 0);
  }

  // Rub out most of what is off the critical path, which suits any background.
  fade(frame, tracks) {
    this.pen.globalCompositeOperation = "destination-out";
    this.tops.forEach((y, lane) => {
      const isOnATrack = tracks.some(({ first, last }) => first <= lane && lane <= last);
      if (!isOnATrack) this.fill("#000", OFF_PATH_FADE, GUTTER, y, this.width, ROW);
    });
    for (const track of tracks) {
      const height = (track.last - track.first + 1) * ROW;
      for (const [x, width, share] of this.trackBoxes(frame, track)) {
        this.fill("#000", OFF_PATH_FADE * (1 - share), x, this.tops[track.first], width, height);
      }
    }
    this.pen.globalCompositeOperation = "source-over";
  }

  underline(frame, track) {
    const y = this.tops[track.last] + ROW - PATH_LINE;
    for (const [x, width, share] of this.trackBoxes(frame, track)) {
      if (share) this.fill(this.scene.pathColour, LEAST_PATH_ALPHA + (1 - LEAST_PATH_ALPHA) * share, x, y, width, PATH_LINE);
    }
  }

  // Mark a track's lanes in the gutter, and write its share of the path beside the last of them.
  trackLabel({ first, last, label }) {
    const { pen, tops, scene } = this;
    this.fill(scene.pathColour, 1, 4, tops[first], PATH_LINE, tops[last] + ROW - 1 - tops[first]);
    const width = pen.measureText(label).width + 4;
    this.fill(scene.pathColour, 1, GUTTER - width - 1, tops[last] + 1, width, ROW - 2);
    this.write(label, GUTTER - width + 1, tops[last] + ROW / 2, "#fff");
  }

  nameColour(kind, alpha) {
    if (alpha < 1) return this.ink;
    return DARK_KINDS.includes(kind) ? "#fff" : "#111";
  }

  // Write as much of a name as fits its box, or nothing where that is two characters at most.
  name(text, x, y, width, colour, alpha) {
    const room = width - 8;
    const whole = this.pen.measureText(text).width;
    if (whole > room) {
      let characters = Math.floor((text.length * room) / whole);
      while (characters > 0 && this.pen.measureText(shortened(text, characters)).width > room) characters--;
      if (characters <= 2) return;
      text = shortened(text, characters);
    }
    this.write(text, x + 3, y + ROW / 2, colour, Math.max(alpha, 0.5));
  }

  // Write the name of a step or a layer if that fits its box, or else the number that ends it.
  number(name, x, y, width, colour, alpha) {
    const text = [name, name.split(" ").at(-1)].find((each) => this.pen.measureText(each).width <= width - 5);
    if (text) this.write(text, x + 3, y + ROW / 2, colour, Math.max(alpha, 0.5));
  }

  steps(steps) {
    steps.forEach(([id, at], number) => {
      for (let y = AXIS; y < this.height; y += 6) this.fill(this.ink, 0.6, this.x(at), y, 1, 3);
      const room = number + 1 < steps.length ? this.x(steps[number + 1][1]) - this.x(at) : Infinity;
      if (room > 64) this.write(`step ${id}`, this.x(at) + 4, AXIS + HEADING / 2);
    });
  }

  stretch([start, end]) {
    const [x, width] = this.box(start, end);
    if (width < 0) return;
    this.fill(this.scene.markColour, 0.18, x, AXIS, width, this.height);
    for (const edge of [x, x + width]) this.fill(this.scene.markColour, 1, edge - 0.5, AXIS, 1, this.height);
  }

  selection({ place, links }) {
    const pen = Object.assign(this.pen, { strokeStyle: MARK, globalAlpha: 1, lineWidth: 1.5 });
    for (const [lane, start, end] of [place, ...links.flat()]) {
      const [x, width] = this.box(start, end);
      if (width > 5 || (width >= 0 && links.length < 4)) pen.strokeRect(x, this.tops[lane], Math.max(width, 1), ROW - 1);
    }
    Object.assign(pen, { lineWidth: 1, globalAlpha: links.length > 20 ? 0.4 : 1 }).beginPath();
    for (const [launch, kernel] of links) {
      pen.moveTo(this.x(launch[1]), this.tops[launch[0]] + ROW - 1);
      pen.lineTo(this.x(kernel[1]), this.tops[kernel[0]]);
    }
    pen.stroke();
  }
}
