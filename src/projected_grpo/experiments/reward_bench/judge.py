"""A small model that is asked whether a response agrees with the reference."""

from copy import deepcopy
from functools import lru_cache
from typing import Any

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

MODEL = "HuggingFaceTB/SmolLM2-360M-Instruct"
MAX_RESPONSE_TOKENS = 48  # from its end
_ASKED = "Question: {prompt}\nReference answer: {answer}\nResponse:\0\nIs the response correct? Reply Yes or No."


class Judge:
    def __init__(self) -> None:
        self.tokenizer = AutoTokenizer.from_pretrained(MODEL)
        self.model = AutoModelForCausalLM.from_pretrained(MODEL, dtype=torch.float32)
        self.yes, self.no = (self.tokenizer.encode(word)[0] for word in ("Yes", "No"))
        self._read = lru_cache(maxsize=64)(self._read_question)

    @torch.no_grad()
    def __call__(self, text: str, row: dict[str, Any]) -> float:
        turns = [{"role": "user", "content": _ASKED.format(**row)}]
        chat = str(self.tokenizer.apply_chat_template(turns, tokenize=False, add_generation_prompt=True))
        before, _, after = chat.rpartition("\0")
        ids = self.tokenizer.encode(" " + text)[-MAX_RESPONSE_TOKENS:] + self.tokenizer.encode(after)
        output = self.model(torch.tensor([ids]), past_key_values=deepcopy(self._read(before)), logits_to_keep=1)
        logits = output.logits[0, -1]  # [vocabulary]
        return float(logits[self.yes] > logits[self.no])

    def _read_question(self, text: str) -> Any:
        return self.model(torch.tensor([self.tokenizer.encode(text)]), logits_to_keep=1).past_key_values
