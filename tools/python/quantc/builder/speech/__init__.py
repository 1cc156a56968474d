"""The parts of the transcriber's recipe."""
