import io
import os
import resource
import zipfile

import nibabel
import numpy as np
import pytest

from layouts import ArgumentError
from layouts.files import read_array, read_arrays, write_arrays

KINDS = ["npy", "npz", "nii", "nii.gz"]
VOLUME = np.random.default_rng(0).integers(0, 256, (8, 9, 10), np.uint8)


def test_arrays_are_read_from_each_kind_of_file(tmp_path):
    nibabel = pytest.importorskip("nibabel")
    volume = np.arange(24, dtype=np.uint8).reshape(2, 3, 4)
    np.save(tmp_path / "a.npy", volume)
    np.savez(tmp_path / "a.npz", t1=volume, other=volume + 1)
    nibabel.save(nibabel.Nifti1Image(volume, np.eye(4)), tmp_path / "a.nii.gz")
    assert list(read_arrays(tmp_path / "a.npz")) == ["t1", "other"]
    for path in list(tmp_path.iterdir()):
        assert np.array_equal(read_array(path), volume)
        path.write_bytes(path.read_bytes()[:40])
        with pytest.raises(ArgumentError, match="cannot be read"):
            read_array(path)


def test_a_damaged_header_is_an_argument_error(tmp_path):
    path = tmp_path / "a.npy"
    np.save(path, np.zeros(3))
    path.write_bytes(path.read_bytes().replace(b"}", b"("))
    with pytest.raises(ArgumentError, match="cannot be read"):
        read_array(path)


def test_a_foreign_file_is_not_taken_for_a_pickle(tmp_path):
    (tmp_path / "a.npy").write_text("1, 2, 3\n")
    with pytest.raises(ArgumentError, match="it is no NumPy file"):
        read_array(tmp_path / "a.npy")


@pytest.mark.parametrize("kind", KINDS)
def test_an_empty_cut_or_absent_file_is_named(tmp_path, kind):
    write_arrays(path := tmp_path / f"a.{kind}", {"a": VOLUME})
    whole = path.read_bytes()
    for content, message in ((whole[:-5], "cannot be read"), (b"", "it is empty"), (b"<html>" * 99, "no N")):
        path.write_bytes(content)
        with pytest.raises(ArgumentError, match=message):
            read_array(path)
    with pytest.raises(ArgumentError, match="No such file"):
        read_array(tmp_path / f"absent.{kind}")


@pytest.mark.parametrize("kind", ["npz", "nii.gz"])
def test_a_flipped_bit_fails_the_checksum(tmp_path, kind):
    write_arrays(path := tmp_path / f"a.{kind}", {"a": np.tile(VOLUME, 40) ^ np.arange(400, dtype=np.uint8)})
    content = bytearray(path.read_bytes())
    content[-300] ^= 1
    path.write_bytes(content)
    with pytest.raises(ArgumentError, match="cannot be read"):
        read_array(path)


def test_a_nifti_header_cannot_ask_for_more_than_the_file_holds(tmp_path):
    header = nibabel.Nifti1Header()
    header.set_data_shape((30000,) * 3)
    (tmp_path / "a.nii").write_bytes(header.binaryblock + bytes(100))
    with pytest.raises(ArgumentError, match="cut short"):
        read_array(tmp_path / "a.nii")


@pytest.mark.parametrize(("saved", "renamed"), [("a.nii", "a.nii.gz"), ("a.nii.gz", "a.nii"), ("a.nii.gz", "B.NII.GZ")])
def test_a_volume_that_a_download_packed_or_unpacked_is_read(tmp_path, saved, renamed):
    nibabel.save(nibabel.Nifti1Image(VOLUME, np.eye(4)), tmp_path / saved)
    assert np.array_equal(read_array((tmp_path / saved).rename(tmp_path / renamed)), VOLUME)


def test_no_array_of_a_file_is_dropped(tmp_path):
    np.save(content := io.BytesIO(), VOLUME)
    (tmp_path / "a.npy").write_bytes(content.getvalue() * 2)
    with pytest.raises(ArgumentError, match="more follows its first array"):
        read_array(tmp_path / "a.npy")
    with zipfile.ZipFile(tmp_path / "a.npz", "w") as archive:
        for name, data in (("__MACOSX/._a.npy", b"\0\5"), ("a.npy", content.getvalue()), ("notes.txt", b"hello")):
            archive.writestr(name, data)
    assert list(read_arrays(tmp_path / "a.npz")) == ["a"]
    with zipfile.ZipFile(tmp_path / "a.npz", "a") as archive:
        archive.writestr("a", content.getvalue())
    with pytest.raises(ArgumentError, match="two arrays named 'a'"):
        read_arrays(tmp_path / "a.npz")
    with pytest.raises(ArgumentError, match="equal once encoded"):
        write_arrays(tmp_path / "b.npz", {"/y": VOLUME, "%2Fy": VOLUME})


@pytest.mark.parametrize("kind", KINDS)
def test_a_failed_save_leaves_the_old_file(tmp_path, kind):
    (path := tmp_path / f"a.{kind}").write_bytes(b"old")
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (500, limits[1]))  # as on a disk that fills up
    try:
        with pytest.raises(ArgumentError, match="cannot be written"):
            write_arrays(path, {"a": VOLUME})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert [each.read_bytes() for each in tmp_path.iterdir()] == [b"old"]


def test_a_save_keeps_a_link_and_permissions_and_replaces_only_plain_files(tmp_path):
    (target := tmp_path / "private").touch(0o600)
    (link := tmp_path / "a.npy").symlink_to(target)
    write_arrays(link, {"a": VOLUME})
    assert (link.is_symlink(), target.stat().st_mode & 0o777) == (True, 0o600)
    assert np.array_equal(np.load(target), VOLUME)
    os.mkfifo(tmp_path / "pipe.npy")
    with pytest.raises(ArgumentError, match="not a plain file"):
        write_arrays(tmp_path / "pipe.npy", {"a": VOLUME})
