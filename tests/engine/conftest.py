import pytest

SHAPES = [(1, 1, 1), (1, 1, 35), (1, 9, 1), (1, 12, 16), (1, 11, 33), (4, 5, 17), (2, 1, 8)]


@pytest.fixture(params=SHAPES, ids=str)
def shape(request):
    """Shapes that end inside, at and just past a vector, in 2-D and 3-D."""
    return request.param
