"""Sources that today's rules label or split otherwise than release 0.1.0 did, and what that release made of them."""

import zipfile

import numpy as np


def _write(path, seed, mirrored=False):
    """As PPM, whose bytes depend on no library."""
    pixels = np.random.RandomState(seed).randint(0, 256, (8, 8, 3)).astype(np.uint8).repeat(4, 0).repeat(4, 1)
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_bytes(b"P6 32 32 255\n" + pixels[:, :: -1 if mirrored else 1].tobytes())


def mirrored(root, classes=("normal", "fire", "smoke")):
    for seed in range(4 * len(classes)):
        for flip in (False, True):
            _write(root / classes[seed % len(classes)] / f"{seed}{'m' * flip}.ppm", seed, flip)
    return root


def nested(root):
    _write(root / "false_alarms/smoke/x.ppm", 99)
    _write(root / "smoke/y.ppm", 98)
    _write(root / "default/z.ppm", 97)
    return mirrored(root, ("smoke", "fire"))


def listed(root):
    rows = ["path,label,source"]
    for seed in range(18):
        _write(root / f"{seed}.ppm", seed)
        rows.append(f"{seed}.ppm,{seed % 2},{'Cam' if seed < 9 else 'cam'}{seed % 9}")
    (root / "classes.txt").write_text("fire\nnormal\n")
    (root / "all.csv").write_text("\n".join(rows))
    return root / "all.csv"


def zipped(root):
    tree = mirrored(root / "tree", ("no_smoke", "XXX"))
    with zipfile.ZipFile(archive := root / "data.zip", "w") as file:
        for path in sorted(tree.rglob("*.ppm")):
            file.write(path, path.relative_to(tree))
    archive.write_bytes(archive.read_bytes().replace(b"XXX/", "烟/".encode()))
    return archive


# Of each file's bytes, label and split.
DIGESTS = {
    mirrored: "dbdb6bc3be5988a69978f8171d3aa0c4a99e5bea2dac2288be1483a9bde9ed7e",
    nested: "fc12b646334845c01dd6507dd5c29109601174b084fc0095b5a3913a005fece0",
    listed: "6f5ef53771d2e9c6eeb684fd9146bde49aaff3a27d840073a1bb4c284bce5d81",
    zipped: "bd2014a8b9c72b79b6d22b92a72e41ddde55b6902904ca9029d68d2436fbc332",
}
