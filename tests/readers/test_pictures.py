import io

import pytest
from PIL import ExifTags, Image, ImageFilter, PngImagePlugin

from sandgate_readers import ocr, pictures
from sandgate_readers.parts import File, Unread
from tests.support import documents
from tests.support.documents import picture_of, saved
from tests.support.searching import places, search

NAME = "Zoë Müller"
ICON = Image.effect_noise((32, 32), 60)


def whys(content):
    return [gap.why for gap in search(content, NAME)[1]]


def a_screenshot():
    screen = Image.new("L", (1200, 700), "white")
    screen.paste(30, (0, 0, 400, 700))
    screen.paste(picture_of(NAME, size=14, ink=150, paper=30), (20, 50))
    screen.paste(picture_of("grey@example.org", size=14, ink=150), (500, 50))
    screen.paste(picture_of("A black heading", size=24), (500, 200))
    return screen


@pytest.mark.slow
@pytest.mark.parametrize("form", ["GIF", "BMP", "WEBP", "AVIF", "JPEG2000", "PPM"])
def test_the_less_common_formats(form):
    assert places(saved(picture_of(NAME), form), NAME) == ["f"]


@pytest.mark.slow
@pytest.mark.parametrize(
    "picture",
    [
        picture_of(NAME, size=11),
        picture_of(NAME, ink="white", paper="black", size=60),
        picture_of(NAME, ink=20, paper=110),
        picture_of(NAME, mode="RGBA", ink="black", paper=(0, 0, 0, 0)),
        picture_of(NAME, mode="RGBA", ink="white", paper=(255, 255, 255, 0)),
        picture_of(NAME, ink=40).convert("I").point(lambda shade: shade * 257).convert("I;16"),
        picture_of(NAME).rotate(90, expand=True),
        picture_of(NAME).rotate(180),
    ],
    ids=["small", "light on dark", "dim", "black on clear", "white on clear", "16 bits", "on its side", "upside down"],
)
def test_text_is_read_however_it_is_shown(picture):
    assert places(saved(picture, "PNG"), NAME) == ["f"]


@pytest.mark.slow
@pytest.mark.parametrize("degrees", [30, 45, 115, 200, 320])
def test_tilted_print_is_read(degrees):
    note = picture_of(f"Delivery note for our customer\n{NAME}", ink=30, paper=235)
    tilted = note.rotate(degrees, Image.Resampling.BICUBIC, expand=True, fillcolor=235)
    assert places(saved(tilted, "JPEG"), NAME) == ["f"]


@pytest.mark.slow
def test_slanting_lines_without_text_are_not_listed():
    fence = Image.new("L", (600, 600), 200)
    for top in range(0, 600, 40):
        fence.paste(60, (0, top, 600, top + 6))
    assert whys(saved(fence.rotate(55, fillcolor=200), "JPEG")) == []


@pytest.mark.slow
def test_grey_text_in_light_and_dark_panels():
    assert places(saved(a_screenshot(), "PNG"), NAME, "grey@example.org") == ["f", "f"]


@pytest.mark.slow
def test_names_with_accents_survive():
    names = ["José Núñez", "François Lefèvre", "Søren Kjærgaard", "João Conceição", "Jürgen Weiß"]
    assert len(places(saved(picture_of("\n".join(names)), "PNG"), *names)) == len(names)


@pytest.mark.slow
def test_a_photo_is_turned_as_its_camera_says():
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 2
    mirrored = picture_of(NAME).transpose(Image.Transpose.FLIP_LEFT_RIGHT)
    assert places(saved(mirrored, "JPEG", exif=exif), NAME) == ["f"]


@pytest.mark.slow
@pytest.mark.parametrize(("form", "place"), [("TIFF", "page 2 in f"), ("GIF", "frame 2 in f")])
def test_each_page_and_frame_is_read(form, place):
    second = picture_of(NAME)
    first = Image.new("L", second.size, "white")
    assert places(saved(first, form, save_all=True, append_images=[second]), NAME) == [place]


@pytest.mark.slow
def test_text_that_cannot_be_made_out_is_listed():
    blurred = picture_of(f"Dear {NAME}, thank you for your letter\n" * 4).filter(ImageFilter.GaussianBlur(4))
    assert whys(saved(blurred, "PNG")) == [ocr.ILLEGIBLE]


@pytest.mark.slow
def test_a_picture_without_text_counts_as_read():
    assert whys(saved(Image.radial_gradient("L"), "PNG")) == []


def test_without_tesseract_a_picture_is_listed_but_an_icon_is_not(monkeypatch):
    monkeypatch.setattr(ocr, "program", lambda: None)

    def unread(picture):
        parts = pictures.read(File("", io.BytesIO(saved(picture, "PNG"))))
        return [part.why for part in parts if isinstance(part, Unread)]

    assert unread(picture_of(NAME)) == [ocr.NO_TESSERACT]
    assert unread(ICON) == []


def test_a_long_animation_is_listed():
    frames = [Image.new("L", (60, 60), shade) for shade in range(pictures.MAX_ANIMATION_FRAMES + 1)]
    assert whys(saved(frames[0], "GIF", save_all=True, append_images=frames[1:])) == [pictures.LONG_ANIMATION]


def test_a_picture_with_too_many_pixels_is_listed():
    assert whys(saved(Image.new("1", (10_001, 10_000)), "PNG")) == [pictures.TOO_LARGE]


def with_exif(tag, value):
    exif = Image.Exif()
    exif[tag] = value
    return {"exif": exif}


def with_compressed_text():
    chunks = PngImagePlugin.PngInfo()
    chunks.add_text("Author", NAME, zip=True)
    return {"pnginfo": chunks}


@pytest.mark.parametrize(
    ("form", "options"),
    [
        ("JPEG", with_exif(ExifTags.Base.Artist, NAME.encode())),
        ("JPEG", with_exif(ExifTags.Base.XPAuthor, NAME.encode("utf-16-le"))),
        ("JPEG", with_exif(ExifTags.IFD.Exif, {ExifTags.Base.UserComment: b"UNICODE\0" + NAME.encode("utf-16-be")})),
        ("JPEG", {"comment": NAME}),
        ("WEBP", {"xmp": f"<x>{NAME}</x>".encode()}),
        ("PNG", with_compressed_text()),
    ],
)
def test_metadata_is_searched(form, options):
    assert set(places(saved(ICON, form, **options), NAME)) == {"the metadata in f"}


@pytest.mark.parametrize("form", ["PNG", "JPEG", "GIF", "WEBP", "BMP"])
def test_what_follows_a_picture_is_read(form):
    content = saved(ICON, form) + documents.an_rtf(NAME)
    assert places(content, NAME) == ["paragraph 1 in the data after the picture in f"]
