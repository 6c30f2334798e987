"""Uses the page as a person would, and reads back what it shows."""

import base64
import io

import numpy as np
from PIL import ExifTags, Image
from playwright.sync_api import expect

from tests.support.images import avif
from tests.support.pictures import picture

PATIENCE_MS = 120_000
TOKEN = "s3cret-of-the-page"
ODD_MODEL = '<img src=x onerror=alert(1)> it\'s "$(touch ran)" `a` \\n 100%s &b=1+2#é'
ODD_LABEL = "<img src=x onerror=alert(2)>&amp;"

# Where the boxes are on the screen, as fractions of where the picture is.
BOXES_ON_SCREEN = """() => {
  const canvas = document.querySelector("#image");
  const picture = (canvas.hidden ? canvas.parentNode : canvas).getBoundingClientRect();
  return [...document.querySelectorAll("#shapes rect")].map((rect) => {
    const { x, y, width, height } = rect.getBBox();
    return [[x, y], [x + width, y + height]].flatMap((corner) => {
      const at = new DOMPoint(...corner).matrixTransform(rect.getScreenCTM());
      return [(at.x - picture.x) / picture.width, (at.y - picture.y) / picture.height];
    });
  });
}"""


def encoded(image_format="PNG", orientation=None, seed=0, size=(320, 240)):
    if image_format == "AVIF":
        return avif(picture(seed, *size), orientation or 1)
    options = {}
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][ExifTags.Base.Orientation] = orientation
    file = io.BytesIO()
    Image.fromarray(picture(seed, *size)).save(file, image_format, **options)
    return file.getvalue()


def assert_same_rows(actual, expected, tolerance):
    """Each row of either array is near one of the other, and there are as many."""
    assert len(actual) == len(expected) > 0
    distances = np.abs(np.array(actual)[:, None] - np.array(expected)[None]).max(axis=2)
    assert distances.min(axis=0).max() < tolerance
    assert distances.min(axis=1).max() < tolerance


class Tab:
    def __init__(self, page):
        self.page = page
        self.errors = []
        page.on("pageerror", lambda error: self.errors.append(error))

    def __getitem__(self, selector):
        return self.page.locator(selector)

    def open(self, address, token=None):
        self.page.goto(address)
        if token:
            self.sign_in(token)
        expect(self["#snippet"]).to_contain_text("boxserve")
        return self

    def sign_in(self, token):
        self.page.get_by_label("Token", exact=True).fill(token)
        self.page.keyboard.press("Enter")

    def settle(self):
        self.page.wait_for_selector("#viewer[aria-busy=false]")

    def pick(self, content, name="photo.png"):
        self["#file"].set_input_files({"name": name, "mimeType": "", "buffer": content})
        self.settle()

    def set(self, label, value):
        control = self["#options"].get_by_label(label)
        if isinstance(value, bool):
            control.set_checked(value)
        elif isinstance(value, str):
            control.select_option(value)
        else:
            control.fill(str(value))
        self.settle()

    def pixels(self, canvas):
        address = self[canvas].evaluate("canvas => canvas.toDataURL()")
        return np.asarray(Image.open(io.BytesIO(base64.b64decode(address.split(",")[1]))))

    def assert_shows(self, found):
        """The boxes on the screen, and the list beside them, are those of a client's result."""
        size = [found.image_width, found.image_height] * 2
        boxes = np.array(self.page.evaluate(BOXES_ON_SCREEN)).reshape(-1, 4) * size
        assert_same_rows(boxes, found.boxes, tolerance=0.1)
        assert self["#detections .label"].all_text_contents() == list(found.labels)
        scores = [float(text) for text in self["#detections .score"].all_text_contents()]
        np.testing.assert_allclose(scores, found.scores, atol=0.0051)
