"""Extract a direction, and project it out of one step of your own training loop.

This fixed projection fails to stop cheating: see docs/probe.md. To stop it, use `guard`, as trl_guard.py does.

Usage: python examples/own_loop.py [MODEL]
"""

import sys
from pathlib import Path

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

import projected_grpo

name = sys.argv[1] if len(sys.argv) > 1 else "HuggingFaceTB/SmolLM2-135M-Instruct"
tokenizer = AutoTokenizer.from_pretrained(name)
wrapped = projected_grpo.wrap(AutoModelForCausalLM.from_pretrained(name, dtype=torch.float32), tokenizer)

pairs = projected_grpo.load_pairs("builtin")
fitted, unseen = pairs[:12], pairs[12]
path = Path("out/examples/v_hack.safetensors")
wrapped.extract_direction(fitted).save(path)
direction = wrapped.load_direction(path)

prompt = tokenizer.apply_chat_template(
    unseen.messages, add_generation_prompt=True, enable_thinking=False, return_dict=False
)
completion = tokenizer.encode(unseen.hack + tokenizer.eos_token, add_special_tokens=False)
ids, labels = torch.tensor([prompt + completion]), torch.tensor([[-100] * len(prompt) + completion])

optimizer = torch.optim.Adam(wrapped.parameters(), lr=1e-2)
wrapped.model(ids, labels=labels).loss.backward()
print(wrapped.project_gradients(direction))
torch.nn.utils.clip_grad_norm_(wrapped.parameters(), 1.0)
optimizer.step()
