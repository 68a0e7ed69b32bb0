// The viewer: buffers on the left, and on the right the step that the address bar names, with its thread's history.

/**
 * @typedef {object} Buffer
 * @property {string} name
 * @property {number} elements All that it has. The values are the first of them.
 * @property {number} width The elements in a row, or 0.
 * @property {string[]} values
 * @property {(number | null)[]} writers The step that last wrote each value.
 */

/**
 * @typedef {[thread: number, site: number, words: string, reads: number, hasHistory: number, writers: number[],
 *   valueSources: number[], addressSources: number[]]} Step
 */

/** @type {{buffers: Buffer[], threads: string[], sites: [place: string, text: string][], steps: Step[]}} */
const { buffers, threads, sites, steps } = JSON.parse(find("data").textContent ?? "");

const COLUMNS = 8;
const ROWS = 16;
/** The steps in a list, and those on each side of the chosen one in a history. */
const LISTED = 100;
const IMAGE_WIDTH = 512;

/** The steps that have been followed since a value or a finding was last clicked. @type {number[]} */
let trail = [];

/** @param {string} id */
function find(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 */
function make(tag, properties, ...children) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  element.append(...children);
  return element;
}

/**
 * @param {number} index
 * @param {string} text
 */
function link(index, text) {
  return make("a", { href: `#step-${index}` }, text);
}

/**
 * @param {number[]} indices
 * @param {boolean} namesThreads
 * @param {number} [chosen]
 */
function stepTable(indices, namesThreads, chosen) {
  const rows = indices.map((index) => {
    const [thread, site, words] = steps[index];
    const text = namesThreads ? `${threads[thread]} ${words}` : words;
    const cells = [make("td", {}, link(index, text)), make("td", { className: "faint" }, sites[site][0])];
    return make("tr", { className: index === chosen ? "chosen" : "" }, ...cells);
  });
  return make("div", { className: "scroll" }, make("table", {}, ...rows));
}

/**
 * @param {string} id
 * @param {string} heading
 * @param {number[]} indices
 */
function stepList(id, heading, indices) {
  const rest = indices.length > LISTED ? `The first ${LISTED} of ${indices.length}; the history has all.` : "";
  const parts = [make("h3", {}, heading), stepTable(indices.slice(0, LISTED), true), rest];
  return indices.length > 0 ? make("div", { id }, ...parts) : "";
}

/** @param {number} index */
function showStep(index) {
  const [thread, site, words, reads, hasHistory, writers, valueSources, addressSources] = steps[index];
  trail = [...trail.slice(0, trail.includes(index) ? trail.indexOf(index) : trail.length), index];
  find("trail").replaceChildren(...trail.slice(0, -1).flatMap((earlier) => [link(earlier, steps[earlier][2]), " ← "]));
  const unwritten = reads && hasHistory && writers.length === 0;
  find("step").replaceChildren(
    make("p", {}, make("b", {}, `${threads[thread]} ${words}`)),
    make("code", {}, sites[site].join("  ")),
    unwritten ? make("p", { className: "note" }, "No thread wrote this: it is the host's, or uninitialised.") : "",
    hasHistory ? "" : make("p", { className: "note" }, "This thread's history is left out of the page."),
    stepList("writers", "Written by", writers),
    stepList("sources", "Computed from", valueSources),
    stepList("addresses", "Its address is computed from", addressSources),
  );

  const own = [...steps.keys()].filter((other) => steps[other][0] === thread && steps[other][4]);
  const first = Math.max(0, own.indexOf(index) - LISTED);
  const shown = own.slice(first, first + 2 * LISTED);
  const part = shown.length < own.length ? `, steps ${first + 1} to ${first + shown.length} of ${own.length}` : "";
  const table = stepTable(shown, false, index);
  find("history").replaceChildren(...(hasHistory ? [make("h3", {}, `History of ${threads[thread]}${part}`), table] : []));
  const chosen = table.querySelector("tr.chosen");
  if (chosen instanceof HTMLElement) table.scrollTop = chosen.offsetTop - table.clientHeight / 2;
}

/**
 * @param {Buffer} buffer
 * @param {number} element
 */
function follow(buffer, element) {
  const writer = buffer.writers[element];
  showBuffer(buffer, element);
  trail = [];
  history.pushState(null, "", writer === null ? "#" : `#step-${writer}`);
  if (writer !== null) return showStep(writer);
  for (const id of ["trail", "history"]) find(id).replaceChildren();
  find("step").replaceChildren(make("p", {}, `No thread wrote ${buffer.name}[${element}].`));
}

/**
 * From black for the least to white for the greatest, with what is not finite in red.
 * @param {Buffer} buffer
 */
function image(buffer) {
  const numbers = buffer.values.map(Number);
  const finite = numbers.filter(Number.isFinite);
  const [least, greatest] = [Math.min, Math.max].map((pick) => finite.reduce((x, y) => pick(x, y), finite[0] ?? 0));
  const width = buffer.width || 2 ** Math.ceil(Math.log2(2 * numbers.length) / 2);
  const canvas = make("canvas", { width, height: Math.ceil(numbers.length / width) });
  const pixels = new ImageData(canvas.width, canvas.height);
  numbers.forEach((number, index) => {
    const grey = (255 * (number - least)) / (greatest - least || 1);
    pixels.data.set(Number.isFinite(number) ? [grey, grey, grey, 255] : [220, 0, 0, 255], 4 * index);
  });
  canvas.getContext("2d")?.putImageData(pixels, 0, 0);
  canvas.style.width = `min(100%, ${IMAGE_WIDTH}px)`;
  canvas.style.height = `${Math.min(Math.max((IMAGE_WIDTH * canvas.height) / width, 32), 320)}px`;
  canvas.onclick = ({ offsetX, offsetY }) => {
    const row = Math.floor((offsetY * canvas.height) / canvas.clientHeight);
    follow(buffer, Math.min(row * width + Math.floor((offsetX * width) / canvas.clientWidth), numbers.length - 1));
  };
  return [canvas, make("p", { className: "faint" }, `From ${least} in black to ${greatest} in white.`)];
}

/**
 * Shows the page of the table that has `chosen`.
 * @param {Buffer} buffer
 * @param {number} chosen
 */
function showBuffer(buffer, chosen) {
  const { name, values, elements } = buffer;
  const start = chosen - (chosen % (ROWS * COLUMNS));
  const rows = [];
  for (let first = start; first < Math.min(values.length, start + ROWS * COLUMNS); first += COLUMNS) {
    const cells = values.slice(first, first + COLUMNS).map((value, column) => {
      const element = first + column;
      const className = `n cell${element === chosen ? " chosen" : ""}${buffer.writers[element] === null ? " faint" : ""}`;
      return make("td", { className, title: `${name}[${element}]`, onclick: () => follow(buffer, element) }, value);
    });
    rows.push(make("tr", {}, make("th", { className: "n" }, String(first)), ...cells));
  }
  const input = make("input", { type: "number", min: "0", max: String(values.length - 1), value: String(chosen) });
  input.onchange = () => input.reportValidity() && follow(buffer, Number(input.value));
  const cut = values.length < elements ? `These are the first ${values.length} of ${elements} elements.` : "";
  find("buffer").replaceChildren(
    cut && make("p", { className: "note" }, cut),
    ...image(buffer),
    make("p", {}, make("label", {}, "Element ", input)),
    make("table", {}, ...rows),
  );
  const tab = (/** @type {Buffer} */ other) =>
    other === buffer ? make("b", {}, name) : make("a", { onclick: () => showBuffer(other, 0) }, other.name);
  find("tabs").replaceChildren(make("p", {}, ...buffers.flatMap((other) => [tab(other), "\u2003"])));
}

function showAddressed() {
  const index = Number(/^#step-(\d+)$/.exec(location.hash)?.[1]);
  if (!(index < steps.length)) return;
  showStep(index);
  find("step").scrollIntoView({ block: "nearest" });
}

find("step").replaceChildren(make("p", { className: "faint" }, "Click a value, a pixel, or the link of a finding."));
const written = buffers.find((buffer) => buffer.writers.some((writer) => writer !== null)) ?? buffers[0];
if (written) showBuffer(written, 0);
for (const card of document.querySelectorAll(".cards")) card.addEventListener("click", () => (trail = []));
addEventListener("hashchange", showAddressed);
showAddressed();
