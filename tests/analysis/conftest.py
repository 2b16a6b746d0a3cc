import pytest

from tests.analysis.helpers import not_drawing


@pytest.fixture
def blank_figures():
    with not_drawing():
        yield
