"""What the commands share: their flags, the engines, and how they measure."""
