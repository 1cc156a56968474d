"""What a decoder starts from."""

import numpy as np
import transformers

from common.measure import Array
from inputs.synthetic import SAMPLE_RATE, speak

WHISPER_TASK = "<|startoftranscript|><|en|><|transcribe|><|notimestamps|>"
# The encoder's inputs, and the decoder's first tokens.
Request = tuple[list[Array], list[int]]


def make_request(name: str, text: str) -> Request:
    """Has the hub's model `name` transcribe, translate or continue the text."""
    encode = transformers.AutoTokenizer.from_pretrained(name).encode
    config = transformers.AutoConfig.from_pretrained(name)
    if config.model_type == "whisper":
        extract = transformers.WhisperFeatureExtractor.from_pretrained(name)
        features = extract(speak(text, 30) / 10, sampling_rate=SAMPLE_RATE).input_features
        return [np.array(features)], encode(WHISPER_TASK, add_special_tokens=False)
    if config.is_encoder_decoder:
        ids = np.array([encode(f"Translate to German: {text}")])
        return [ids], [config.decoder_start_token_id]
    return [], encode(text)[:8]
