"""Judges the pairs of a transcript file again, one forward pass for each order, and writes the verdicts to loop.txt.

Usage: logprob_loop.py MODEL PRECISION FILE [POSITIONS], where POSITIONS limits the logits to so many last ones
"""

import json
import sys

import torch
from transformers import AutoModelForCausalLM, AutoTokenizer

name, precision, path, *positions = sys.argv[1:]
fewer = {"logits_to_keep": int(positions[0])} if positions else {}
tokenizer, model = AutoTokenizer.from_pretrained(name), AutoModelForCausalLM.from_pretrained(name, dtype=precision)
texts = [text.strip() for text in tokenizer.batch_decode([[number] for number in range(len(tokenizer))])]
letters = [[number for number, text in enumerate(texts) if text == letter] for letter in "ABC"]


def chances(call):
    *asked, stem = call["messages"]
    text = tokenizer.apply_chat_template(asked, tokenize=False, add_generation_prompt=True) + stem["content"]
    prompt = tokenizer(text, add_special_tokens=False, return_tensors="pt")
    found = model(**prompt, **fewer).logits[0, -1].float().softmax(-1)
    return torch.stack([found[tokens].sum() for tokens in letters])


with open(path) as file, open("loop.txt", "w") as verdicts, torch.inference_mode():
    for line in file:
        given, swapped = map(chances, json.loads(line)["cases"][0]["calls"])
        print(("a", "b", "tie")[(given * swapped[[1, 0, 2]]).argmax()], file=verdicts)
