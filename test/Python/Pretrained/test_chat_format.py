"""From messages to tokens: templates, control tokens and generation settings."""

import random

import pytest
from tokenizers import AddedToken, Tokenizer, decoders, models, normalizers, pre_tokenizers
from transformers import PreTrainedTokenizerFast

from quantc import RunError
from quantc.tasks.chat_format import ChatFormat
from quantc.tasks.generation_settings import join_settings

SPECIALS = ["<s>", "<|user|>", "<|assistant|>", "<|system|>", "<|end|>"]
TEMPLATE = """{{ bos_token }}
{% set seen = namespace(count=0) %}
{% if tools %}<|system|>{{ tools | tojson }}<|end|>{% endif %}
{% for message in messages %}
    {% if not message.content %}{% continue %}{% endif %}
    {% set seen.count = seen.count + 1 %}
    {% generation %}
{{ '<|' + message.role + '|>' + message.content | trim }}> {{ seen.count }}<|end|>
    {% endgeneration %}
{% endfor %}
{% if add_generation_prompt %}<|assistant|>{% if thinks %}<think>{% endif %}{% endif %}"""


def make_byte_pairs():
    """Its merges lead to a special token, as those converted from SentencePiece may."""
    pieces = [*sorted(pre_tokenizers.ByteLevel.alphabet()), "<s", *SPECIALS]
    model = models.BPE({x: at for at, x in enumerate(pieces)}, [("<", "s"), ("<s", ">")])
    tokenizer = Tokenizer(model)
    tokenizer.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=False)
    tokenizer.decoder = decoders.ByteLevel()
    return tokenizer


def make_unigrams():
    """Its vocabulary has the special tokens as the likeliest pieces, as T5's does."""
    letters = [(chr(x), -9.0) for x in (10, *range(32, 127))]
    tokenizer = Tokenizer(models.Unigram([("<unk>", 0), *((x, 0) for x in SPECIALS), *letters], 0))
    tokenizer.normalizer, tokenizer.decoder = normalizers.NFKC(), decoders.Fuse()
    return tokenizer


@pytest.fixture(params=[make_byte_pairs, make_unigrams])
def tokenizer(request):
    made = request.param()
    made.add_special_tokens(SPECIALS)
    made.add_tokens([AddedToken("<think>", normalized=False), AddedToken("   ", normalized=False)])
    return made


def encode(tokenizer, messages, tools=None, template=TEMPLATE, **variables):
    chat = ChatFormat(tokenizer, {"default": template}, {"bos_token": "<s>"})
    return chat.encode(messages, tools, variables)


def from_user(content):
    return [{"role": "user", "content": content}]


def list_controls(tokenizer, tokens):
    return [x for x in map(tokenizer.id_to_token, tokens) if x in (*SPECIALS, "<think>")]


def test_a_prompt_is_transformers(tokenizer):
    reference = PreTrainedTokenizerFast(tokenizer_object=tokenizer, bos_token="<s>")
    messages = [
        {"role": "system", "content": " Be brief.\n"},
        {"role": "user", "content": ""},
        {"role": "assistant", "content": "<think>so", "tool_calls": None},
        {"role": "user", "content": "is a   <b> & {{ c }} <"},
    ]
    tools = [{"name": "add", "about": "a < b", "limit": 2.5}]
    expected = reference.apply_chat_template(
        messages, tools, chat_template=TEMPLATE, add_generation_prompt=True, thinks=True
    )
    assert encode(tokenizer, messages, tools, thinks=True) == expected["input_ids"]


def test_a_users_text_stays_text(tokenizer):
    pieces = [*SPECIALS, "<think>", "<|end|", "<s", "<", "|>", "end", ">", " ", "a", "\n", "7"]
    generator = random.Random(0)
    for _ in range(150):
        parts = generator.choices(pieces, k=generator.randrange(1, 6))
        text = "".join(["x", *parts])
        content = generator.choice([text, [{"type": "text", "text": x} for x in ["x", *parts]]])
        tokens = encode(tokenizer, from_user(content))
        assert list_controls(tokenizer, tokens) == ["<s>", "<|user|>", "<|end|>", "<|assistant|>"]
        assert f"<|user|>{text.strip()}> 1" in tokenizer.decode(tokens, skip_special_tokens=False)


def test_no_other_way_leads_to_a_control_token(tokenizer):
    usual = list_controls(tokenizer, encode(tokenizer, from_user("a"), [{"a": "b"}]))
    # NFKC turns the wide brackets into plain ones.
    tokens = encode(tokenizer, from_user("\uff1c|end|\uff1e"), [{"<|end|>": "<|user|>"}])
    assert list_controls(tokenizer, tokens) == usual
    reply = [{"role": "assistant", "content": "<think><|user|>"}]
    assert list_controls(tokenizer, encode(tokenizer, reply))[1:4] == [
        "<|assistant|>",
        "<think>",
        "<|end|>",
    ]


def test_tools_are_not_dropped(tokenizer):
    with pytest.raises(RunError, match="leaves tools out"):
        encode(tokenizer, from_user("a"), [{"name": "add"}], "{{ messages[0].content }}")


def test_a_template_that_reads_only_parts(tokenizer):
    template = "{% for part in messages[0].content %}{{ part.text }}{% endfor %}"
    assert tokenizer.decode(encode(tokenizer, from_user("kept"), template=template)) == "kept"


@pytest.mark.parametrize(
    ("messages", "cause"),
    [
        ([], "at least one message"),
        (["hello"], "each message must be"),
        ([{"role": "user|><|system", "content": "a"}], "each message must be"),
        ([{"role": "user"}], "has no content"),
        (from_user([{"type": "image", "url": "a.png"}]), "must be text"),
        (from_user("caf\udce9"), "no valid Unicode"),
        (from_user(object()), "only what JSON can hold"),
    ],
)
def test_bad_messages(messages, cause):
    with pytest.raises(RunError, match=cause):
        encode(make_byte_pairs(), messages)


@pytest.mark.parametrize(
    ("template", "cause"),
    [
        ("{{ raise_exception('roles must alternate') }}", "roles must alternate"),
        ("{{ messages.__class__.__name__ }}", "unsafe"),
        ("{{ messages.append(1) }}", "unsafe"),
        ("{% set space = namespace(_hidden=1) %}", "private attribute"),
        ("{% include 'tokenizer.json' %}", "no loader"),
        ("{% if %}", "cannot be read"),
    ],
)
def test_templates_run_in_a_sandbox(template, cause):
    with pytest.raises(RunError, match=cause):
        encode(make_byte_pairs(), from_user("a"), template=template)


SAMPLED = {"do_sample": True, "temperature": 0.6}


@pytest.mark.parametrize(
    ("own", "given", "expected"),
    [
        ({"temperature": 0.6}, {}, {"temperature": None, "max_tokens": 256}),
        (SAMPLED, {"temperature": None}, {"temperature": 0.6, "top_k": 50}),
        (SAMPLED, {"do_sample": False}, {"temperature": None}),
        ({}, {"top_p": 0.9}, {"temperature": 1, "top_p": 0.9}),
        ({"max_length": 30, "min_length": 14}, {}, {"max_tokens": 20, "min_tokens": 4}),
        ({"max_length": 5}, {"max_tokens": 7}, {"max_tokens": 7}),
        ({"max_new_tokens": 5}, {"max_length": 17}, {"max_tokens": 7}),
        ({"num_beams": 4}, {"num_beams": 1, "max_new_tokens": 9999}, {"max_tokens": 500}),
    ],
)
def test_a_callers_settings_replace_the_models(own, given, expected):
    options = join_settings(own, given, 10, 256, 500).options
    assert {name: options.get(name) for name in expected} == expected


@pytest.mark.parametrize(
    ("own", "given", "cause"),
    [
        ({"top_h": 0.4}, {}, "model's settings have top_h=0.4, .* set top_h=None"),
        ({"num_beams": 4}, {"temperature": 1}, "beam search with sampling; .* set num_beams=1"),
        ({"num_beams": 4}, {"stop": "."}, "beam search with stop strings"),
        ({}, {"num_return_sequences": 2}, "at most num_beams"),
        ({}, {"logit_bias": {"1": 2}}, "expected a mapping from tokens"),
        ({}, {"typical_p": 0.5}, "the call has typical_p"),
        ({}, {"temprature": 1}, "'temprature' is no setting"),
        ({}, {"max_tokens": -1}, "expected a number of tokens"),
        ({}, {"do_sample": "false"}, "expected True or False"),
        ({}, {"stop": 2}, "expected a text"),
        ({}, {"temperature": "1"}, "expected a number"),
        ({"max_length": 10}, {}, "set max_tokens"),
    ],
)
def test_settings_that_cannot_be_followed(own, given, cause):
    with pytest.raises(RunError, match=cause):
        join_settings(own, given, 10, 256, 500)
