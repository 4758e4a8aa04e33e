"""Denoises a volume patch by patch, and stitches the overlapping patches back together."""

import numpy as np

import gradkit

SHAPE, PATCH, STRIDE = (40, 48, 48), (8, 8, 8), 4


def main():
    z, y, x = np.indices(SHAPE, np.float32)
    clean = (np.sin(x / 5) * np.cos(y / 7) + np.sin(z / 6))[None]  # One channel.
    noisy = clean + np.random.default_rng(0).normal(0, 0.3, clean.shape).astype(np.float32)

    patches = gradkit.im2col(noisy, PATCH, stride=STRIDE)
    print(f"{patches.shape[1]} patches of {patches.shape[0]} voxels")

    # Any model of a patch could go here. This one keeps their leading principal components.
    basis = np.linalg.eigh(patches @ patches.T)[1][:, -8:]
    denoised = basis @ (basis.T @ patches)

    # col2im adds what overlaps, so dividing by the number of patches at each voxel gives the mean.
    overlaps = gradkit.col2im(np.ones_like(patches), SHAPE, PATCH, stride=STRIDE)
    for name, columns in {"noisy": patches, "denoised": denoised}.items():
        volume = gradkit.col2im(columns, SHAPE, PATCH, stride=STRIDE) / overlaps
        print(f"{name}: error {np.std(volume - clean):.3f}")


if __name__ == "__main__":
    main()
