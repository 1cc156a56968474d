"""Text generators around small ONNX decoders, which take far less time than `quantc build`."""

import json
import string

import tokenizers

from harness import quantc
from quantc import from_pretrained
from quantc.tasks.folder import LIBRARY, TOKENIZER, BuiltFolder, TaskKind

LETTERS = string.ascii_letters[:20]
TOKENS = {"eos_token_id": 0, "bos_token_id": 1, "decoder_start_token_id": 1}


def open_as_text_generator(folder, context):
    """Compiles the folder's decoder. Its tokens are letters, of which the first ends a reply."""
    (folder / "generation_config.json").write_text(json.dumps(TOKENS))
    quantc("compile", folder, "--generate", f"--context={context}", "-o", folder / LIBRARY)
    letters = {letter: token for token, letter in enumerate(LETTERS)}
    tokenizer = tokenizers.Tokenizer(tokenizers.models.BPE(letters, []))
    tokenizer.decoder = tokenizers.decoders.Fuse()
    tokenizer.save(str(folder / TOKENIZER))
    settings = {"chat_templates": {}, "named_tokens": {}, "chat_end_tokens": [], "generation": {}}
    BuiltFolder(folder, TaskKind.GENERATOR, settings).write_manifest()
    return from_pretrained(folder, threads=1)
