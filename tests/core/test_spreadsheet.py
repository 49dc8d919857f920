import pytest
from hypothesis import given
from hypothesis import strategies as st

from deeptof.core.spreadsheet import as_text, from_text


@pytest.mark.parametrize("cell", ["=1+1", "+A1", "-2+3", "@SUM(A1)", "\t=1", " =1"])
def test_a_formula_is_guarded(cell):
    assert as_text(cell) == "'" + cell


@pytest.mark.parametrize("cell", ["007", "O'Brien", "'t Hooft", "a=b", ""])
def test_other_text_is_left_alone(cell):
    assert as_text(cell) == cell == from_text(cell)


@given(st.text("'=-+@ \ta1"))
def test_reading_undoes_writing(cell):
    assert from_text(as_text(cell)) == cell
