from tests import surface


def test_nothing_released_has_changed():
    assert sorted(surface.missing()) == []


def test_everything_public_is_pinned():
    assert sorted(surface.current() - surface.pinned()) == [], "If it is here to stay, run `python -m tests.surface`."
