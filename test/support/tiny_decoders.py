"""Tiny decoders and encoder-decoders with seeded weights, in folders as transformers saves them."""

import tokenizers
import torch
import transformers
from tokenizers import decoders, models, pre_tokenizers, processors

PAD, END, START, TURN = "<|pad|>", "<|im_end|>", "<|start|>", "<|im_start|>"
SPECIAL_TOKENS = PAD, END, START, TURN
VOCABULARY, CONTEXT = 288, 512
CHAT_TEMPLATE = (
    "{% for message in messages %}"
    "<|im_start|>{{ message['role'] }}\n{{ message['content'] }}<|im_end|>\n"
    "{% endfor %}"
    "{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}"
)

# A family takes those of these settings that its configuration has.
_SIZES = {
    "vocab_size": VOCABULARY,
    "max_position_embeddings": CONTEXT,
    "hidden_size": 64,
    "head_dim": 16,
    "d_kv": 16,
    "num_key_value_heads": 2,
    **dict.fromkeys(("intermediate_size", "d_ff", "encoder_ffn_dim", "decoder_ffn_dim"), 128),
    **dict.fromkeys(("num_attention_heads", "decoder_attention_heads"), 4),
    **dict.fromkeys(("num_hidden_layers", "num_decoder_layers", "decoder_layers"), 2),
    # With transformers' own small weights, attention would weigh all keys alike.
    **dict.fromkeys(("initializer_range", "init_std"), 0.1),
}
_TOKENS = {"pad_token_id": 0, "eos_token_id": 1, "bos_token_id": 2}


def make_tokenizer(*, adds_end=False):
    """Has the special tokens, and then one for each byte. An encoder needs END after its text."""
    words = *SPECIAL_TOKENS, *sorted(pre_tokenizers.ByteLevel.alphabet())
    tokenizer = tokenizers.Tokenizer(models.BPE({x: i for i, x in enumerate(words)}, []))
    tokenizer.add_special_tokens(list(SPECIAL_TOKENS))
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False)
    tokenizer.decoder = decoders.ByteLevel()
    if adds_end:
        tokenizer.post_processor = processors.TemplateProcessing(
            single=f"$A {END}", special_tokens=[(END, words.index(END))]
        )
    return transformers.PreTrainedTokenizerFast(
        tokenizer_object=tokenizer,
        pad_token=PAD,
        eos_token=END,
        bos_token=START,
        chat_template=None if adds_end else CHAT_TEMPLATE,
    )


def make_model(family="llama", **config):
    """`family` is a `model_type`, and `config` overrides the tiny sizes."""
    kind = transformers.CONFIG_MAPPING[family]
    defaults = kind()
    fields = defaults.to_dict()
    renamed = {kind.attribute_map.get(name, name): size for name, size in _SIZES.items()}
    settings = {name: size for name, size in renamed.items() if name in fields} | _TOKENS
    auto_class = transformers.AutoModelForCausalLM
    if defaults.is_encoder_decoder:
        settings["decoder_start_token_id"] = _TOKENS["bos_token_id"]
        auto_class = transformers.AutoModelForSeq2SeqLM
    with torch.random.fork_rng(devices=()):
        torch.manual_seed(0)
        model = auto_class.from_config(kind(**settings | config), attn_implementation="eager")
        # Norms start as ones and biases as zeros, which would hide a lost one.
        for parameter in model.parameters():
            if parameter.dim() == 1:
                parameter.data += 0.1 * torch.randn_like(parameter)
    return model.eval()


def write_decoder(folder, family="llama", dtype=None, **config):
    model = make_model(family, **config)
    (model.to(dtype) if dtype else model).save_pretrained(folder)
    make_tokenizer(adds_end=model.config.is_encoder_decoder).save_pretrained(folder)
    return folder
