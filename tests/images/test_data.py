"""Reading of CIFAR-10 and of directories of images."""

import functools
import gzip
import hashlib
import http.server
import os
import pickle
import shutil
import struct
import tarfile
import threading

import numpy as np
import pytest
import torch
from PIL import ExifTags, Image

from flowrun.core.errors import DataError
from flowrun.data.images import cifar10, fashion_mnist
from flowrun.data.images.decoding import DecodingOptions, ImageDecoder, read_image
from flowrun.data.images.folder import MIN_IMAGES, ImageFolder
from flowrun.data.images.transform import compute_bits_per_dim, rows_to_uint8, uint8_to_rows

QUADRANT_VALUES = np.array([[0, 255], [85, 170]], np.uint8)
QUADRANTS = np.kron(QUADRANT_VALUES, np.ones((32, 32), np.uint8))


def assert_shows_quadrants(pixels_uint8):
    """Assert that an image of 8 pixels a side is `QUADRANTS`, apart from compression errors."""
    assert np.abs(pixels_uint8.astype(int)[1::5, 1::5] - QUADRANT_VALUES[..., None]).max() <= 4


def save_copies(directory, image, suffix, **options):
    for index in range(MIN_IMAGES):
        image.save(directory / f"{index}.{suffix}", **options)


def test_uint8_round_trip_is_exact_and_saturates():
    pixels_uint8 = torch.arange(256, dtype=torch.uint8).view(1, 16, 16, 1)
    assert torch.equal(rows_to_uint8(uint8_to_rows(pixels_uint8), (1, 16, 16)), pixels_uint8)
    rows = torch.tensor([[-9.0, 9, 0.997, 0]])
    assert rows_to_uint8(rows, (1, 2, 2)).flatten().tolist() == [0, 255, 255, 128]
    assert rows_to_uint8(torch.tensor([[0.997]]), (1, 1, 1), "truncate").item() == 254


def test_uniform_density_has_eight_bits_per_dim():
    assert compute_bits_per_dim(-12 * torch.tensor(256 / 127.5).log(), 12).item() == pytest.approx(8)


@pytest.fixture
def cifar10_records(tmp_path, monkeypatch):
    """The records of a CIFAR-10 with ten images in each batch, which is written in both layouts."""
    monkeypatch.setattr(cifar10, "BATCH_SIZE", 10)
    records = np.random.default_rng(0).integers(0, 256, (6, 10, 3073), dtype=np.uint8)
    records[..., 0] %= 10
    for layout in ("bin", "py"):
        (tmp_path / layout / f"cifar-10-batches-{layout}").mkdir(parents=True)
    for name, batch in zip(cifar10.BATCH_NAMES, records, strict=True):
        batch.tofile(tmp_path / "bin" / "cifar-10-batches-bin" / f"{name}.bin")
        content = {"labels": batch[:, 0].tolist(), "data": batch[:, 1:].copy()}
        (tmp_path / "py" / "cifar-10-batches-py" / name).write_bytes(pickle.dumps(content, protocol=3))
    return records


def test_both_cifar10_layouts_give_same_images(tmp_path, cifar10_records):
    binary, python = (cifar10.CIFAR10(str(tmp_path / layout), labels=True) for layout in ("bin", "py"))
    assert binary.compute_hash() == python.compute_hash()
    z, labels = python.get_batch("test", 9)
    assert labels.tolist() == cifar10_records[5, :9, 0].tolist()
    pixels = (255 * python.transform.decode(z)).round().flatten(1)
    assert pixels.tolist() == cifar10_records[5, :9, 1:].tolist()


def test_cifar10_does_not_execute_pickled_call(tmp_path, cifar10_records):
    class PickledCall:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    (tmp_path / "py" / "cifar-10-batches-py" / "test_batch").write_bytes(pickle.dumps(PickledCall()))
    with pytest.raises(DataError, match="mkdir"):
        cifar10.CIFAR10(str(tmp_path / "py"))
    assert not (tmp_path / "ran").exists()


@pytest.fixture
def server_url(tmp_path, monkeypatch):
    """The URL of a server on loopback for the files in `tmp_path`."""
    handler = functools.partial(http.server.SimpleHTTPRequestHandler, directory=tmp_path)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    with http.server.HTTPServer(("127.0.0.1", 0), handler) as server:
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}/"
        server.shutdown()


def test_cifar10_download_tries_mirrors_verifies_checksum_and_is_cached(
    tmp_path, cifar10_records, server_url, monkeypatch
):
    archive_path = tmp_path / cifar10.ARCHIVE_NAME
    with tarfile.open(archive_path, "w:gz") as archive:
        archive.add(tmp_path / "bin" / "cifar-10-batches-bin", "cifar-10-batches-bin")
    monkeypatch.setattr(cifar10, "MIRRORS", (f"{server_url}missing/", server_url))
    root = tmp_path / "root"
    with pytest.raises(DataError, match="wrong checksum"):
        cifar10.CIFAR10(str(root))
    assert not any(root.iterdir())

    monkeypatch.setattr(cifar10, "CHECKSUM", f"md5:{hashlib.md5(archive_path.read_bytes()).hexdigest()}")
    assert cifar10.CIFAR10(str(root)).count_rows("train") == 50

    archive_path.unlink()
    assert cifar10.CIFAR10(str(root)).count_rows("train") == 50
    with pytest.raises(DataError, match=r"cannot be reached.*data\.root="):
        cifar10.CIFAR10(str(tmp_path / "other_root"))


def create_transparent_image():
    is_white = QUADRANTS == 255
    channels = [np.where(is_white, 0, QUADRANTS)] * 3 + [np.where(is_white, 0, 255)]
    return Image.fromarray(np.dstack(channels).astype(np.uint8))


IMAGES_BY_FILE_NAME = {
    "gray.png": Image.fromarray(QUADRANTS),
    "palette.gif": Image.fromarray(QUADRANTS).convert("P"),
    "cmyk.tiff": Image.fromarray(QUADRANTS).convert("CMYK"),
    "16_bit.png": Image.fromarray(QUADRANTS.astype(np.uint16) * 257),
    "transparent.png": create_transparent_image(),
    "wide.BMP": Image.fromarray(np.pad(QUADRANTS, ((0, 0), (40, 40)), mode="edge")),
    "large.webp": Image.fromarray(QUADRANTS).resize((512, 512), Image.Resampling.NEAREST),
}


@pytest.mark.parametrize("file_name", IMAGES_BY_FILE_NAME)
def test_read_image_normalizes_format_mode_and_size(tmp_path, file_name):
    IMAGES_BY_FILE_NAME[file_name].save(tmp_path / file_name)
    assert_shows_quadrants(read_image(tmp_path / file_name, 8).pixels)


@pytest.mark.parametrize("suffix", ["jpg", "png", "tiff"])
def test_read_image_applies_exif_orientation(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6  # rotate clockwise for display
    path = tmp_path / f"rotated.{suffix}"
    Image.fromarray(QUADRANTS).transpose(Image.Transpose.ROTATE_90).save(path, exif=exif)
    assert_shows_quadrants(read_image(path, 8).pixels)


def test_read_image_tolerates_malformed_exif(tmp_path):
    orientation = struct.pack("<HHII", ExifTags.Base.Orientation, 3, 1, 6)
    text_resolution = struct.pack("<HHI4s", ExifTags.Base.XResolution, 2, 4, b"abc")  # must be a rational
    exif = b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + orientation + text_resolution + bytes(4)
    rotated = Image.fromarray(QUADRANTS).transpose(Image.Transpose.ROTATE_90)
    rotated.save(tmp_path / "wrong_type.jpg", exif=exif)
    assert_shows_quadrants(read_image(tmp_path / "wrong_type.jpg", 8).pixels)
    Image.fromarray(QUADRANTS).save(tmp_path / "no_header.jpg", exif=b"Exif\0\0not a TIFF header")
    assert_shows_quadrants(read_image(tmp_path / "no_header.jpg", 8).pixels)


@pytest.mark.parametrize(
    ("suffix", "dtype", "bit_depth", "message"),
    [
        ("png", np.uint16, 12, "data.bit_depth=12"),
        ("tiff", np.uint16, 10, "data.bit_depth=10"),
        ("tiff", np.int32, 8, "data.bit_depth=8"),
        ("tiff", np.int32, 24, "16777215, outside the range of 16 bits.*data.bit_depth"),
    ],
)
def test_ambiguous_bit_depth_is_rejected_until_it_is_given(tmp_path, suffix, dtype, bit_depth, message):
    values = (QUADRANTS / 255 * (2**bit_depth - 1)).round().astype(dtype)
    save_copies(tmp_path, Image.fromarray(values), suffix)
    with pytest.raises(DataError, match=message):
        ImageFolder(str(tmp_path), resolution=8)
    assert_shows_quadrants(ImageFolder(str(tmp_path), DecodingOptions(bit_depth=bit_depth), 8).pixels[0])


@pytest.mark.parametrize("suffix", ["jp2", "tga", "pnm"])
def test_image_folder_reads_less_common_formats(tmp_path, suffix):
    save_copies(tmp_path, Image.fromarray(QUADRANTS), suffix)
    data = ImageFolder(str(tmp_path), resolution=8)
    assert len(data.pixels) == MIN_IMAGES
    assert_shows_quadrants(data.pixels[0])


def test_image_folder_names_every_kind_of_file_that_it_does_not_fully_read(tmp_path):
    image = Image.fromarray(QUADRANTS)
    save_copies(tmp_path, image, "png")
    image.save(tmp_path / "pages.tiff", save_all=True, append_images=[image.rotate(90)])
    (tmp_path / "scan.dcm").write_bytes(b"DICM")
    (tmp_path / "phone.heif").write_bytes(b"\0\0\0\x10ftypheic\0\0\0\0")
    with pytest.raises(DataError, match=r"phone\.heif"):
        ImageFolder(str(tmp_path), resolution=8)
    for _ in ("decoded", "cached"):
        unreadable, multi_page, other = ImageFolder(str(tmp_path), skip_unreadable=True).list_warnings()
        assert "unreadable" in unreadable and "phone.heif" in unreadable
        assert "only the first page" in multi_page and "pages.tiff" in multi_page
        assert "not images" in other and "scan.dcm" in other


def test_image_folder_is_cached_by_file_and_hashed_by_content(image_runs, tmp_path, monkeypatch):
    def load_images(directory):
        return ImageFolder(str(directory), resolution=8, labels=True)

    directory = shutil.copytree(image_runs / "photos", tmp_path / "copy")
    (directory / "._resource.png").write_bytes(b"x")
    data = load_images(directory)
    assert data.compute_hash() == load_images(image_runs / "photos").compute_hash()
    assert isinstance(data.pixels, np.memmap)
    assert data.transform.classes == ["bright", "dark"]
    assert sorted(torch.cat(list(data.indices.values())).tolist()) == list(range(60))
    z, labels = data.sample_batch(50)
    assert torch.equal(z.mean(1) < 0, labels == 1)

    with monkeypatch.context() as patch:
        patch.delattr(ImageDecoder, "__iter__")
        ImageFolder(str(directory), resolution=8)
    Image.new("RGB", (9, 9)).save(directory / "dark" / "0.png")
    assert load_images(directory).compute_hash() != data.compute_hash()


def test_unreadable_image_is_named_or_skipped(image_runs, tmp_path):
    directory = shutil.copytree(image_runs / "photos", tmp_path / "copy")
    truncated_path = directory / "bright" / "0.png"
    truncated_path.write_bytes(truncated_path.read_bytes()[:80])
    with pytest.raises(DataError, match=r"bright/0\.png.*skip_unreadable"):
        ImageFolder(str(directory), resolution=8)
    data = ImageFolder(str(directory), resolution=8, labels=True, skip_unreadable=True)
    assert len(data.pixels) == 59
    z, labels = data.get_batch("train", 100)
    assert torch.equal(z.mean(1) < 0, labels == 1)


def test_fashion_mnist_reads_compressed_and_plain_files_and_rejects_others(small_fashion_mnist):
    data = fashion_mnist.FashionMNIST(str(small_fashion_mnist), classes=["bag"], labels=True)
    rows, labels = data.get_batch("train", 100)
    assert data.transform.shape == (1, 28, 28)
    assert labels.tolist() == [8] * 10
    assert rows_to_uint8(rows, (1, 28, 28))[1, :, :, 0].tolist() == [
        [(18 * 784 + 28 * y + x) % 251 for x in range(28)] for y in range(28)
    ]
    path = small_fashion_mnist / "train-images-idx3-ubyte.gz"
    content = gzip.decompress(path.read_bytes())
    path.unlink()
    path.with_suffix("").write_bytes(content)
    assert fashion_mnist.FashionMNIST(str(path.parent), ["bag"], True).compute_hash() == data.compute_hash()
    for damaged in (content, gzip.compress(content)[:-20], gzip.compress(content[:-1]), gzip.compress(b"")):
        path.write_bytes(damaged)
        with pytest.raises(DataError, match="not a Fashion-MNIST file"):
            fashion_mnist.FashionMNIST(str(path.parent))


def test_fashion_mnist_is_downloaded_once(small_fashion_mnist, server_url, tmp_path, monkeypatch):
    monkeypatch.setattr(fashion_mnist, "MIRRORS", (f"{server_url}fashion-mnist/",))
    for path in small_fashion_mnist.iterdir():
        monkeypatch.setitem(
            fashion_mnist.CHECKSUMS, path.stem, f"md5:{hashlib.md5(path.read_bytes()).hexdigest()}"
        )
    expected = fashion_mnist.FashionMNIST(str(tmp_path / "root")).compute_hash()
    shutil.rmtree(small_fashion_mnist)
    assert fashion_mnist.FashionMNIST(str(tmp_path / "root")).compute_hash() == expected


def test_folder_has_one_channel_only_if_no_image_has_color(tmp_path):
    for index in range(MIN_IMAGES):
        Image.fromarray(QUADRANTS).convert("RGB" if index % 2 else "L").save(tmp_path / f"{index}.png")
    data = ImageFolder(str(tmp_path), resolution=8, channels=None)
    assert data.transform.shape == (1, 8, 8)
    assert_shows_quadrants(data.pixels[0])
    assert ImageFolder(str(tmp_path), resolution=8, channels=None, dim=192).transform.shape == (3, 8, 8)
    Image.new("RGB", (8, 8), "red").save(tmp_path / "red.png")
    assert ImageFolder(str(tmp_path), resolution=8, channels=None).transform.shape == (3, 8, 8)
    assert ImageFolder(str(tmp_path), resolution=8, channels=1).transform.shape == (1, 8, 8)
