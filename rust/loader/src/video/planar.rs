//! 8-bit planar YUV to RGB at its own size, which is most of the work of reading a frame whole.
//!
//! swscale has a fast way to do this, which repeats chroma samples and rounds coarsely, and an
//! accurate way, which is slower than decoding. This gives the bytes of the accurate way in
//! FFmpeg 5.1, in loops that the compiler can vectorise.

use ffmpeg_next::format::Pixel;
use ffmpeg_next::{color, ffi, frame};
use multiversion::multiversion;

/// Fractional bits of a colour before it becomes a byte.
const POINT: u32 = 22;

/// From levels to RGB. Luma is in whole levels, and chroma in eighths of a level from grey.
#[derive(Clone, Copy)]
struct Matrix {
    luma: i32,
    offset: i32,
    red_from_v: i32,
    green_from_u: i32,
    green_from_v: i32,
    blue_from_u: i32,
}

impl Matrix {
    fn new(space: color::Space, full_range: bool) -> Self {
        // SAFETY: FFmpeg returns a static table of four numbers, with 16 fractional bits.
        let table = unsafe {
            *ffi::sws_getCoefficients(ffi::AVColorSpace::from(space) as i32).cast::<[i32; 4]>()
        };
        let to_13_bits = |coefficient: i32| (coefficient + 4) >> 3;
        let chroma = |coefficient: i32| {
            let scaled = if full_range { coefficient * 224 / 255 } else { coefficient };
            to_13_bits(scaled) << (POINT - 13 - 3)
        };
        let (gain, black) = if full_range { (1 << 16, 0) } else { ((1 << 16) * 255 / 219, 16) };
        let luma = to_13_bits(gain) << (POINT - 13);
        Self {
            luma,
            offset: (1 << (POINT - 1)) - black * luma,
            red_from_v: chroma(table[0]),
            blue_from_u: chroma(table[1]),
            green_from_u: chroma(-table[2]),
            green_from_v: chroma(-table[3]),
        }
    }
}

/// Whether a format halves its chroma across, and whether it does so down.
fn halving(format: Pixel) -> Option<(bool, bool)> {
    match format {
        Pixel::YUV420P | Pixel::YUVJ420P => Some((true, true)),
        Pixel::YUV422P | Pixel::YUVJ422P => Some((true, false)),
        Pixel::YUV444P | Pixel::YUVJ444P => Some((false, false)),
        _ => None,
    }
}

/// Whether [`convert`] takes this frame.
pub(super) fn is_supported(frame: &frame::Video) -> bool {
    let is_even_and_large = |side: u32| side >= 16 && side.is_multiple_of(2);
    // SAFETY: the frame is alive, and this is a public field.
    let is_top_down = unsafe { (*frame.as_ptr()).linesize }[..3].iter().all(|&pitch| pitch > 0);
    halving(frame.format()).is_some()
        && is_top_down
        && is_even_and_large(frame.width())
        && is_even_and_large(frame.height())
}

/// Write a supported frame to `out`, which has its size.
pub(super) fn convert(frame: &frame::Video, full_range: bool, out: &mut [u8]) {
    let (is_narrow, is_short) = halving(frame.format()).expect("the format is supported");
    let (height, width) = (frame.height() as usize, frame.width() as usize);
    let matrix = Matrix::new(frame.color_space(), full_range);
    let line = |plane: usize, y: usize| {
        let length = if plane > 0 && is_narrow { width / 2 } else { width };
        // SAFETY: the frame is alive, and its plane has this line. A cropped frame's last line
        // may end before its pitch does, so only the line's own samples are taken.
        unsafe {
            let raw = &*frame.as_ptr();
            let start = raw.data[plane].add(y * raw.linesize[plane] as usize);
            std::slice::from_raw_parts(start, length)
        }
    };
    let (mut sums, mut chroma) = (vec![0; width / 2 + 2], [vec![0; width], vec![0; width]]);
    for (y, row) in out.chunks_exact_mut(3 * width).enumerate() {
        // An even line takes the mean of the two chroma lines around it, as does the last line.
        let own = if is_short { y / 2 } else { y };
        let is_between = is_short && (y.is_multiple_of(2) || y + 1 == height);
        let other = if is_between { own.saturating_sub(1) } else { own };
        for (plane, levels) in (1..).zip(&mut chroma) {
            let lines = (line(plane, own), line(plane, other));
            if is_narrow {
                widen(lines.0, lines.1, &mut sums, levels);
            } else {
                centre(lines.0, levels);
            }
        }
        to_rgb(line(0, y), &chroma[0], &chroma[1], matrix, row);
    }
}

/// The mean of two chroma lines, interpolated to twice their length.
#[multiversion(targets("x86_64+avx512bw+avx512vl+avx512vbmi", "x86_64+avx2"))]
fn widen(a: &[u8], b: &[u8], sums: &mut [i16], out: &mut [i16]) {
    let count = a.len();
    for ((sum, &a), &b) in sums[1..].iter_mut().zip(a).zip(b) {
        *sum = i16::from(a) + i16::from(b) - 256;
    }
    (sums[0], sums[count + 1]) = (sums[1], sums[count]);
    let neighbours = sums.iter().zip(&sums[1..]).zip(&sums[2..]);
    for (pair, ((&left, &own), &right)) in out.as_chunks_mut::<2>().0.iter_mut().zip(neighbours) {
        *pair = [3 * own + left, 3 * own + right];
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn centre(line: &[u8], out: &mut [i16]) {
    for (out, &level) in out.iter_mut().zip(line) {
        *out = 8 * (i16::from(level) - 128);
    }
}

#[multiversion(targets("x86_64+avx512bw+avx512vl+avx512vbmi", "x86_64+avx2"))]
fn to_rgb(luma: &[u8], u: &[i16], v: &[i16], matrix: Matrix, out: &mut [u8]) {
    let levels = luma.iter().zip(u).zip(v);
    for (pixel, ((&y, &u), &v)) in out.as_chunks_mut::<3>().0.iter_mut().zip(levels) {
        let (grey, u, v) = (i32::from(y) * matrix.luma + matrix.offset, i32::from(u), i32::from(v));
        // Far outside the gamut the sum wraps round, as it does in swscale.
        let level = |tint: i32| (grey.wrapping_add(tint) >> POINT).clamp(0, 255) as u8;
        *pixel = [
            level(v * matrix.red_from_v),
            level(u * matrix.green_from_u + v * matrix.green_from_v),
            level(u * matrix.blue_from_u),
        ];
    }
}
