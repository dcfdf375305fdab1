"""A pydicom plugin that decodes JPEG-LS, lossless JPEG and 12-bit JPEG with imagecodecs."""

from pydicom import uid
from pydicom.pixels import get_decoder
from pydicom.pixels.decoders.base import DecodeRunner

SYNTAXES = (uid.JPEGLossless, uid.JPEGLosslessSV1, uid.JPEGExtended12Bit)
JPEG_LS = (uid.JPEGLSLossless, uid.JPEGLSNearLossless)


def register() -> None:
    for syntax in (*SYNTAXES, *JPEG_LS):
        get_decoder(syntax).add_plugin("noctule", (__name__, "decode_frame"))


def is_available(syntax: str) -> bool:
    """Return True. pydicom's plugin interface requires this function."""
    return True


def decode_frame(source: bytes, runner: DecodeRunner) -> bytes:
    """Decode one frame, leaving its colour space for pydicom to convert."""
    import imagecodecs

    if runner.transfer_syntax in JPEG_LS:
        values = imagecodecs.jpegls_decode(source)
    else:
        space = "RGB" if runner.samples_per_pixel == 3 else None
        values = imagecodecs.jpeg8_decode(source, colorspace=space, outcolorspace=space)
    runner.set_option("planar_configuration", 0)
    return bytes(values.astype(f"<u{runner.bits_allocated // 8}").tobytes())
