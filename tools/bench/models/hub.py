"""The names, on Hugging Face's hub, of the models that several commands use."""

BERT = "google-bert/bert-base-uncased"
MINILM = "sentence-transformers/all-MiniLM-L6-v2"
MINILM_ONNX = "Xenova/all-MiniLM-L6-v2"
SMOL = "HuggingFaceTB/SmolLM2-135M-Instruct"
WAV2VEC2 = "facebook/wav2vec2-base-960h"
WHISPER_TINY, WHISPER_BASE = "openai/whisper-tiny", "openai/whisper-base"
PIPER, PIPER_VOICE = "rhasspy/piper-voices", "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx"
