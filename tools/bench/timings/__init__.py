"""Commands that measure speed. Each module is one, unless its name starts with an underscore."""
