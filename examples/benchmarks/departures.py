"""What each departure from the papers measures on BSDS500 val."""

from common import parse_data_directory, print_header, print_row
from quality import COLUMNS, compute_scores, format_cells

from sklearn_superpixels import CAS_AS_PRINTED, DSLIC_AS_PRINTED, cas, datasets, dslic


def list_reversals(preset):
    """Return no change, then each setting of `preset` alone, which undoes one departure."""
    return [{}, *({name: value} for name, value in preset.items())]


CAS_CHANGES = [*list_reversals(CAS_AS_PRINTED), {"weights": "uniform"}]
DSLIC_CHANGES = [*list_reversals(DSLIC_AS_PRINTED), {"structure": 0.0}]
CAS_PAPER = [{}, {"n_segments": 490}, {"n_segments": 490, "weights": "uniform"}]
DSLIC_PAPER = [{}, {"structure": 0.0}]

images, truths = datasets.load_bsds500(parse_data_directory(__doc__) / "bsds500", return_X_y=True)
for title, segment, base, changes in [
    ("CAS defaults", cas, {}, CAS_CHANGES),
    ("dSLIC defaults", dslic, {}, DSLIC_CHANGES),
    ("`CAS_AS_PRINTED`", cas, CAS_AS_PRINTED, CAS_PAPER),
    ("`DSLIC_AS_PRINTED`", dslic, DSLIC_AS_PRINTED, DSLIC_PAPER),
]:
    print_header(f"{title}, with", *COLUMNS)
    for change in changes:
        name = ", ".join(f"`{key}={value!r}`" for key, value in change.items()) or "no change"
        label_maps = [segment(image, **{**base, **change}) for image in images]
        print_row(name, *format_cells(compute_scores(label_maps, truths)))
