"""Text, speech and images for the models."""
