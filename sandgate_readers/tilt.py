"""Finding the angle of a picture's lines of text. Tesseract overlooks lines that are tilted by over 15° or so."""

import collections
import math
import random
import re
import statistics

from PIL import Image, ImageOps

LONGEST_SIDE = 800
SAMPLED_POINTS = 2000
BAND_PIXELS = 2
PEAK_DEGREES = 10  # an angle counts only if it is the best for so far on either side
MIN_PROMINENCE = 2.5  # times the usual sharpness, which is all that a picture without lines has
INK = re.compile(rb"[\x30-\xff]")


def line_angles(page: Image.Image) -> list[int]:
    """Return the turns, from 0° to 179°, that would level lines of dark ink on white. The clearest is first."""
    points = _ink_points(page)
    if not points:
        return []
    sharpness = [_sharpness(points, degrees) for degrees in range(180)]
    least = MIN_PROMINENCE * statistics.median(sharpness)
    angles = []
    for degrees, score in enumerate(sharpness):
        nearby = [sharpness[(degrees + step) % 180] for step in range(-PEAK_DEGREES, PEAK_DEGREES + 1)]
        if score > least and score == max(nearby):
            angles.append(degrees)
    return sorted(angles, key=lambda degrees: -sharpness[degrees])


def _ink_points(page: Image.Image) -> list[tuple[float, float]]:
    ink = ImageOps.invert(page)
    ink = ink.crop(ink.getbbox())
    ink.thumbnail((LONGEST_SIDE, LONGEST_SIDE), Image.Resampling.BOX)
    offsets = [pixel.start() for pixel in INK.finditer(ink.tobytes())]
    chance = random.Random(0)  # so that a picture is always read the same
    offsets = chance.sample(offsets, min(len(offsets), SAMPLED_POINTS))
    # Each point is moved within its pixel, or the grid of pixels would itself make lines.
    return [(offset % ink.width + chance.random(), offset // ink.width + chance.random()) for offset in offsets]


def _sharpness(points: list[tuple[float, float]], degrees: int) -> int:
    """Return how abruptly the amount of ink changes from the top to the bottom, once the points are turned."""
    sine = math.sin(math.radians(degrees)) / BAND_PIXELS
    cosine = math.cos(math.radians(degrees)) / BAND_PIXELS
    bands = collections.Counter([math.floor(y * cosine - x * sine) for x, y in points])
    return sum((bands[band] - bands[band + 2]) ** 2 for band in range(min(bands) - 2, max(bands) + 1))
