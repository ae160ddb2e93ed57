"""Makes the calls of a transcript file again, one `generate` at a time. Usage: generate_loop.py MODEL PRECISION FILE"""

import json
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

name, precision, path = sys.argv[1:]
tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name, dtype=precision)
with open(path) as file, torch.inference_mode():
    for call in (call for line in file for case in json.loads(line)["cases"] for call in case["calls"]):
        prompt = tokenizer.apply_chat_template(call["messages"], add_generation_prompt=True, return_tensors="pt")
        # The same number of tokens, so that both sides do the same work even where rounding picks another word.
        tokens = call["output_tokens"]
        model.generate(**prompt, do_sample=False, min_new_tokens=tokens, max_new_tokens=tokens)
