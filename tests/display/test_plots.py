import re
from xml.etree import ElementTree

import pytest
from matplotlib.figure import Figure

from rpvbnn.display import plots


def texts(figure):
    """Each text of the plot, and where it stands."""
    root = ElementTree.fromstring(plots.to_file(figure, "svg"))
    found = root.iter("{http://www.w3.org/2000/svg}text")
    return {one.text: pytest.approx((float(one.get("x")), float(one.get("y")))) for one in found}


def test_the_quick_ticks_stand_where_matplotlibs_own_would():
    quick, (axes,) = plots.new_figure()
    usual = Figure(figsize=quick.get_size_inches())
    own = usual.add_axes(axes.get_position())
    own.locator_params(nbins=6)
    own.tick_params(labelsize=9)
    for one in (axes, own):
        one.plot([1, 40], [-3, 700])
        one.invert_yaxis()
    assert len(texts(usual)) > 6
    assert {text: place.expected for text, place in texts(quick).items()} == texts(usual)


def test_a_row_keeps_its_whole_name():
    name = "k__Bacteria|p__Firmicutes|c__Clostridia|o__Clostridiales|s__Peptostreptococcus_stomatis"
    figure, _ = plots.named_rows([name, "$x$"])
    shown = "".join(ElementTree.fromstring(plots.to_file(figure, "svg")).itertext())
    assert name + "$x$" in re.sub(r"\s", "", shown)
