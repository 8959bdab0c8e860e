import warnings

import numpy as np
import pytest
from matplotlib import font_manager
from PIL import Image
from spirit.evaluation import figures, fonts
from spirit.evaluation.tables import Table
from spirit.inference.overlay import Lettering

NAMES = ["胆囊切除", "はくりカット", "Préparation"]


@pytest.fixture(autouse=True)
def no_system_fonts(monkeypatch):
    monkeypatch.setattr(font_manager, "findSystemFonts", list)
    fonts._find.cache_clear()
    yield
    fonts._find.cache_clear()


def test_plots_lack_no_glyph():
    assert fonts.drawable(NAMES) == NAMES
    with warnings.catch_warnings(), figures.style(NAMES):
        warnings.filterwarnings("error", "Glyph")
        figures.render(figures.phase_legend(NAMES))
    with pytest.warns(UserWarning, match="Glyph"), figures.style([]):
        figures.render(figures.phase_legend(NAMES))


def test_overlays_draw_each_character_and_not_one_box_for_all():
    lettering, pictures = Lettering(NAMES), set()
    for character in "胆囊はカé":
        lettering.draw(image := Image.new("RGB", (60, 40)), 0, character)
        assert np.asarray(image).any()
        pictures.add(image.tobytes())
    assert len(pictures) == 5


def test_a_name_that_no_font_draws_becomes_its_id(monkeypatch):
    monkeypatch.setattr(fonts, "_CJK_PACKAGE", "not-installed")
    assert fonts.drawable(NAMES) == ["class 0", "class 1", "Préparation"]


def test_wide_characters_keep_a_terminals_columns():
    assert Table("", ["Phase", "n"], [["切除", 1]]).text() == "Phase  n\n切除   1"
