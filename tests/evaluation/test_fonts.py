import warnings
from unittest import mock

import numpy as np
import pytest
from fontTools.fontBuilder import FontBuilder
from fontTools.pens.ttGlyphPen import TTGlyphPen
from matplotlib import font_manager
from PIL import Image
from spirit.evaluation import figures, fonts
from spirit.evaluation.tables import Table
from spirit.evaluation.tasks.phases.figures import phase_legend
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
    font.save(path := str(tmp_path / "triangles.ttf"))
    monkeypatch.setattr(font_manager, "findSystemFonts", lambda: [path])
    fonts._find.cache_clear()
    yield
    fonts._find.cache_clear()


def test_plots_lack_no_glyph():
    assert fonts.drawable(NAMES) == NAMES
    with warnings.catch_warnings(), figures.style(NAMES):
        warnings.filterwarnings("error", "Glyph")
        figures.render(phase_legend(NAMES))
    with pytest.warns(UserWarning, match="Glyph"), figures.style([]):
        figures.render(phase_legend(NAMES))


def test_overlays_draw_each_character_and_not_one_box_for_all():
    lettering, pictures = Lettering(NAMES), set()
    for character in "胆囊はカé":
        lettering.draw(image := Image.new("RGB", (60, 40)), 0, character)
        assert np.asarray(image).any()
        pictures.add(image.tobytes())
    assert len(pictures) == 5


def test_a_name_that_no_font_draws_becomes_its_id(monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    monkeypatch.setattr(fonts, "log", mock.Mock())
    assert fonts.drawable(NAMES) == ["class 0", "class 1", "Préparation"]
    assert "apt install fonts-noto-cjk" in fonts.log.warning.call_args.args[0]


def test_wide_characters_keep_a_terminals_columns():
    assert Table("", ["Phase", "n"], [["切除", 1]]).text() == "Phase  n\n切除   1"
