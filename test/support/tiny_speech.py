"""Tiny seeded speech models, in folders as transformers saves them."""

import json

import soundfile
import torch
import transformers
from tokenizers.pre_tokenizers import ByteLevel

from quantc.builder.speech.sounds import make_up_sound

RATE = 16000
WINDOW_SECONDS = 2
LANGUAGES = "en", "de", "fr"
_LETTERS = "etaoinshrdlu"


def write_recording(path, seconds=1.5, rate=RATE, seed=0):
    """The format follows from the suffix."""
    soundfile.write(path, make_up_sound(round(seconds * rate), rate, seed), rate)
    return path


def _make_whisper_tokenizer():
    """Bytes, and then special tokens and timestamps in the order of the published vocabulary."""
    vocabulary = {piece: index for index, piece in enumerate(sorted(ByteLevel.alphabet()))}
    tokenizer = transformers.WhisperTokenizer(vocab=vocabulary, merges=[])
    names = "startoftranscript", *LANGUAGES, "translate", "transcribe", "nospeech", "notimestamps"
    tokenizer.add_special_tokens({"extra_special_tokens": [f"<|{name}|>" for name in names]})
    tokenizer.add_tokens([f"<|{step / 50:.2f}|>" for step in range(50 * WINDOW_SECONDS + 1)])
    return tokenizer


def write_whisper(folder, **generation):
    """Its window is 2 s. Its replies are a few phrases of letters, and depend on the sound."""
    tokenizer = _make_whisper_tokenizer()

    def find(name):
        return tokenizer.convert_tokens_to_ids(f"<|{name}|>")

    end, no_timestamps = find("endoftext"), find("notimestamps")
    tokens = {"decoder_start_token_id": find("startoftranscript")}
    tokens |= dict.fromkeys(("bos_token_id", "eos_token_id", "pad_token_id"), end)
    sizes = {"layers": 1, "attention_heads": 2, "ffn_dim": 64}
    config = transformers.WhisperConfig(
        vocab_size=len(tokenizer),
        num_mel_bins=32,
        d_model=32,
        max_source_positions=50 * WINDOW_SECONDS,
        max_target_positions=64,
        init_std=0.3,
        tie_word_embeddings=False,
        begin_suppress_tokens=None,
        **{f"{part}_{name}": sizes[name] for part in ("encoder", "decoder") for name in sizes},
        **tokens,
    )
    # With this seed, replies end before the context is full.
    torch.manual_seed(4)
    model = transformers.WhisperForConditionalGeneration(config)
    with torch.no_grad():
        # Otherwise the many timestamps would together outweigh all text.
        model.proj_out.weight[: no_timestamps + 1] *= 2
    spoken = {*tokenizer.encode(f" {_LETTERS}", add_special_tokens=False), end}
    settings = {
        "max_length": config.max_target_positions,
        "suppress_tokens": sorted(set(range(no_timestamps)) - spoken),
        "begin_suppress_tokens": [*tokenizer.encode(" ", add_special_tokens=False), end],
        "is_multilingual": True,
        "lang_to_id": {f"<|{code}|>": find(code) for code in LANGUAGES},
        "task_to_id": {task: find(task) for task in ("transcribe", "translate")},
        "forced_decoder_ids": [[1, None], [2, find("transcribe")]],
        "no_timestamps_token_id": no_timestamps,
        "max_initial_timestamp_index": 10,
    }
    model.generation_config = transformers.GenerationConfig(**tokens, **settings | generation)
    extractor = transformers.WhisperFeatureExtractor(32, chunk_length=WINDOW_SECONDS)
    for part in model, tokenizer, extractor:
        part.save_pretrained(folder)
    return folder


def write_ctc(folder, family="wav2vec2", **config):
    """`family` is transformers' `model_type`. A frame is 20 ms, as in the published models."""
    folder.mkdir(parents=True, exist_ok=True)
    pieces = "<pad>", "<s>", "</s>", "<unk>", "|", *_LETTERS.upper()
    (folder / "vocab.json").write_text(json.dumps({x: i for i, x in enumerate(pieces)}))
    settings = {
        "vocab_size": len(pieces),
        "hidden_size": 32,
        "num_hidden_layers": 1,
        "num_attention_heads": 2,
        "intermediate_size": 64,
        "conv_dim": (8, 16, 32),
        "conv_kernel": (20, 8, 6),
        "conv_stride": (16, 5, 4),
        "num_conv_pos_embeddings": 8,
        "num_conv_pos_embedding_groups": 2,
    }
    torch.manual_seed(0)
    config = transformers.AutoConfig.for_model(family, **settings | config)
    model = transformers.AutoModelForCTC.from_config(config)
    # Published checkpoints lack this weight, which only training reads.
    del model.base_model.masked_spec_embed
    tokenizer = transformers.Wav2Vec2CTCTokenizer(folder / "vocab.json")
    for part in model, tokenizer, transformers.Wav2Vec2FeatureExtractor():
        part.save_pretrained(folder)
    return folder


def write_moonshine(folder):
    """An encoder-decoder that takes a waveform of any length, and has no timestamps."""
    tokenizer = _make_whisper_tokenizer()
    sizes = {"num_hidden_layers": 1, "num_attention_heads": 2}
    config = transformers.MoonshineConfig(
        vocab_size=len(tokenizer),
        hidden_size=32,
        intermediate_size=64,
        max_position_embeddings=16,
        initializer_range=0.3,
        **{f"{part}_{name}": sizes[name] for part in ("encoder", "decoder") for name in sizes},
    )
    torch.manual_seed(0)
    model = transformers.MoonshineForConditionalGeneration(config)
    for part in model, tokenizer, transformers.Wav2Vec2FeatureExtractor(do_normalize=False):
        part.save_pretrained(folder)
    return folder
