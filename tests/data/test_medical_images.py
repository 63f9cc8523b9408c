"""DICOM and deep TIFF and PNG files come out as a viewer shows them, all on one scale."""

import io
from pathlib import Path

import numpy as np
import pydicom
import pytest
import tifffile
from PIL import Image
from pydicom.pixels import apply_modality_lut, apply_voi_lut

from fu_flower.data.load import load
from fu_flower.data.reading import Choices
from fu_flower.data.selection import Selection
from fu_flower.tasks import depth
from fu_flower.tasks.depth import Depth
from fu_flower.tasks.pixels import open_image

pytestmark = pytest.mark.light

SHIPPED = Path(pydicom.__file__).parent / "data" / "test_files"
RAMP = (np.arange(32 * 32).reshape(32, 32) * 4).astype(np.uint16)


def shown(content, *given):
    return np.asarray(open_image(content, Depth(given))).astype(int)


def dicom(pixels=RAMP, kind="MONOCHROME2", **more):
    file = pydicom.Dataset()
    file.set_pixel_data(pixels, kind, 12)
    file.SOPClassUID = pydicom.uid.SecondaryCaptureImageStorage
    file.update(more)
    return file


def stored(file):
    file.save_as(content := io.BytesIO(), enforce_file_format=True)
    return content.getvalue()


def item(**values):
    (made := pydicom.Dataset()).update(values)
    return [made]


def tiff(pixels, **options):
    tifffile.imwrite(content := io.BytesIO(), pixels, **options)
    return content.getvalue()


@pytest.mark.parametrize("form", ["", "_RLE", "_jp2klossless", "_jpeg_ls_lossless", "_bigendian"])
def test_pydicoms_own_files_follow_their_window(form):
    file = pydicom.dcmread(SHIPPED / "MR_small.dcm")
    expected = (apply_voi_lut(file.pixel_array, file) + 32768) / 257
    assert abs(shown(SHIPPED / f"MR_small{form}.dcm") - expected).max() <= 0.51


@pytest.mark.parametrize("name", ["SC_rgb_jpeg_gdcm", "SC_rgb_rle_16bit", "SC_rgb_rle_32bit"])
def test_colour_in_lossless_jpeg_and_in_more_bits(name):
    assert np.array_equal(shown(SHIPPED / f"{name}.dcm"), shown(SHIPPED / "SC_rgb_rle.dcm"))


def test_high_throughput_jpeg_2000_has_a_decoder():
    assert pydicom.pixels.get_decoder(pydicom.uid.HTJ2KLossless).is_available


def test_sigmoid_windows_tables_and_enhanced_rescaling():
    window = {"WindowCenter": 2000, "WindowWidth": 1000}
    sigmoid = dicom(VOILUTFunction="SIGMOID", **window)
    assert abs(shown(stored(sigmoid)) - apply_voi_lut(RAMP, sigmoid) * 255 / 4095).max() <= 0.51
    table = item(
        LUTDescriptor=[4096, 0, 16], LUTData=(np.arange(4096, dtype="<u2")[::-1] * 16).tobytes()
    )
    table[0]["LUTData"].VR, table[0]["LUTDescriptor"].VR = "OW", "US"
    assert (
        abs(shown(stored(dicom(VOILUTSequence=table))) - (4095 - RAMP) * 16.0 / 257).max() <= 0.51
    )
    rescale = {"RescaleSlope": 2, "RescaleIntercept": -1024}
    groups = item(
        PixelValueTransformationSequence=item(**rescale), FrameVOILUTSequence=item(**window)
    )
    classic = dicom(**rescale, **window)
    assert np.array_equal(
        shown(stored(dicom(SharedFunctionalGroupsSequence=groups))), shown(stored(classic))
    )
    assert np.array_equal(shown(stored(classic)) == 255, apply_modality_lut(RAMP, classic) >= 2498)


def test_deep_colour_and_a_white_zero():
    colour, grey = np.dstack([RAMP, RAMP.T, 4095 - RAMP]), (RAMP * (255 / 4095)).round()
    expected = (colour * (255 / 4095)).round()
    assert abs(shown(stored(dicom(colour, "RGB"))) - expected).max() <= 1
    assert abs(shown(tiff(colour, compression="zlib"), 0, 4095) - expected).max() <= 1
    assert abs(shown(tiff(RAMP * 16, photometric="miniswhite")) - (255 - grey)).max() <= 1
    assert abs(shown(tiff(RAMP.astype(np.int16) - 1024), -1024, 3071) - grey).max() <= 1


def folders(root, content_of, suffix):
    for n in range(8):
        (root / "ab"[n % 2]).mkdir(parents=True, exist_ok=True)
        (root / "ab"[n % 2] / f"{n}{suffix}").write_bytes(content_of(n))
    return load(Selection(str(root), choices=Choices()))


def test_no_image_has_a_scale_of_its_own(tmp_path):
    def png(n):
        Image.fromarray(RAMP * (16 if n % 2 else 1)).save(content := io.BytesIO(), "PNG")
        return content.getvalue()

    dataset = folders(tmp_path, png, ".png")
    assert (dataset.inputs.max((1, 2, 3)).tolist(), dataset.account.questions) == (
        [16] * 4 + [255] * 4,
        [],
    )


@pytest.mark.parametrize(
    ("pixels", "answer"),
    [
        (RAMP, "pixel-range=0,4095"),
        (np.dstack([RAMP] * 3), "pixel-range=0,4095"),
        (RAMP.astype(np.float32) / 20, "pixel-range=0,255"),
        (np.stack([RAMP * 16] * 5), "accept=stacks"),
    ],
)
def test_a_doubtful_scale_or_a_stack_is_asked_about(pixels, answer, tmp_path):
    (question,) = folders(tmp_path, lambda n: tiff(pixels), ".tif").account.questions
    assert next(iter(question.answers)) == answer


def test_the_patient_is_the_group(tmp_path):
    dataset = folders(tmp_path, lambda n: stored(dicom(PatientID=f"P{n // 2}")), ".dcm")
    assert dataset.metadata["group"].names == ["P0", "P1", "P2", "P3"]


def test_the_limit_of_pixels_holds_for_dicom(monkeypatch):
    monkeypatch.setattr(depth, "MOST_PIXELS", RAMP.size)
    assert shown(stored(dicom())).shape == RAMP.shape
    with pytest.raises(ValueError, match="exceeds limit"):
        shown(stored(dicom(np.vstack([RAMP, RAMP[:1]]))))
