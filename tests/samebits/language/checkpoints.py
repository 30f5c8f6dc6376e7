"""Tiny random checkpoints, written by `transformers`. They have the same sizes, so that they share compiled code."""

import numpy as np
import torch
import transformers
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors

VOCABULARY, START, STOP = 258, 256, 257
SIZES = {
    "vocab_size": VOCABULARY,
    "hidden_size": 64,
    "intermediate_size": 96,
    "num_hidden_layers": 2,
    "num_attention_heads": 4,
    "num_key_value_heads": 2,
    "max_position_embeddings": 512,
    "bos_token_id": START,
    "eos_token_id": STOP,
}
TEMPLATE = """{{ bos_token }}{% for message in messages %}
  {% if message.role == 'tool' %}{{ raise_exception('no tools here') }}{% endif %}
[{{ message.role }}] {{ message.content | tojson }}{{ eos_token }}
{% endfor %}{% if add_generation_prompt %}[assistant]{% endif %}"""


def token_ids(count, seed=0):
    return np.random.default_rng(seed).integers(0, 256, count).tolist()


def write_checkpoint(folder, kind="llama", dtype="bfloat16", saving=None, **settings):
    torch.manual_seed(0)
    model = transformers.AutoModelForCausalLM.from_config(transformers.AutoConfig.for_model(kind, **SIZES | settings))
    with torch.no_grad():  # as initialised, biases are zero, norms are one and attention is nearly uniform
        for name, weight in model.named_parameters():
            weight.normal_(1.0 if "norm" in name else 0.0, 0.15)
    model.to(getattr(torch, dtype)).save_pretrained(folder, **saving or {})
    _byte_tokenizer().save_pretrained(folder)
    return folder


def peer_logits(model, tokens):
    with torch.no_grad():
        peer = transformers.AutoModelForCausalLM.from_pretrained(model, dtype=torch.float32)
        return peer(torch.tensor([tokens])).logits[0].numpy()


def mean_divergence(expected, actual):
    p, q = (torch.from_numpy(each).double().log_softmax(-1) for each in (expected, actual))
    return float((p.exp() * (p - q)).sum(-1).mean())


def _byte_tokenizer():
    tokenizer = Tokenizer(models.BPE({c: n for n, c in enumerate(sorted(pre_tokenizers.ByteLevel.alphabet()))}, []))
    tokenizer.pre_tokenizer, tokenizer.decoder = pre_tokenizers.ByteLevel(add_prefix_space=False), decoders.ByteLevel()
    tokenizer.add_special_tokens(["<s>", "</s>"])
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", special_tokens=[("<s>", START)])
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer, bos_token="<s>", eos_token="</s>", chat_template=TEMPLATE
    )
