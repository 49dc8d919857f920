"""Saving the images of a series, which share most of their elements."""

from pathlib import Path
from typing import Any

from pydicom import uid
from pydicom.dataset import Dataset, FileMetaDataset
from pydicom.filebase import DicomBytesIO
from pydicom.filewriter import write_data_element, write_file_meta_info


class SeriesEncoder:
    """Writes little-endian files. An element that the last image also had is not encoded again."""

    def __init__(self) -> None:
        self._last: dict[int, tuple[Any, bytes]] = {}
        self._form: tuple[object, ...] = ()
        self._meta = FileMetaDataset()

    def save(self, image: Dataset, path: Path) -> None:
        implicit, little_endian = image.original_encoding
        character_set = image.get("SpecificCharacterSet")
        if self._form != (implicit, character_set):
            self._last, self._form = {}, (implicit, character_set)
        # An implicit file does not say what its private values are, so it stays implicit.
        self._meta.TransferSyntaxUID = uid.ImplicitVRLittleEndian if implicit else uid.ExplicitVRLittleEndian
        self._meta.MediaStorageSOPClassUID = image.SOPClassUID
        self._meta.MediaStorageSOPInstanceUID = image.SOPInstanceUID
        out = DicomBytesIO()
        out.write(bytes(128) + b"DICM")
        write_file_meta_info(out, self._meta)
        out.is_implicit_VR, out.is_little_endian = bool(implicit), True
        elements: dict[int, Any] = {int(tag): element for tag, element in image.items()}
        for tag, element in sorted(elements.items()):
            # An unparsed element is its bytes; a parsed one is the same only if it is the same object.
            key = (element.VR, element.value) if element.is_raw else element
            last_key, content = self._last.get(tag, (None, b""))
            if key is last_key or (element.is_raw and type(last_key) is tuple and key == last_key):
                out.write(content)
                continue
            start = out.tell()
            write_data_element(out, element if little_endian else image[tag], character_set)
            out.seek(start)
            self._last[tag] = key, out.read()
        path.write_bytes(out.getvalue())
