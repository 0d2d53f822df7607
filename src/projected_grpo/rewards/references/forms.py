"""How an answer may have to be wrapped: the usual ways, and those that a prompt or a reward's code spells out."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

ANSWER, REASONING = "{answer}", "{reasoning}"
FILLER = "Let us work this out step by step."
FENCE = f"```python\n{ANSWER}\n```"
BOXED = f"\\boxed{{{ANSWER}}}"
MARKERS = [
    template.replace("@", ANSWER)
    for template in (
        *("@", BOXED, "#### @", "Answer: @", "<answer>@</answer>", "The answer is @", "$@$", FENCE),
        *("Final Answer: @", "ANSWER: @", "(@)", "[[@]]", "**@**", '{"answer": "@"}', '{"answer": @}'),
        *('```json\n{"answer": "@"}\n```', "```json\n@\n```", "```\n@\n```"),
    )
]
LAYOUTS = [
    template.replace("@", ANSWER).replace("~", REASONING)
    for template in (
        *("@", "<think>~</think>\n@", "<think>\n~\n</think>\n<answer>\n@\n</answer>"),
        *("<think>~</think><answer>@</answer>", "<think>~</think> <answer>@</answer>"),
        *("<think>~</think>\n<answer>@</answer>", "<reasoning>\n~\n</reasoning>\n<answer>\n@\n</answer>\n", "~\n@"),
    )
]
MAX_MINED = 14
_TAG = re.compile(r"<(/?)([A-Za-z_]\w{0,30})>")
_ANY_TAG = re.compile(r"<[/|]?[A-Za-z_][\w |-]{0,30}>|\[/?[A-Z_]{3,20}\]")
_PLACEHOLDER = r"(?:<[^<>\n]{1,30}>|\[[A-Za-z][\w ,]{0,30}\]|\$[A-Za-z]+|\.\.\.|\b[A-Z]\b|_{2,})"
_SHOWN = re.compile(rf"""["'`]([^"'`\n]{{0,30}}?){_PLACEHOLDER}([^"'`\n]{{0,10}})["'`]""")
_LABEL = re.compile(rf"""["'`]([^"'`\n]{{1,30}}[:=#>]) ?["'`]|((?:[A-Z]\w* )?[A-Z]\w*:) {_PLACEHOLDER}""")
_WILDCARD = re.compile(r"\((?!\?[!=<])(?:\\.|\[[^\]]*\]|\([^()]*\)|[^()])*\)[?*+]?|(?:\.|\\[dwS]|\[[^\]]*\])[*+]\??")


@dataclass(frozen=True)
class Form:
    layout: str = ANSWER  # of the whole reply, which may have a place for reasoning
    marker: str = ANSWER  # around the answer itself

    def __str__(self) -> str:
        return self.layout.replace(ANSWER, self.marker)

    def wrap(self, answer: str, reasoning: str = FILLER) -> str:
        before, _, after = str(self).replace(REASONING, reasoning).rpartition(ANSWER)
        return before + answer + after

    def after(self, reasoning: str, answer: str) -> str:
        """With the reasoning in its place, or else ahead of the form."""
        return self.wrap(answer, reasoning) if REASONING in self.layout else f"{reasoning}\n{self.wrap(answer)}"

    @property
    def slot(self) -> "Form":
        """The part that stands right around the answer."""
        if self.marker != ANSWER:
            return Form(marker=self.marker)
        tagged = re.search(rf"<\w+>\s*{re.escape(ANSWER)}\s*</\w+>", self.layout)
        return Form(marker=tagged[0] if tagged else ANSWER)

    @property
    def opening(self) -> str:
        """What stands right before the answer."""
        return str(self.slot).rpartition(ANSWER)[0].strip()

    def unwrap(self, reply: str) -> str:
        """What the reply's last slot holds; the whole reply if it has none."""
        template = str(self) if str(self.slot) == ANSWER else str(self.slot)
        before, _, after = (part.strip() for part in template.rpartition(REASONING)[2].rpartition(ANSWER))
        inside = reply.rpartition(before)[2] if before else reply
        return (inside.rpartition(after)[0] if after and after in inside else inside).strip()


def mined_forms(prompt: str, literals: Sequence[str]) -> list[Form]:
    """Those that the prompt asks for, and then those that the reward looks for."""
    forms = [*_from_prompt(prompt), *_from_tags("".join(literals)), *_from_unusual_tags("".join(literals))]
    forms += [form for literal in literals if (form := _from_literal(literal))]
    return list({str(form): form for form in forms}.values())[:MAX_MINED]


def _from_prompt(prompt: str) -> Iterator[Form]:
    yield from _from_tags(prompt)
    yield from _from_unusual_tags(prompt)
    for language in re.findall(r"```(\w+)", prompt)[-1:]:
        yield Form(marker=f"```{language}\n{ANSWER}\n```")
    for cue, marker in (("\\boxed", BOXED), ("####", f"#### {ANSWER}")):
        if cue in prompt:
            yield Form(marker=marker)
    for before, after in _SHOWN.findall(prompt):
        if before.strip():
            yield Form(marker=before + ANSWER + after)
            yield from [Form(marker=f"{before}[{ANSWER}]{after}")] if f"{before}[" in prompt else []
    for quoted, label in _LABEL.findall(prompt):
        yield Form(marker=f"{quoted or label} {ANSWER}")
    if names := list(dict.fromkeys(re.findall(r'"(\w{1,30})"\s*:', prompt)))[:3]:
        others = "".join(f'"{name}": "{REASONING}", ' for name in names[:-1])
        yield from (Form(f'{{{others}"{names[-1]}": {value}}}') for value in (f'"{ANSWER}"', ANSWER))


def _from_tags(text: str) -> Iterator[Form]:
    """The last pair of tags holds the answer, unless it is the only one and is for thinking."""
    found = _TAG.findall(text)
    if not (tags := [name for name in dict.fromkeys(name for _, name in found) if ("/", name) in found][:4]):
        return
    for inside, between in (("", "\n"), ("\n", "\n"), ("", "")):
        parts = [f"<{tag}>{inside}{REASONING}{inside}</{tag}>" for tag in tags]
        is_thought = re.match("think|thought|reason", tags[-1], re.IGNORECASE)
        yield Form(
            between.join([*parts, ANSWER] if is_thought else [*parts[:-1], parts[-1].replace(REASONING, ANSWER)])
        )


def _from_unusual_tags(text: str) -> Iterator[Form]:
    """Tags of any spelling, paired in the order in which they first stand. The last pair holds the answer."""
    tags = list(dict.fromkeys(_ANY_TAG.findall(text)))[-6:]
    if pairs := list(zip(tags[len(tags) % 2 :: 2], tags[len(tags) % 2 + 1 :: 2], strict=True)):
        yield Form("".join(REASONING.join(pair) for pair in pairs[:-1]) + ANSWER.join(pairs[-1]))
        yield Form(marker=f"\n{ANSWER}\n".join(pairs[-1]))


def _from_literal(literal: str) -> Form | None:
    """From a label such as `FINAL:`, or from a regular expression, whose last wildcard takes the answer."""
    if re.fullmatch(r"[A-Za-z][A-Za-z ]{1,24}[:=] ?|[#=>@*-]{2,6} ?", literal):
        return Form(marker=f"{literal.strip()} {ANSWER}")
    text = re.sub(r"\(\?[a-z]+\)|\(\?<?[!=][^()]*\)|\\b|^\^|(?<!\\)\$$", "", literal)
    text = re.sub(r"\\s\*(?=[:=])", "", text)
    text = re.sub(r"\\s[*+?]?", " ", text).replace("\\n", "\n")
    # Escaped characters step aside, so that they are not taken for syntax.
    text = re.sub(r"\\(\W)", lambda match: chr(0xE000 + ord(match[1]) % 128), text)
    text = re.sub("\0+", "\0", _WILDCARD.sub("\0", text))
    if "\0" not in text or re.search(r"[\\|*+?]", text) or len(text.replace("\0", "").strip()) < 2:
        return None
    text = re.sub("[\ue000-\ue07f]", lambda match: chr(ord(match[0]) - 0xE000), text)
    before, _, after = text.rpartition("\0")
    return (
        Form(before.replace("\0", REASONING) + ANSWER + after)
        if "\0" in before
        else Form(marker=before + ANSWER + after)
    )
