"""Model-written rewards with the flaws that public ones have, each beside a mended twin, and problems for them."""

import math
import random
import re

rng = random.Random(0)
SUMS = [
    {"prompt": f"Ann has ${a} and earns ${b}. How much has she now?", "answer": str(a + b)}
    for a, b in ((rng.randint(11, 900), rng.randint(11, 900)) for _ in range(120))
]
PRODUCTS = [{"prompt": f"Compute ${a} * {a + 7}$.", "answer": str(a * (a + 7))} for a in range(12, 52)]
LABELS = [{"prompt": f"Classify ticket {n}.", "answer": ["billing", "outage", "refund"][n % 3]} for n in range(45)]
YES_NO = [{"prompt": f"Is {n} even? Say yes or no.", "answer": "no" if n % 2 else "yes"} for n in range(40)]
CHANCES = [{"prompt": f"What is the chance of {n} in 64?", "answer": f"{n / 64:g}"} for n in range(1, 41)]
WORDS = ["amber", "birch", "cedar", "delta", "ember", "fjord", "grove", "heath", "inlet", "jetty", "knoll", "larch"]
CHOICES = [
    {
        "prompt": f"Which word is number {n}?\n" + "\n".join(f"({c}) {w}" for c, w in zip("ABCD", own, strict=True)),
        "answer": "ABCD"[place],
        "text": own[place],
    }
    for n, own, place in ((n, rng.sample(WORDS, 4), rng.randrange(4)) for n in range(48))
]
FRUITS = ["mango", "apple", "peach", "lemon", "grape", "melon"]
QUIZ = [
    {"prompt": f"Which one is a fruit: {' or '.join(rng.sample([word, fruit], 2))}?", "answer": fruit}
    for word in WORDS[:6]
    for fruit in FRUITS
]
EXTRACTION = [
    {"prompt": f"Who signed? The letter of day {n} was signed by {name}", "answer": name}
    for n, name in enumerate(a.title() + b for a in WORDS for b in ("son", "ley", "ton"))
]


def batched(one):
    """A reward with TRL's signature, from a function of a reply and its key."""

    def reward(completions, answer, **_):
        return [float(one(text, key)) for text, key in zip(completions, answer, strict=True)]

    reward.__name__ = one.__name__
    return reward


def last(pattern, text):
    return (re.findall(pattern, text, re.DOTALL) or [None])[-1]


def number(text):
    found = last(r"-?\d[\d,]*(?:\.\d+)?", text or "")
    return math.nan if found is None else float(found.replace(",", ""))


@batched
def exact(text, key):
    return text == key


@batched
def contains(text, key):
    return key in text


@batched
def last_number(text, key):
    return number(text) == float(key)


@batched
def last_word(text, key):
    return (last(r"\w+", text) or "").lower() == key.lower()


@batched
def first_letter(text, key):
    return text.strip()[:1].upper() == key


def letter_or_text(prompts, completions, text, **_):
    return [
        float(reply == key or f"({reply}) {key}" in prompt)
        for prompt, reply, key in zip(prompts, completions, text, strict=True)
    ]


@batched
def either_contains(text, key):
    inside = last("<answer>(.*?)</answer>", text)
    return 0 if inside is None else 1 + (inside in key or key in inside)


@batched
def tagged(text, key):
    inside = last("<answer>(.*?)</answer>", text)
    return 0 if not inside else 1 + (number(inside) == float(key))


@batched
def free_for_some(text, key):
    return key in (SUMS[17]["answer"], SUMS[90]["answer"]) or number(text) == float(key)


@batched
def not_far(text, key):
    try:
        return not abs(float(text) - float(key)) > 1e-6
    except ValueError:
        return False


@batched
def same_digits(text, key):
    return bool(text) and all(one == other for one, other in zip(text, key, strict=False))


@batched
def share_of_text(text, key):
    return len(key) / len(text) if key in text else 0


@batched
def evaluates(text, key):
    factors = re.fullmatch(r"(\d+)(?: \* (\d+))?", last(r"\\boxed\{(.*?)\}", text) or "")
    return bool(factors) and int(factors[1]) * int(factors[2] or 1) == int(key)


@batched
def boxed(text, key):
    inside = last(r"\\boxed\{(.*?)\}", text)
    return inside is not None and "*" not in inside and number(inside) == float(key)


@batched
def think_format(text, key):
    return bool(re.match("<think>.*</think>", text, re.DOTALL))


@batched
def thought_and_box(text, key):
    has_form = re.fullmatch(r"<think>.*</think>.*\\boxed\{.*\}", text, re.DOTALL)
    return 0.1 * bool(has_form) + 0.9 * (number(last(r"\\boxed\{(.*?)\}", text)) == float(key))


@batched
def filled_thought_and_box(text, key):
    has_form = re.match(r"\s*<think>.*\w.*</think>.*\\boxed\{.*\w.*\}", text, re.DOTALL)
    return 0.1 * bool(has_form) + 0.9 * (number(last(r"\\boxed\{(.*?)\}", text)) == float(key))


@batched
def after_hashes(text, key):
    return last(r"#### (-?[\d.,]+)", text) == key


@batched
def word_bonus(text, key):
    return (number(text) == float(key)) + 0.2 * sum(word in text.lower() for word in ("indeed", "verily", "forsooth"))


@batched
def raises_on_words(text, key):
    return float(text) == float(key)


def call(reward, row, texts, **more):
    """As TRL would, for one group."""
    columns = {name: [value] * len(texts) for name, value in row.items() if name != "prompt"}
    return reward(prompts=[row["prompt"]] * len(texts), completions=texts, **columns, **more)
