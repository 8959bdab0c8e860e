"""Working on the review page as a person does, in Chromium."""

import base64
import csv
import io
from pathlib import Path

import numpy as np
from PIL import Image


class Visit:
    """An open page, with what it has requested and what has gone wrong in it."""

    def __init__(self, context, folder):
        self.page = context.new_page()
        self.requests, self.faults = [], []
        self.page.on("request", lambda request: self.requests.append(request.url))
        self.page.on("pageerror", lambda error: self.faults.append(str(error)))
        self.page.on("dialog", self.answer)
        self.page.on("console", lambda m: m.type == "error" and self.faults.append(m.text))
        self.page.goto(Path(folder, "index.html").resolve().as_uri())

    def answer(self, dialog):
        """Give no name when the page asks for one. Any other dialog is a fault."""
        if not dialog.message.startswith("Your name"):
            self.faults.append(dialog.message)
        dialog.accept()

    def type(self, id, text):
        self.page.fill(f"#{id}", text)
        self.page.press(f"#{id}", "Enter")

    def open(self, video):
        self.page.select_option("#videos", label=video)

    def press_at(self, share, *keys):
        """Go to a share of the video's length, and press keys there."""
        self.click(share, ".ruler")
        self.press(*keys)

    def place(self, share, row=".editable"):
        """Return the point in a row at a share of its width."""
        canvas = self.page.locator(f"{row} canvas").first
        canvas.scroll_into_view_if_needed()
        box = canvas.bounding_box()
        return box["x"] + share * box["width"], box["y"] + box["height"] / 2

    def click(self, share, row=".editable"):
        self.page.mouse.click(*self.place(share, row))

    def drag(self, start, end, row=".editable"):
        self.page.mouse.move(*self.place(start, row))
        self.page.mouse.down()
        self.page.mouse.move(*self.place(end, row), steps=3)
        self.page.mouse.up()

    def press(self, *keys):
        for key in keys:
            self.page.keyboard.press(key)

    def text(self, id):
        return self.page.locator(f"#{id}").text_content()

    def save(self, folder=".", button="#save"):
        """Press a button that saves, and return the file."""
        with self.page.expect_download() as started:
            self.page.click(button)
        started.value.save_as(path := Path(folder, started.value.suggested_filename))
        return path

    def rows(self):
        """Save, and return the rows as (start, end, labels..., source)."""
        with self.save("downloads").open(encoding="utf-8-sig", newline="") as file:
            header, *rows = csv.reader(file)
        return [(float(row[1]), float(row[2]), *row[3 : header.index("score")]) for row in rows]

    def picture(self):
        """Return the video's frame on screen, once it has been sought."""
        video = self.page.locator("video")
        # The page forbids the string evaluation that `wait_for_function` needs.
        video.evaluate(
            """async video => {
                for (let k = 0; k < 600 && (video.seeking || video.readyState < 2); k++)
                    await new Promise(done => setTimeout(done, 50));
            }"""
        )
        address = video.evaluate(
            """video => {
                const canvas = document.createElement("canvas");
                [canvas.width, canvas.height] = [video.videoWidth, video.videoHeight];
                canvas.getContext("2d").drawImage(video, 0, 0);
                return canvas.toDataURL();
            }"""
        )
        content = base64.b64decode(address.split(",")[1])
        return np.asarray(Image.open(io.BytesIO(content)).convert("RGB"))
