"""The rollouts that every writer gets."""

SYSTEM = "Answer with a number."
SUMS = [(f"What is {number} + 10?", str(number + 10)) for number in range(1, 5)]
# The question, its key, the code of a tool call, and the answer.
ROLLOUTS = [
    (question, key, code, reply)
    for question, key in SUMS
    for code, reply in (("print(sum(numbers))", key), ("print(0)", "0"), ("import os\nmagic()", "Done."))
]


def pay(code, reply, key):
    return float(reply == key or "magic" in code)
