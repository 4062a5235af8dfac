"""trivet run's files: all that NumPy writes, damaged ones, and outputs that are replaced whole."""

import io
import resource
import struct
from pathlib import Path

import numpy as np
import pytest

VALUES = np.arange(24).reshape(2, 3, 4)


def saved(array, version=None):
    file = io.BytesIO()
    np.lib.format.write_array(file, array, version)
    return file.getvalue()


def with_header(header, data=b""):
    return b"\x93NUMPY\x01\x00" + struct.pack("<H", len(header)) + header.encode() + data


def with_shape(shape, data=b""):
    return with_header(f"{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}", data)


GOOD = saved(VALUES.astype("f4"))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize(
    "dtype", ["<f2", ">f2", "<f4", ">f4", "<f8", ">f8", "i1", "u1", ">i4", "<i8"]
)
def test_a_copy_gives_the_bytes_that_numpy_would_write(trivet, version, order, dtype):
    Path("x.npy").write_bytes(saved(VALUES.astype(dtype, order), version))
    trivet("run copy x.npy -o y.npy")
    assert Path("y.npy").read_bytes() == saved(VALUES.astype(np.dtype(dtype).newbyteorder("=")))


@pytest.mark.parametrize("shape", [(), (0,), (5,), (3, 0, 2), (1, 2, 1, 2, 1, 2, 1, 2)])
def test_scalars_empty_arrays_and_the_highest_rank(trivet, shape):
    x = np.full(shape, 1.5, "f4")
    y = trivet.run("copy x.npy", x=x)
    assert y.shape == shape and np.array_equal(x, y)


def test_fortran_order_and_channels_last_together(trivet):
    x = np.asfortranarray(VALUES, "f4")
    y = trivet.run("pool x.npy --channels-last --global", x=x)
    assert np.array_equal(y, x.max(1, keepdims=True))


@pytest.mark.parametrize(
    "header",
    [
        "{'descr': '<f4', 'fortran_order': False, 'shape': (2L, 1L), }\n",
        '{"shape":(2,1,),"fortran_order":False,"descr":"<f4"}',
    ],
)
def test_headers_of_python_2_and_other_writers(trivet, header):
    Path("x.npy").write_bytes(with_header(header, struct.pack("<2f", 1, 2)))
    assert trivet.run("copy x.npy").tolist() == [[1], [2]]


def test_pipes(trivet):
    assert trivet("run copy - -o -", stdin=GOOD).stdout == GOOD
    assert "cut short" in trivet.refusal("run copy - -o -", stdin=GOOD[:-1])
    assert "too long" in trivet.refusal("run copy - -o -", stdin=GOOD + b"\n")
    assert "cut short" in trivet.refusal("run copy - -o -", stdin=with_shape((2**40,)))


@pytest.mark.parametrize("count", [2**18, 2**18 + 1, 1_300_000])
def test_a_pipe_of_several_megabytes(trivet, count):
    file = saved(np.arange(count, dtype="f4"))
    assert trivet("run copy - -o -", stdin=file).stdout == file
    message = trivet.refusal("run copy - -o -", stdin=file[:-3])
    assert f"{4 * count - 3} of {4 * count} bytes" in message


def test_a_file_cut_anywhere_is_called_cut(trivet):
    for length in (0, 1, 5, 7, 9, 10, 50, 127, 128, 129, len(GOOD) - 1):
        Path("x.npy").write_bytes(GOOD[:length])
        assert "x.npy: it is cut short" in trivet.refusal("run copy x.npy -o y.npy")


def archive():
    file = io.BytesIO()
    np.savez(file, x=VALUES)
    return file.getvalue()


BAD_FILES = {
    "zip archive": archive(),
    "not a .npy file": b"1.0,2.0\n3.0,4.0\n",
    "format 4.0": GOOD[:6] + b"\x04" + GOOD[7:],
    "too long": GOOD + GOOD,
    "header claims 4294967295 bytes": b"\x93NUMPY\x02\x00\xff\xff\xff\xff",
    "header is damaged": with_header("{'descr': '<f4', 'shape': (1,)}", bytes(4)),
    "takes 4398046511104 bytes, but 4 follow": with_shape((2**20, 2**20), bytes(4)),
    "is too large": with_shape((2**40, 2**40)),
    "other than sizes": with_shape((-1,)),
    "sizes from 0 to 2^63 - 1": with_shape((2**64,)),
    "more than the 8 axes": saved(np.zeros((1,) * 9, "f4")),
    "holds records": saved(np.zeros(2, [("a", "f4")])),
    "'<c8'": saved(np.zeros(2, "c8")),
    "'|O'": saved(np.array([None, 1])),
    "'<U1'": saved(np.array(["a"])),
}


@pytest.mark.parametrize("cause", BAD_FILES)
def test_a_bad_file_is_named_with_the_cause(trivet, cause):
    Path("x.npy").write_bytes(BAD_FILES[cause])
    message = trivet.refusal("run copy x.npy -o y.npy")
    assert "x.npy: " in message and cause in message


def test_missing_files_and_folders(trivet):
    assert "cannot read x.npy: No such file" in trivet.refusal("run copy x.npy -o y.npy")
    assert "Is a directory" in trivet.refusal("run copy . -o y.npy")
    assert "cannot write no/y.npy" in trivet.refusal("run copy - -o no/y.npy", stdin=GOOD)
    assert "cannot write .: Is a directory" in trivet.refusal("run copy - -o .", stdin=GOOD)


@pytest.mark.parametrize(
    ("outputs", "limits", "cause"),
    [
        ("", {resource.RLIMIT_FSIZE: 1000}, "cannot write y.npy: File too large"),
        ("--mean no/mean.npy", {}, "cannot write no/mean.npy"),
        ("--mean ./y.npy", {}, "would both go to"),
        ("--mean new.npy --inv-std ./new.npy", {}, "would both go to"),
    ],
)
def test_a_failure_leaves_the_old_output_and_nothing_else(trivet, normal, outputs, limits, cause):
    np.save("x.npy", normal(1000, 8))
    Path("y.npy").write_bytes(GOOD)
    assert cause in trivet.refusal(f"run bnorm x.npy -o y.npy {outputs}", limits=limits)
    assert Path("y.npy").read_bytes() == GOOD
    assert sorted(path.name for path in Path().iterdir()) == ["x.npy", "y.npy"]


def test_an_output_may_be_its_input_and_keeps_its_link_and_mode(trivet):
    target, link = Path("a file.npy"), Path("link.npy")
    np.save(target, np.array([-1, 2], "f4"))
    target.chmod(0o640)
    link.symlink_to(target)
    trivet("run activation 'a file.npy' -o link.npy")
    assert link.is_symlink() and target.stat().st_mode & 0o777 == 0o640
    assert np.load(target).tolist() == [0, 2]


def test_an_output_follows_a_link_that_leads_nowhere(trivet, normal):
    Path("out.npy").symlink_to("target.npy")
    assert trivet.run("softmax x.npy", x=normal(2, 3)).shape == (2, 3)
    assert Path("out.npy").is_symlink() and Path("target.npy").is_file()
