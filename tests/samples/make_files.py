"""Writes files/, the tests' inputs from the real NumPy and Pillow. Run it with both installed."""

from pathlib import Path

import numpy as np
from PIL import Image, ImageOps, PngImagePlugin

FILES = Path(__file__).parent / "files"


def write_arrays() -> None:
    """Each file holds 0 to 23 in the shape [4, 2, 3]."""
    values = np.arange(24).reshape(4, 2, 3)
    np.savez(FILES / "lone.npz", values.astype(np.float16))
    np.savez_compressed(
        FILES / "labelled.npz",
        notes=np.array([{"pickled": True}], dtype=object),
        x=np.asfortranarray(values.astype(">f8")),
        names=np.array(["cat", "dog"]),
    )
    for version, dtype in ((1, "u1"), (2, ">i4"), (3, "<f4")):
        with (FILES / f"version{version}.npy").open("wb") as file:
            np.lib.format.write_array(file, values.astype(dtype), (version, 0))


def write_images() -> None:
    """expected.npz holds what Pillow makes of each image, under the name of its file."""
    noise = np.random.default_rng(0).integers(0, 256, (6, 9, 4), dtype=np.uint8)
    rgb = Image.fromarray(noise[..., :3])
    linear = PngImagePlugin.PngInfo()
    linear.add(b"gAMA", (100_000).to_bytes(4, "big"))
    rgb.save(FILES / "rgb.png")
    rgb.save(FILES / "gamma.png", pnginfo=linear)
    rgb.convert("L").save(FILES / "grey.png")
    rgb.quantize(16).save(FILES / "palette.png", transparency=0)
    Image.fromarray(noise).save(FILES / "rgba.png")
    rgb.save(FILES / "progressive.jpg", progressive=True)
    rgb.convert("L").save(FILES / "grey.jpg", optimize=True)
    Image.frombytes("CMYK", rgb.size, noise.tobytes()).save(FILES / "cmyk.jpg", optimize=True)
    exif = Image.Exif()
    exif[0x0112] = 6
    rgb.save(FILES / "turned.jpg", exif=exif, optimize=True)

    paths = sorted([*FILES.glob("*.png"), *FILES.glob("*.jpg")])
    expected = {path.name: ImageOps.exif_transpose(Image.open(path)).convert("RGB") for path in paths}
    # Pillow clips 16 bits where it should scale them, so this one is compared with its source.
    Image.fromarray(noise[..., 0].astype(np.uint16) * 257).save(FILES / "deep.png")
    expected["deep.png"] = Image.fromarray(noise[..., 0]).convert("RGB")
    expected["luma"] = rgb.convert("L")
    expected["stretched"] = rgb.resize((4, 11), Image.Resampling.BILINEAR)
    expected["resized"] = rgb.resize((7, 5), Image.Resampling.BILINEAR).crop((2, 0, 6, 4))
    expected["covered"] = rgb.resize((6, 4), Image.Resampling.BILINEAR).crop((1, 0, 5, 4))
    np.savez_compressed(
        FILES / "expected.npz", allow_pickle=False, **{name: np.asarray(image) for name, image in expected.items()}
    )


if __name__ == "__main__":
    FILES.mkdir(exist_ok=True)
    write_arrays()
    write_images()
