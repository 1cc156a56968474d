"""Text, and what a folder's configuration says about tokens."""

import json

import numpy as np
import pytest
from tokenizers import Tokenizer, models, pre_tokenizers, processors
from tokenizers import decoders as steps

import decoders
import quantc as package
from harness import quantc

SPECIALS = ["<unk>", "<s>", "</s>", "<eot>"]
PIECES = [*SPECIALS, *(f"<0x{n:02X}>" for n in range(256)), "▁", "▁the", "▁cat", "▁sat", "▁on"]
CONTEXT = 32


def make_tokenizer():
    """As SentencePiece: a mark for spaces, a token for each byte, and a start token."""
    tokenizer = Tokenizer(models.Unigram([(x, -1.0) for x in PIECES], 0, byte_fallback=True))
    tokenizer.add_special_tokens(SPECIALS)
    tokenizer.pre_tokenizer = pre_tokenizers.Metaspace(prepend_scheme="first")
    joins = steps.Replace("▁", " "), steps.ByteFallback(), steps.Fuse(), steps.Strip(" ", 1, 0)
    tokenizer.decoder = steps.Sequence(list(joins))
    tokenizer.post_processor = processors.TemplateProcessing("<s> $A", None, [("<s>", 1)])
    return tokenizer


def spell(*parts):
    """Bytes become a token each."""
    names = [[f"<0x{n:02X}>" for n in x] if isinstance(x, bytes) else x.split() for x in parts]
    return [PIECES.index(name) for each in names for name in each]


def write_reciter(folder, table, **files):
    """A decoder whose logits are a row of the table for each position."""
    graph = """(int64[1,n] input_ids, int64[1,n] position_ids, int64[1,p] past) => (logits, present)
        { logits = Gather(table, position_ids) present = Concat<axis=1>(past, input_ids) }"""
    for name, content in files.items():
        (folder / f"{name}.json").write_text(json.dumps(content))
    return decoders.save(folder, "model.onnx", graph, table=np.float32(table))


def load(source, tokenizer=None, **options):
    library = source.with_suffix(".so")
    quantc("compile", source, "--generate", "-o", library, **options)
    return package.Generator(library, tokenizer, threads=1)


def recite(folder, *parts, prompt="<s> ▁the"):
    script = (spell(prompt, *parts) + spell("</s>") * CONTEXT)[1 : CONTEXT + 1]
    config = {"eos_token_id": 2, "n_positions": CONTEXT}
    path = write_reciter(folder, np.eye(len(PIECES))[script], config=config)
    return load(path, make_tokenizer())


@pytest.fixture(scope="module")
def writer(tmp_path_factory):
    folder = tmp_path_factory.mktemp("writer")
    return recite(folder, "▁cat ▁", "é€😀".encode(), "▁sat <eot> ▁on")


def read(writer, *texts):
    state = writer.start()
    for text in texts:
        assert list(writer.stream(text, state=state, max_tokens=0)) == []
    return state.tokens


def test_the_start_token_comes_once(writer):
    assert read(writer, "the", "cat") == spell("<s> ▁the ▁cat")
    assert read(writer, "<s> the") == spell("<s> ▁the")
    assert read(writer, "") == spell("<s>")


def test_saved_truncation_and_padding_are_cleared(tmp_path):
    tokenizer = make_tokenizer()
    tokenizer.enable_truncation(2)
    tokenizer.enable_padding(length=8)
    tokenizer.save(str(tmp_path / "tokenizer.json"))
    library = write_reciter(tmp_path, np.zeros((CONTEXT, len(PIECES))))
    load(library)
    for source in tokenizer, tmp_path / "tokenizer.json":
        other = package.Generator(library.with_suffix(".so"), source)
        assert read(other, "the cat sat") == spell("<s> ▁the ▁cat ▁sat")
    assert tokenizer.truncation and tokenizer.padding


@pytest.mark.parametrize(
    ("stop", "text"),
    [
        ((), " cat é€😀 sat on"),
        ("<eot>", " cat é€😀 sat"),
        (["never", "t<eot>"], " cat é€😀 sa"),
        ("😀 s", " cat é€"),
        (["at", "ca"], " "),
        ("one", " cat é€😀 sat on"),
    ],
)
def test_stop_strings_are_text(writer, stop, text):
    assert "".join(writer.stream("the", stop=stop)) == text


@pytest.mark.parametrize("stop", ["", [2]])
def test_a_stop_that_is_no_text_is_refused(writer, stop):
    with pytest.raises(package.RunError, match="takes text"):
        next(writer.stream("the", stop=stop))


@pytest.mark.parametrize("count", [1, 2, 3, 5])
def test_streams_on_one_state_join_up(writer, count):
    state, text = writer.start(), ""
    while spell("</s>")[0] not in state.tokens:
        prompt = "" if state.tokens else "the"
        text += "".join(writer.stream(prompt, state=state, max_tokens=count))
    assert text == " cat é€😀 sat on"


def test_a_stream_survives_any_bytes(tmp_path):
    writer = recite(tmp_path, b"\n\xe2\x80", "▁cat", b"\xff", "▁sat", "é".encode(), "▁on", b"\xf0")
    text = "".join(writer.stream("the"))
    assert text.replace("\ufffd", "") == "\n cat saté on" and text.endswith("on\ufffd")


def test_a_prompt_that_ends_with_a_replacement_is_not_repeated(tmp_path):
    writer = recite(tmp_path, "▁cat", prompt="<s> ▁the <0xEF> <0xBF> <0xBD>")
    assert "".join(writer.stream("the\ufffd")) == " cat"


@pytest.mark.parametrize(
    "settings",
    [
        {"eos_token_id": [0, 6], "suppress_tokens": [7], "begin_suppress_tokens": [6]},
        {"eos_token_id": 0, "bad_words_ids": [[7, 7], [0], [7, 6, 7], [1, 7]], "bos_token_id": 1},
        {"forced_bos_token_id": 3, "begin_suppress_tokens": [7]},
    ],
)
def test_tokens_are_chosen_as_transformers_chooses_them(tmp_path, settings):
    import torch
    import transformers

    class Reciter(transformers.GPT2LMHeadModel):
        def forward(self, input_ids, **_):
            logits = torch.arange(8.0).expand(*input_ids.shape, 8)
            return transformers.modeling_outputs.CausalLMOutputWithPast(logits=logits)

    tiny = transformers.GPT2Config(
        vocab_size=8, n_layer=0, n_embd=4, n_head=1, bos_token_id=None, eos_token_id=None
    )
    rules = transformers.GenerationConfig(**settings, max_new_tokens=6, use_cache=False)
    expected = Reciter(tiny).generate(torch.tensor([[1]]), rules)[0].tolist()
    table = np.tile(np.arange(8), (CONTEXT, 1))
    model = load(write_reciter(tmp_path, table, generation_config=settings))
    state = model.start()
    reply = list(
        model.generate([] if "bos_token_id" in settings else [1], state=state, max_tokens=6)
    )
    assert state.tokens == expected and reply == [
        x for x in expected[1:] if x not in model.end_tokens
    ]
    assert state.logits.tolist() == list(range(8))


def test_a_setting_that_is_no_token_is_named(tmp_path):
    path = write_reciter(tmp_path, np.eye(4), config={"eos_token_id": "</s>"})
    done = quantc("compile", path, "--generate", "-o", tmp_path / "a.so", status=1)
    assert "'eos_token_id'" in done.stderr


@pytest.mark.parametrize(
    "config",
    [
        {"text_config": {"max_position_embeddings": 77}, "vision_config": {"n_positions": 5}},
        {"decoder": {"n_positions": 77}},
        {"max_seq_len": 77, "limits": [-np.inf, np.inf, np.nan], "note": 'a "NaN" \\'},
    ],
)
def test_the_context_is_found(tmp_path, config):
    (tmp_path / "config.json").write_text(json.dumps(config))
    (inner := tmp_path / "onnx").mkdir()
    write_reciter(inner, np.eye(4)).rename(inner / "model.ONNX")
    for source in ".", "model.ONNX":
        done = quantc("compile", source, "--generate", "--emit", "qc", "-o", "-", cwd=inner)
        assert "qc.context = 77" in done.stdout


@pytest.mark.parametrize(
    ("layers", "flags", "context"), [([], [], 16), ([0], [], 77), ([], ["--context=20"], 20)]
)
def test_the_context_ends_at_a_window_that_the_exporter_lost(tmp_path, layers, flags, context):
    decoder = {"sliding_window": {"window_size": 16, "layers": layers}}
    config = {"model": {"context_length": 77, "decoder": decoder}}
    path = write_reciter(tmp_path, np.eye(4), genai_config=config)
    done = quantc("compile", path, "--generate", *flags, "--emit", "qc", "-o", "-")
    assert f"qc.context = {context}" in done.stdout
    assert ("sliding window" in done.stderr) == (context == 16)


def test_a_reply_that_is_dropped_leaves_its_state_alone(tmp_path):
    generator = recite(tmp_path, "▁cat ▁sat ▁on")
    state = generator.start()
    reply = generator.stream("the", state=state, stop=None)
    assert next(reply) == " cat"
    assert state.copy().tokens == state.tokens == spell("<s> ▁the ▁cat")
    assert next(reply) == " sat"
    state.reset()
    reply.close()
    assert state.tokens == []
    assert "".join(generator.stream("the", state=state)) == " cat sat on"


def test_a_state_has_one_reply_at_a_time(tmp_path):
    generator = recite(tmp_path, "▁cat ▁sat ▁on")
    state = generator.start()
    first, second = generator.stream("the", state=state), generator.stream("", state=state)
    assert next(first) + next(second) == " cat sat"
    with pytest.raises(package.RunError, match="another reply"):
        next(first)
    assert list(second) == [" on"]


def test_a_decoder_with_an_encoder_starts_with_its_own_token(tmp_path):
    decoders.write_translator(tmp_path, is_merged=True)
    (tmp_path / "generation_config.json").write_text('{"decoder_start_token_id": 3}')
    model = load(tmp_path / "decoder_model_merged.onnx", make_tokenizer())
    for text, tokens in ("", [3]), ("<eot>!", [3, 37]), ("</s>", [2]):
        state = model.start([[5, 6]])
        list(model.stream(text, state=state, max_tokens=0))
        assert state.tokens == tokens
