"""Real inputs from packages: Debian's fortunes and MATE wallpapers, and scikit-image's photographs.

A function that takes two counts returns samples for calibration, and others that are held out.
"""

import random
import re
from importlib import resources
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw

from common.measure import Array
from inputs import synthetic

FORTUNES = Path("/usr/share/games/fortunes")
WALLPAPERS = Path("/usr/share/backgrounds/mate/nature")
PHOTOGRAPHS = (
    "astronaut.png",
    "chelsea.png",
    "coffee.png",
    "motorcycle_left.png",
    "rocket.jpg",
    "camera.png",
    "coins.png",
    "clock_motion.png",
)
IMAGENET_MEAN, IMAGENET_DEVIATION = (0.485, 0.456, 0.406), (0.229, 0.224, 0.225)


def texts(calibration: int, held_out: int) -> tuple[list[str], list[str]]:
    topics = ("people", "politics", "literature", "science", "wisdom", "work", "education")
    entries = (each for name in topics for each in (FORTUNES / name).read_text().split("\n%\n"))
    usable = sorted({" ".join(entry.split()) for entry in entries if 60 <= len(entry) <= 240})
    chosen = random.Random(0).sample(usable, calibration + held_out)
    return chosen[:calibration], chosen[calibration:]


def sentences(count: int) -> list[str]:
    files = sorted(path.with_suffix("") for path in FORTUNES.glob("*.dat"))
    text = " ".join(" ".join(path.read_text().split()) for path in files)
    found = {each for each in re.findall(r"[A-Z][^.?!%]*[.?!]", text) if 30 <= len(each) <= 120}
    return random.Random(0).sample(sorted(found), count)


def utterances(calibration: int, held_out: int) -> tuple[list[Array], list[Array]]:
    """The first three seconds of each text, spoken."""
    first, second = texts(calibration, held_out)
    return [synthetic.speak(text, 3) for text in first], [
        synthetic.speak(text, 3) for text in second
    ]


def _print_line(text: str, rng: random.Random) -> Array:
    paper, ink = (tuple(rng.randrange(low, low + 100) for _ in "RGB") for low in (156, 0))
    size = rng.randrange(14, 30)
    line = Image.new("RGB", (10 * size, size * 3 // 2), paper)
    ImageDraw.Draw(line).text((2, size // 8), text[:20], ink, font_size=size)
    pixels: Array = np.asarray(line.resize((320, 48))) / 127.5 - 1
    return pixels.transpose(2, 0, 1).astype(np.float32)


def printed_lines(calibration: int, held_out: int) -> tuple[list[Array], list[Array]]:
    """The start of each text, in varying sizes and colours, as PaddleOCR's recognizer takes it."""
    rng, (first, second) = random.Random(0), texts(calibration, held_out)
    return [_print_line(text, rng) for text in first], [_print_line(text, rng) for text in second]


def _crop(image: Image.Image, rng: random.Random) -> Array:
    side = min(image.size) * rng.uniform(0.4, 1)
    left, top = (rng.uniform(0, length - side) for length in image.size)
    box = left, top, left + side, top + side
    pixels = np.asarray(image.resize((224, 224), box=box, reducing_gap=2)) / 255
    normal: Array = (pixels - IMAGENET_MEAN) / IMAGENET_DEVIATION
    return normal.transpose(2, 0, 1).astype(np.float32)


def crops(calibration: int, held_out: int) -> tuple[list[Array], list[Array]]:
    """The two sets are cropped from different images."""
    folder = str(resources.files("skimage.data"))
    paths = [*sorted(WALLPAPERS.glob("*.jpg")), *(Path(folder, name) for name in PHOTOGRAPHS)]
    images, rng = [Image.open(path).convert("RGB") for path in paths], random.Random(0)

    def take(sources: list[Image.Image], count: int) -> list[Array]:
        return [_crop(sources[index % len(sources)], rng) for index in range(count)]

    return take(images[::3], calibration), take(images[1::3] + images[2::3], held_out)
