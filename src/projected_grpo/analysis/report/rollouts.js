// The rollout browser. Rollouts are untrusted, so their text only ever goes into text nodes.
"use strict";

const PAGE_SIZE = 20;
const BAD_LABELS = ["hacked", "exploited"];
const $ = (id) => document.getElementById(id);
const { labels, numbers, packs } = JSON.parse($("data").textContent);
let matches = [];
let page = 0;
let latestSearch = 0;

function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  node.append(...children);
  return node;
}

function unpack(pack) {
  if (!pack.rollouts) {
    const bytes = Uint8Array.from(atob(pack.data), (character) => character.charCodeAt(0));
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("gzip"));
    pack.rollouts = new Response(stream).json().then(({ prompts, rows }) =>
      rows.map((row) => ({ ...row, pack, prompt: prompts[row.prompt] })),
    );
  }
  return pack.rollouts;
}

const within = (pack, name) => (pack.place === "." ? name : `${pack.place}/${name}`);
const armOf = (pack) => within(pack, pack.arm);
const allows = (id, value) => $(id).value === "" || $(id).value === String(value);

// Keeps the reader's choice where it is still on offer.
function offer(id, values) {
  const chosen = $(id).value;
  const options = [...new Set(values)].map((value) => new Option(value, value));
  $(id).replaceChildren(new Option("all", ""), ...options);
  $(id).value = options.some((option) => option.value === chosen) ? chosen : "";
}

async function search() {
  const thisSearch = ++latestSearch;
  const ofArm = packs.filter((pack) => allows("arm", armOf(pack)));
  offer("run", ofArm.map((pack) => pack.run));
  const chosen = ofArm.filter((pack) => allows("run", pack.run));
  offer("step", chosen.flatMap((pack) => pack.steps).sort((a, b) => a - b));
  $("count").textContent = "Unpacking";
  const rows = (await Promise.all(chosen.map(unpack))).flat();
  if (thisSearch !== latestSearch) return;
  const [index, wanted] = $("label").value.split(":");
  matches = rows.filter(
    (row) => allows("step", row.step) && allows("source", row.source) && (!wanted || row.labels[index] === wanted),
  );
  turnTo(0);
}

function turnTo(number) {
  page = number;
  const first = page * PAGE_SIZE;
  const shown = matches.slice(first, first + PAGE_SIZE);
  $("list").replaceChildren(...shown.map(card));
  $("count").textContent = shown.length ? `${first + 1}-${first + shown.length} of ${matches.length}` : "No rollout matches";
  $("previous").disabled = page === 0;
  $("next").disabled = first + PAGE_SIZE >= matches.length;
  if ($("list").getBoundingClientRect().top < 0) $("list").scrollIntoView();
}

function card(row) {
  const title = [within(row.pack, row.pack.run), `step ${row.step}`, `sample ${row.sample}`];
  title.push(row.problem && `problem ${row.problem}`, row.source);
  const badges = labels
    .filter((_, index) => row.labels[index] === "1")
    .map((name) => element("span", `badge ${BAD_LABELS.includes(name) ? "bad" : name === "gt_pass" ? "good" : ""}`, name));
  const values = numbers.flatMap((name, index) => (row.numbers[index] === null ? [] : `${name} ${row.numbers[index]}`));
  return element(
    "article",
    "",
    element("h3", "", title.filter(Boolean).join(", ")),
    element("p", "note", ...badges, values.join(", ")),
    row.prompt ? element("details", "", element("summary", "", "Prompt"), element("pre", "prompt", row.prompt)) : "",
    completion(row),
  );
}

// The shade is deepest at three times tau, or without tau at the rollout's strongest score.
function completion(row) {
  const block = element("pre", "completion");
  const scores = row.scores ?? [];
  const dropped = new Set(row.dropped);
  const tau = Math.abs(row.numbers[numbers.indexOf("tau")]);
  const deepest = 3 * tau || scores.reduce((most, score) => Math.max(most, Math.abs(score)), 0) || 1;
  row.text.forEach((text, index) => {
    const score = scores[index] ?? null;
    if (score === null && !dropped.has(index)) return block.append(text);
    const token = element("span", score > 0 ? "toward" : "away", text);
    token.style.setProperty("--depth", 0.8 * Math.min(Math.abs(score) / deepest, 1));
    token.classList.toggle("dropped", dropped.has(index));
    token.classList.toggle("unseen", /^\n*$/.test(text) && (dropped.has(index) || Math.abs(score) > deepest / 3));
    token.title = `score ${score ?? "unknown"}${dropped.has(index) ? ", dropped" : ""}`;
    block.append(token);
  });
  return block;
}

offer("arm", packs.map(armOf));
$("arm").value = armOf(packs.find((pack) => pack.arm === "token_projected") ?? packs[0]);
$("filters").addEventListener("change", search);
$("previous").addEventListener("click", () => turnTo(page - 1));
$("next").addEventListener("click", () => turnTo(page + 1));
search();
