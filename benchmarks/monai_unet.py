"""MONAI's U-Net with nnU-Net's usual loss and kinds of augmentation.

It is 2D with three slices and uses AdamW, since that gets the most from a CPU's time. It runs in
the peers' environment.
"""

import time
from pathlib import Path

import numpy as np
import torch
from monai import transforms
from monai.inferers import sliding_window_inference
from monai.losses import DiceCELoss
from monai.networks.nets import UNet
from torch.nn.functional import interpolate

PATCH, PICTURE, BATCH, ON_MASK, RATE = 96, 160, 12, 1 / 3, 2e-3
AUGMENT = transforms.Compose(
    [
        transforms.RandAffined(
            ("x", "y"),
            prob=0.4,
            rotate_range=[np.pi / 6],
            scale_range=[0.3, 0.3],
            mode=("bilinear", "nearest"),
            padding_mode="border",
        ),
        transforms.RandGaussianNoised("x", prob=0.1, std=0.1),
        transforms.RandGaussianSmoothd("x", prob=0.2, sigma_x=(0.5, 1), sigma_y=(0.5, 1)),
        transforms.RandScaleIntensityd("x", prob=0.15, factors=0.25),
        transforms.RandScaleIntensityFixedMeand("x", prob=0.15, factors=0.25),
        transforms.RandSimulateLowResolutiond("x", prob=0.25, upsample_mode="bilinear"),
        transforms.RandAdjustContrastd("x", prob=0.3, gamma=(0.7, 1.5), retain_stats=True),
        transforms.RandFlipd(("x", "y"), prob=0.5, spatial_axis=1),
    ]
)


def load(file):
    """Return standardised (slices, channels, y, x) images, their labels, and the stored shape."""
    case = np.load(file)
    images = torch.from_numpy(case["images"]).float()
    labels = torch.from_numpy(case["labels"]).float()[:, None]
    shape = labels.shape[2:]
    images = torch.stack([(c - c[c > 0].mean()) / c[c > 0].std() for c in images], dim=1)
    if len(images) == 1:
        images = interpolate(images, (PICTURE,) * 2, mode="bilinear", antialias=True)
        return images, interpolate(labels, (PICTURE,) * 2, mode="nearest-exact"), shape
    padded = torch.cat([images[:1], images, images[-1:]])
    return torch.cat([padded[:-2], images, padded[2:]], dim=1), labels, shape


def patch(images, labels, marked, side, random):
    sides = np.array(images.shape[2:])
    on_mask = len(marked) and random.random() < ON_MASK
    z, *centre = random.choice(marked) if on_mask else random.integers([len(images), *sides])
    y, x = (np.array(centre) - side // 2).clip(0, sides - side)
    cut = z, slice(None), slice(y, y + side), slice(x, x + side)
    varied = AUGMENT({"x": images[cut], "y": labels[cut]})
    return varied["x"].as_subclass(torch.Tensor), varied["y"].as_subclass(torch.Tensor)


def fit_and_predict(training, held_out, classes, seconds):
    """Train on one core for this much of its time, and save a mask beside each held-out case."""
    torch.set_num_threads(1)
    torch.manual_seed(0)
    AUGMENT.set_random_state(0)
    random, step = np.random.default_rng(0), 0
    cases = [(x, y, y[:, 0].nonzero().numpy()) for x, y, _ in map(load, training)]
    side = PICTURE if len(cases[0][0]) == 1 else PATCH
    widths = (16, 32, 64, 128, 192)
    strides = (2, 2, 2, 2) if side == PICTURE else (1, 2, 2, 2)
    network = UNet(
        2, cases[0][0].shape[1], classes + 1, widths, strides, num_res_units=1, act="leakyrelu",
        norm="batch",
    ).to(memory_format=torch.channels_last)  # fmt: skip
    optimizer = torch.optim.AdamW(network.parameters(), RATE, fused=True)
    loss = DiceCELoss(include_background=False, to_onehot_y=True, softmax=True, batch=True)

    def forward(images):
        with torch.autocast("cpu", enabled=torch.cpu._is_avx512_bf16_supported()):
            return network(images.contiguous(memory_format=torch.channels_last)).float()

    started = time.process_time()
    while (done := (time.process_time() - started) / seconds) < 1:
        drawn = [
            patch(*cases[row], side, random) for row in random.integers(len(cases), size=BATCH)
        ]
        images, labels = map(torch.stack, zip(*drawn, strict=True))
        optimizer.param_groups[0]["lr"] = RATE * (1 - done) ** 0.9
        optimizer.zero_grad()
        loss(forward(images).contiguous(), labels).backward()
        optimizer.step()
        step += 1
    network.eval()
    for file in held_out:
        images, _, shape = load(file)
        with torch.no_grad():
            logits = sliding_window_inference(images, (side, side), 16, forward, 0.5, "gaussian")
        mask = interpolate(logits, shape, mode="bilinear").argmax(1).numpy()
        np.save(Path(file).with_suffix(".mask.npy"), mask.astype(np.uint8))
    return step
