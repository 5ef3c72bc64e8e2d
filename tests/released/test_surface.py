"""What has been released keeps working, and nothing becomes public by accident."""

from released.surface import HERE, RETURNED, recorded, surface

import stannite as st


def lacking(these, those):
    """The names, arguments and flags of one surface that another does not have."""
    return [
        f"{name} {word}"
        for name, words in these.items()
        for word in ([each for each in words if each not in those[name]] if name in those else [""])
    ]


def test_nothing_public_is_removed_renamed_moved_or_given_another_default():
    assert not lacking(recorded(), surface()), "This would break users' code."


def test_nothing_is_public_that_was_not_meant_to_be():
    assert not lacking(surface(), recorded()), "Make it private, or run tests/released/surface.py."


def test_the_reference_has_each_public_name():
    page = (HERE.parents[1] / "docs" / "api.md").read_text(encoding="utf-8")
    names = [*st.__all__, *st.blas.__all__, *(kind.__name__ for kind in RETURNED.values())]
    assert [
        name for name in names if not any(each in page for each in (f".{name}\n", f".{name}.", f"`{name}`"))
    ] == []
