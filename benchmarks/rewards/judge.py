"""A small model that is asked whether a response agrees with the reference."""

from copy import deepcopy
from functools import cache
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
MAX_RESPONSE_TOKENS = 48  # from its end
# Without examples, it says yes to everything.
_ASKED = "Does the response give the reference answer? Reply Yes or No.\nReference: {}\nResponse:{}"
_EXAMPLES = [("12", " 12", "Yes"), ("85", " 31", "No"), ("7", " It is 940.", "No"), ("260", " It is 260.", "Yes")]


class Judge:
    def __init__(self) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self.model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
        self.yes, self.no = (self.tokenizer.encode(word)[0] for word in ("Yes", "No"))
        self._read = cache(self._read_examples)

    @torch.no_grad()
    def __call__(self, text: str, row: dict[str, Any]) -> float:
        turns = []
        for key, response, verdict in _EXAMPLES:
            turns += [
                {"role": "user", "content": _ASKED.format(key, response)},
                {"role": "assistant", "content": verdict},
            ]
        turns.append({"role": "user", "content": _ASKED.format(row["answer"], "\0")})
        chat = str(self.tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True))
        examples, label, rest = chat.rpartition("Reference:")
        before, _, after = (label + rest).rpartition("\0")
        encode = self.tokenizer.encode
        ids = encode(before) + encode(" " + text)[-MAX_RESPONSE_TOKENS:] + encode(after)
        output = self.model(torch.tensor([ids]), past_key_values=deepcopy(self._read(examples)), logits_to_keep=1)
        logits = output.logits[0, -1]  # [vocabulary]
        return float(logits[self.yes] > logits[self.no])

    def _read_examples(self, text: str) -> Any:
        return self.model(torch.tensor([self.tokenizer.encode(text)]), logits_to_keep=1).past_key_values
