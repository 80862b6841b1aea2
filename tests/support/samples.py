"""The smallest files of their kinds."""

import struct
import zlib


def _chunk(body):
    return struct.pack(">I", len(body) - 4) + body + struct.pack(">I", zlib.crc32(body))


_HEADER = b"IHDR" + struct.pack(">IIBBBBB", 120, 80, 8, 2, 0, 0, 0)
_PIXELS = b"IDAT" + zlib.compress((b"\0" + b"\x40\x80\xc0" * 120) * 80)

PNG = b"\x89PNG\r\n\x1a\n" + b"".join(map(_chunk, [_HEADER, _PIXELS, b"IEND"]))
PDF = b"%PDF-1.4\n%%EOF\n"


def pdf_saying(text):
    """One page, with its text compressed, as programs write them."""
    drawn = zlib.compress(f"BT /F1 12 Tf 50 700 Td ({text}) Tj ET".encode())
    font = b"<</Font<</F1<</Type/Font/Subtype/Type1/BaseFont/Helvetica>>>>>>"
    objects = [
        b"<</Type/Catalog/Pages 2 0 R>>",
        b"<</Type/Pages/Kids[3 0 R]/Count 1>>",
        b"<</Type/Page/Parent 2 0 R/MediaBox[0 0 612 792]/Contents 4 0 R/Resources%b>>" % font,
        b"<</Length %d/Filter/FlateDecode>>stream\n%b\nendstream" % (len(drawn), drawn),
    ]
    body, table = b"%PDF-1.4\n", b"xref\n0 5\n0000000000 65535 f \n"
    for number, each in enumerate(objects, 1):
        table += b"%010d 00000 n \n" % len(body)
        body += b"%d 0 obj\n%b\nendobj\n" % (number, each)
    return body + table + b"trailer<</Size 5/Root 1 0 R>>\nstartxref\n%d\n%%%%EOF\n" % len(body)
