"""Commands that check results. Each module is one, unless its name starts with an underscore."""
