"""
A graph for a graph network
===========================

``SuperpixelGraph`` returns the arrays of a PyTorch Geometric graph. With that package installed,
``Data(**{name: torch.from_numpy(array) for name, array in graph.items()})`` converts one.
"""

import matplotlib.pyplot as plt
from matplotlib.collections import LineCollection
from sklearn.datasets import load_sample_image

from sklearn_superpixels import DSLICSegmenter, SuperpixelGraph

photo = load_sample_image("flower.jpg")
segmentations = DSLICSegmenter(150).fit_transform([photo])

figure, axes = plt.subplots(1, 2, figsize=(11, 3.6), layout="constrained")
for ax, n_neighbors, title in zip(axes, (None, 8), ("Adjacency", "8 nearest"), strict=True):
    [graph] = SuperpixelGraph(n_neighbors=n_neighbors).fit_transform(segmentations)
    print({name: array.shape for name, array in graph.items()})
    border_lengths, contrasts, distances = graph.edge_attr.T
    lines = graph.pos[graph.edge_index.T][..., ::-1]  # From (row, column) to (x, y).
    ax.imshow(photo, alpha=0.4)
    edges = ax.add_collection(LineCollection(lines, array=contrasts, clim=(0, 80)))
    ax.set_title(title)
    ax.set_axis_off()
figure.colorbar(edges, ax=axes, label="contrast")
plt.show()
