"""The parts of a transcriber: recordings, the two ways to decode them, and transcripts."""
