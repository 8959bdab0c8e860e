"""Field-coded H.264, which no encoder at hand writes, from uncompressed macroblocks."""

import re
from fractions import Fraction

import av
from footage import picture

WIDTH, HEIGHT, GOP = 192, 64, 9


def golomb(*values):
    return "".join("0" * ((n + 1).bit_length() - 1) + f"{n + 1:b}" for n in values)


def packed(bits):
    bits += "0" * (-len(bits) % 8)
    return int(bits, 2).to_bytes(len(bits) // 8, "big")


def unit(header, payload):
    return bytes([0, 0, 0, 1, header]) + re.sub(rb"\x00\x00(?=[\x00-\x03])", b"\0\0\3", payload)


def parameter_sets():
    """High profile with one scaling list, 4 bits of frame number, 8 of order, and no MBAFF."""
    sequence = f"{100:08b}{0:08b}{30:08b}" + golomb(0, 1, 0, 0) + "01"
    sequence += "1" + golomb(1, 18) + "0" * 7
    sequence += golomb(0, 0, 4, 2) + "0" + golomb(WIDTH // 16 - 1, HEIGHT // 32 - 1) + "00100"
    pictures = golomb(0, 0) + "00" + golomb(0, 0, 0) + "000" + golomb(0, 0, 0) + "000"
    return unit(0x67, packed(sequence + "1")) + unit(0x68, packed(pictures + "1"))


def field(index, bottom):
    """Return a field of frame `index`. The top one spells 2 * index, and the other the next."""
    rgb = av.VideoFrame.from_ndarray(picture(2 * index + bottom, WIDTH, HEIGHT // 2), "rgb24")
    planes = rgb.to_ndarray(format="yuv420p")
    luma, chroma = planes[: HEIGHT // 2], planes[HEIGHT // 2 :].reshape(2, HEIGHT // 4, WIDTH // 2)
    step = index % GOP
    refresh, reference = step == 0 and not bottom, step % 2 == 0
    bits = golomb(0, 5 if step else 7, 0) + f"{step // 2 + (not reference) * 2:04b}1{bottom}"
    bits += golomb(index // GOP) if refresh else ""
    bits += f"{2 * step + bottom:08b}" + ("00" if step else "")
    bits += ("00" if refresh else "0" if reference else "") + golomb(0)
    payload = b""
    for y in range(0, HEIGHT // 2, 16):
        for x in range(0, WIDTH, 16):
            payload += packed(bits + (golomb(0, 30) if step else golomb(25)))
            payload += luma[y : y + 16, x : x + 16].tobytes()
            payload += chroma[:, y // 2 : y // 2 + 8, x // 2 : x // 2 + 8].tobytes()
            bits = ""
    start = unit(0x09, b"\xf0") + (parameter_sets() if refresh else b"")
    return start + unit(0x65 if refresh else 0x41 if reference else 0x01, payload + b"\x80")


def write_fields(path, gops, apart):
    """Write 25 frames a second. Every other frame is disposable, and stored after the next."""
    order = [GOP * gop + step for gop in range(gops) for step in (0, 2, 1, 4, 3, 6, 5, 8, 7)]
    raw = path.with_suffix(".h264")
    raw.write_bytes(b"".join(field(index, bottom) for index in order[:3] for bottom in (0, 1)))
    with av.open(raw) as template, av.open(path, "w") as container:
        stream = container.add_stream_from_template(template.streams.video[0])
        for place, index in enumerate(order):
            pair = [field(index, 0), field(index, 1)]
            for second, data in enumerate(pair if apart else [b"".join(pair)]):
                packet = av.Packet(data)
                packet.stream, packet.time_base = stream, Fraction(1, 50)
                packet.pts, packet.dts = 2 * index + second, 2 * place + second - 2
                packet.duration = 1 if apart else 2
                packet.is_keyframe = index % GOP == 0 and not second
                container.mux(packet)
    return path
