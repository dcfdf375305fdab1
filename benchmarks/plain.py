"""What a researcher would write with timm and scikit-learn. As a script, it reads one image."""

import sys

import numpy as np
import timm
import torch
from PIL import Image

VIT, RESNET = "vit_small_patch14_dinov2.lvd142m", "resnet18.tv_in1k"


def decode(files):
    return [np.asarray(Image.open(file)).shape for file in files]


def pixels(files):
    images = [np.asarray(Image.open(file).convert("RGB").resize((224, 224))) for file in files]
    return torch.from_numpy(np.stack(images)).permute(0, 3, 1, 2) / 255


def features(files, backbones=(VIT, RESNET)):
    images, parts = pixels(files), []
    for name in backbones:
        sized = {"img_size": 224} if name == VIT else {}
        network = timm.create_model(name, pretrained=True, num_classes=0, **sized).eval()
        with torch.no_grad():
            parts.append(torch.cat([network(batch) for batch in images.split(16)]))
    return torch.cat(parts, dim=1).numpy()


def probe(files, labels, folds):
    from sklearn.linear_model import LogisticRegression
    from sklearn.model_selection import GridSearchCV, cross_val_predict

    x = features(files, [RESNET])
    x = (x - x.mean(0)) / (x.std(0) + 1e-6)
    search = GridSearchCV(LogisticRegression(max_iter=1000), {"alpha": [1000, 100, 10, 1]}, cv=4)
    return cross_val_predict(search, x, labels, cv=folds), search.fit(x, labels)


def finetune(files, labels, folds):
    """One epoch for each fold and for the final network."""
    images, labels = pixels(files), torch.tensor(labels)
    for fold in range(folds + 1):
        held = torch.arange(len(labels)) % folds == fold
        network = timm.create_model(RESNET, pretrained=True, num_classes=3)
        optimizer = torch.optim.AdamW(network.parameters())
        for batch, truth in zip(images[~held].split(16), labels[~held].split(16), strict=True):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(network(batch), truth).backward()
            optimizer.step()
        with torch.no_grad():
            for batch in images[held].split(16):
                network.eval()(batch)


if __name__ == "__main__":
    features(sys.argv[1:])
