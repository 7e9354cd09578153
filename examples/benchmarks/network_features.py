"""Pixel accuracy on MSRC from pooled DINOv2 features. It needs torch and transformers."""

import numpy as np
import torch
from common import parse_data_directory, print_header, print_row
from sklearn.linear_model import RidgeClassifier
from sklearn.model_selection import KFold, cross_val_score
from transformers import AutoModel

from sklearn_superpixels import CASSegmenter, PooledFeatures, SuperpixelClassifier, datasets

network = AutoModel.from_pretrained("facebook/dinov2-small").eval()


@torch.inference_mode()
def embed_patches(image, shape=(224, 224)):
    x = torch.tensor((image / 255 - [0.485, 0.456, 0.406]) / [0.229, 0.224, 0.225]).float()
    x = torch.nn.functional.interpolate(x.permute(2, 0, 1)[None], shape, mode="bicubic")
    return network(x).last_hidden_state[0, 1:].reshape(shape[0] // 14, shape[1] // 14, -1).numpy()


if __name__ == "__main__":
    data = datasets.load_image_folder(parse_data_directory(__doc__) / "msrc", unlabelled=255)
    segmentations = CASSegmenter(200).fit_transform(data.images)
    model = SuperpixelClassifier(RidgeClassifier(), "precomputed")
    folds = KFold(4, shuffle=True, random_state=0)

    print_header("Input side", "Feature map", "Accuracy")
    for side in (224, 336):
        features = PooledFeatures(embed_patches, kw_args={"shape": (side, side)})
        X = [(each, features.fit_transform([each])) for each in segmentations]
        accuracy = np.mean(cross_val_score(model, X, data.target, cv=folds))
        print_row(side, f"{side // 14}x{side // 14}x384", f"{accuracy:.3f}")
