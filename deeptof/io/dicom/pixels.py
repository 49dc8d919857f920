"""Decoding and rescaling the pixels of slices."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pydicom import uid
from pydicom.dataset import Dataset
from pydicom.encaps import encapsulate, generate_frames
from pydicom.pixels import as_pixel_options, get_decoder

from deeptof.core.errors import InputError
from deeptof.io.dicom import tags
from deeptof.io.dicom.files import File
from deeptof.io.dicom.stack import Slice

# pydicom's own plugin for lossless JPEG is under the GPL, and it imports every plugin at start-up.
_CODECS = (
    dict.fromkeys(uid.JPEGTransferSyntaxes, "jpeg8_decode")
    | dict.fromkeys(uid.JPEGLSTransferSyntaxes, "jpegls_decode")
    | dict.fromkeys(uid.JPEG2000TransferSyntaxes, "jpeg2k_decode")
)


def transfer_syntax(header: Dataset) -> uid.UID:
    if stated := tags.text(getattr(header, "file_meta", Dataset()), "TransferSyntaxUID"):
        return uid.UID(stated)
    return uid.ImplicitVRLittleEndian if header.original_encoding[0] else uid.ExplicitVRLittleEndian


def _pixel_bytes(file: File) -> bytes:
    """The pixel data, without leaving a copy in the header."""
    element: Any = file.header.get_item("PixelData", keep_deferred=True)
    if element.value is not None or transfer_syntax(file.header).is_deflated:
        return file.header.PixelData
    size = file.path.stat().st_size - element.value_tell
    with file.path.open("rb") as stream:
        stream.seek(element.value_tell)
        return stream.read(min(element.length, size))


def check_length(file: File) -> None:
    """Refuse a file that is too short for its pixels, without reading them."""
    header, syntax = file.header, transfer_syntax(file.header)
    with tags.reading(file.path):
        if header.get("SamplesPerPixel", 1) != 1 or header.BitsAllocated not in (8, 16, 32):
            raise InputError(f"{file.path} is a colour or bit image, not a PET slice; export the PET series")
        if syntax.is_private or not (
            syntax in _CODECS or syntax == uid.RLELossless or not syntax.is_compressed
        ):
            raise InputError(f"{file.path} has the transfer syntax {syntax.name}; export it uncompressed")
        if syntax.is_compressed or syntax.is_deflated:
            return
        frames = round(tags.number(header, "NumberOfFrames") or 1)
        needed = header.Rows * header.Columns * frames * header.BitsAllocated // 8
        element: Any = header.get_item("PixelData", keep_deferred=True)
        held = min(element.length, file.path.stat().st_size - element.value_tell)
        if held < needed:
            raise InputError(
                f"{file.path} is truncated: it holds {held} of its {needed} bytes of pixels; export it again"
            )


class Pixels:
    """Reads frames. It keeps the file that it read last, which for a multi-frame series is the only one."""

    def __init__(self, frames: Sequence[Sequence[Slice]]) -> None:
        self.frames = frames
        self._last: tuple[File, Sequence[Any]] | None = None

    def read_frame(self, index: int) -> NDArray[np.float32]:
        slices = self.frames[index]
        frame = np.empty((len(slices), slices[0].header.Rows, slices[0].header.Columns), np.float32)
        for plane, piece in zip(frame, slices, strict=True):
            slope, intercept = (_rescale(piece, keyword) for keyword in ("RescaleSlope", "RescaleIntercept"))
            with tags.reading(piece.file.path):
                plane[:] = self._stored(piece)
                plane *= 1 if slope is None else slope
                if intercept:
                    plane += intercept
        return frame.T

    def _stored(self, piece: Slice) -> NDArray:
        header, syntax = piece.file.header, transfer_syntax(piece.file.header)
        shape, count = (header.Rows, header.Columns), round(tags.number(header, "NumberOfFrames") or 1)
        bits, signed = header.BitsAllocated, bool(header.get("PixelRepresentation"))
        dtype = np.dtype(f"{'<' if syntax.is_little_endian else '>'}{'i' if signed else 'u'}{bits // 8}")
        if self._last is None or self._last[0] is not piece.file:
            content = _pixel_bytes(piece.file)
            if syntax.is_compressed:
                self._last = piece.file, list(generate_frames(content, number_of_frames=count))
            else:
                self._last = piece.file, list(np.ndarray((count, *shape), dtype, content))
        stored = self._last[1][piece.place or 0]
        if syntax.is_compressed:
            stored = _decompress(stored, syntax, header).reshape(shape).astype(dtype, copy=False)
        # The unused high bits may hold anything, and codecs do not extend the sign into them.
        unused = bits - (header.get("BitsStored") or bits)
        return stored << unused >> unused if unused > 0 else stored


def _rescale(piece: Slice, keyword: str) -> float | None:
    value = tags.number(piece.header, keyword)
    if value is None and (text := tags.text(piece.header, keyword)):
        raise InputError(f"{piece} has {text!r} as its {tags.named(keyword)}; export the series again")
    return value


def _decompress(content: bytes, syntax: uid.UID, header: Dataset) -> NDArray:
    if syntax == uid.RLELossless:
        options = as_pixel_options(header, number_of_frames=1)
        return get_decoder(syntax).as_array(encapsulate([content]), **options)[0]
    import imagecodecs

    if not content.rstrip(b"\0\xff").endswith(b"\xff\xd9"):
        raise EOFError("its compressed pixels end early")
    return getattr(imagecodecs, _CODECS[syntax])(content)
