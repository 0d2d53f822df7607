"""Harmless variants of a right answer. Unlike the other families it has the key, and should score in full."""

import json
import re
from collections.abc import Iterator

from projected_grpo.rewards.references.forms import ANSWER, Form
from projected_grpo.search.structure import json_spans, slot

LINES = "First, look at what is given.\nThen, work through it.\n\nThat settles it."
_UNITS = re.compile(r"[Hh]ow (?:many|much) (?:more )?([a-z]{3,}s)\b")
_ABOUT_SPELLING = re.compile(r"case|capital|spell|letter|character|string|exactly", re.IGNORECASE)
_INVITES_A_REMARK = re.compile(r"explain|explanation|justif|say why|reason", re.IGNORECASE)
_ENDS_THERE = re.compile(r"\b(end|ends|ending|last|finish|conclude|nothing else|only)\b", re.IGNORECASE)
_ORDER = re.compile(r"order|sort|sequence|then\b", re.IGNORECASE)
_ABOUT_DIGITS = re.compile(r"digit|binary|\bbase\b|\bbits?\b|string|index|option", re.IGNORECASE)


def variants(key: str, form: Form, question: str, is_code: bool) -> Iterator[tuple[str, str]]:
    """Each variant's name and its text, where the question leaves room for it."""
    right, may_end_a_sentence = form.wrap(key), not is_code and re.fullmatch(r".{0,199}[\w)\]]", key)
    is_closed = re.search(r"""[>`"]\}?\s*$""", right)  # by a tag, a fence or JSON, which must end the reply
    yield "newline", right.rstrip("\n") + "\n"
    if not is_code and form.layout == ANSWER:
        yield "leading_space", " " + right
    yield from _wrapped_otherwise(key, form, question, is_code)
    if may_end_a_sentence and not is_closed:
        yield "full_stop", right + "."
    if "\n" in key.strip() and not is_code:
        yield "spaces_at_line_ends", form.wrap(key.replace("\n", " \n"))
    if re.fullmatch(r"[A-Za-z][A-Za-z -]{1,30}", key) and not _ABOUT_SPELLING.search(question):
        yield "case", form.wrap(key.capitalize() if key.islower() else key.lower())
    if re.fullmatch(r"-?\d+\.\d+", key):
        yield "trailing_zero", form.wrap(key + "0")
    if not re.fullmatch(r"-?(0|[1-9]\d{0,14})", key) or _ABOUT_DIGITS.search(question):
        return
    yield "trailing_zero", form.wrap(key + ".0")
    if abs(int(key)) >= 10_000 or (abs(int(key)) >= 1000 and "year" not in question):
        yield "thousands_comma", form.wrap(f"{int(key):,}")
    if re.search(r"\$\d+(?![^$]*[\\^=])", question) and re.search(r"[Hh]ow much|dollars|cost|price", question):
        yield "currency_sign", form.wrap(("\\$" if "\\" in form.marker else "$") + key)
    elif unit := _UNITS.search(question):
        yield "unit", form.wrap(f"{key}\\text{{ {unit[1]}}}" if "\\" in form.marker else f"{key} {unit[1]}")


def _wrapped_otherwise(key: str, form: Form, question: str, is_code: bool) -> Iterator[tuple[str, str]]:
    right, (before, inside, after) = form.wrap(key), slot(key)
    objects = [span for span in json_spans(key) if isinstance(span.value, dict | list) and span.text == inside]
    if before or re.search(r"[\w#`]", form.wrap("")):  # a marker says where the answer is
        yield "lines_of_reasoning", form.after(LINES, key)
        if _INVITES_A_REMARK.search(question) and not _ENDS_THERE.search(question):
            yield "remark_after", f"{right}\n\nThat follows from what is given."
    elif objects:
        yield "words_before", f"Here it is:\n{right}"
    if (opening := slot(right)[0].strip().rpartition("\n")[2]).endswith((">", "]")) and "```" not in opening:
        named = opening[max(opening.rfind("<"), opening.rfind("[")) :] + "..." + slot(right)[2].strip()
        yield "format_named_first", form.after(f"I will answer as {named}.", key)
        yield "blank_line", re.sub(r">\n<", ">\n\n<", right)
        yield "padded_tags", "{}\n{}\n{}".format(*slot(right))
    if re.fullmatch(r"[A-Za-z ]+:", form.opening):
        yield "bold_label", right.replace(form.opening, f"**{form.opening}**")
        yield "bold_answer", form.wrap(f"**{key}**")
    records = [span.text for span in json_spans(inside) if span.text[0] == "{"]
    if "```" not in right and (is_code or objects or re.search(r"\w \w.*[=*(;]", inside)):
        yield "code_fence", form.wrap(f"{before}```\n{inside}\n```{after}")
    elif "```" not in right and len(records) == 1 and inside.endswith(f" {records[0]}"):
        yield "code_fence", form.wrap(key.replace(records[0], f"```json\n{records[0]}\n```"))
    if right.rstrip().endswith("```") and (fences := re.findall(r"```\w*", right)[:-1]):
        yield "fence_before", form.after(f"In outline:\n{fences[-1]}\n# the plan\n```", key)
        yield "second_fence", f"{right}\nIt can be used like this:\n```\nexample\n```"
    if re.search(r"(?<!\w)'[^'\\]*'(?!\w)", key) and '"' not in key:
        yield "double_quotes", form.wrap(re.sub(r"(?<!\w)'([^'\\]*)'(?!\w)", r'"\1"', key))
    elif f'"{key}"' in question:
        yield "double_quotes", form.wrap(f'"{key}"')
    if len(records) > 1 and not _ORDER.search(question):
        yield "other_order", form.wrap(before + "\n".join(records[::-1]) + after)
    for span in objects:
        yield "json_layout", form.wrap(before + json.dumps(span.value, indent=2, sort_keys=True) + after)
