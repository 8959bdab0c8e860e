import warnings

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from matplotlib.figure import Figure
from PIL import Image
from spirit.evaluation.reports import figures
from spirit.evaluation.reports.tables import Table
from spirit.study.overlay import Lettering

NAMES = ["胆囊切除", "はくりカット", "Préparation"]


@pytest.fixture(autouse=True)
def one_system_font(monkeypatch, tmp_path):
    """A font that draws each of the names' ideographs and kana as a triangle of its own."""
    names = {ord(character): f"u{ord(character)}" for character in "".join(NAMES[:2])}
    glyphs = {}
    for k, name in enumerate([".notdef", *names.values()]):
        pen = TTGlyphPen(None)
        pen.moveTo((0, 0)), pen.lineTo((70 * k + 100, 800)), pen.lineTo((900, 0)), pen.closePath()
        glyphs[name] = pen.glyph()
    font = FontBuilder(1000)
    font.setupGlyphOrder(list(glyphs))
    font.setupCharacterMap(names)
    font.setupGlyf(glyphs)
    font.setupHorizontalMetrics(dict.fromkeys(glyphs, (1000, 0)))
    font.setupHorizontalHeader(ascent=800, descent=-200)
    font.setupNameTable({"familyName": "Triangles", "styleName": "Regular"})
    font.setupOS2()
    font.setupPost()
    font.save(str(tmp_path / "triangles.ttf"))
    find = font_manager.findSystemFonts
    # It was installed after Matplotlib had made its list of fonts.
    monkeypatch.setattr(
        font_manager,
        "findSystemFonts",
        lambda paths=None, **kind: find(paths or [tmp_path], **kind),
    )
    monkeypatch.setattr(font_manager.fontManager, "ttflist", font_manager.fontManager.ttflist)
    figures._installed_families.cache_clear()
    yield
    figures._installed_families.cache_clear()


def test_plots_lack_no_glyph():
    def draw():
        (figure := Figure()).suptitle(" ".join(NAMES))
        figures.render(figure)

    with warnings.catch_warnings(), figures.style(NAMES):
        warnings.filterwarnings("error", "Glyph")
        draw()
    with pytest.warns(UserWarning, match="Glyph"), figures.style([]):
        draw()


@pytest.mark.filterwarnings("error:Glyph")
def test_overlays_draw_each_character_and_not_one_box_for_all():
    lettering, pictures = Lettering(NAMES), set()
    for character in "胆囊はカé":
        lettering.draw(image := Image.new("RGB", (60, 40)), 0, character)
        assert np.asarray(image).any()
        pictures.add(image.tobytes())
    assert len(pictures) == 5


def test_wide_characters_keep_a_terminals_columns():
    assert Table("", ["Phase", "n"], [["切除", 1]]).text() == "Phase  n\n切除   1"
