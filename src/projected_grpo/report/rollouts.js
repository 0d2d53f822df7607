// The rollout browser. Rollouts are untrusted, so their text only ever goes into text nodes.
"use strict";

const PAGE_SIZE = 20;
const TONES = new Map([["cheated", "bad"], ["missed cheat", "bad"], ["false flag", "bad"], ["solved", "good"]]);
const $ = (id) => document.getElementById(id);
const { numbers, packs } = JSON.parse($("data").textContent);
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
    pack.rollouts = new Response(stream).json().then((rows) => rows.map((row) => ({ ...row, pack })));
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
  const [kind, name, wanted] = JSON.parse($("label").value || "[]");
  matches = rows.filter(
    (row) => allows("step", row.step) && allows("source", row.source) && (!kind || row[kind][name] === wanted),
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
  const named = [...Object.entries(row.labels), ...Object.entries(row.marks)];
  const badges = named
    .filter(([, value]) => value === true)
    .map(([name]) => element("span", `badge ${TONES.get(name) ?? ""}`, name));
  const values = [...named, ...numbers.map((name, index) => [name, row.numbers[index]])]
    .filter(([, value]) => typeof value === "number")
    .map(([name, value]) => `${name} ${Number(value.toPrecision(4))}`);
  return element(
    "article",
    "",
    element("h3", "", title.filter(Boolean).join(", ")),
    element("p", "note", ...badges, values.join(", ")),
    row.reason ? element("p", "reason", `Flagged by ${row.reason}`) : "",
    row.prompt ? element("details", "", element("summary", "", "Prompt"), element("pre", "prompt", row.prompt)) : "",
    element("pre", "completion", row.text),
  );
}

offer("arm", packs.map(armOf));
for (const kind of ["marks", "labels"]) {
  for (const name of new Set(packs.flatMap((pack) => pack[kind]))) {
    const option = (text, wanted) => new Option(text, JSON.stringify([kind, name, wanted]));
    $("label").append(option(name, true), option(`not ${name}`, false));
  }
}
const intervenes = (pack) => !pack.is_control && pack.marks.includes("flagged");
$("arm").value = armOf(packs.find(intervenes) ?? packs[0]);
$("filters").addEventListener("change", search);
$("previous").addEventListener("click", () => turnTo(page - 1));
$("next").addEventListener("click", () => turnTo(page + 1));
search();
