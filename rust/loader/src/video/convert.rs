//! A decoded picture to upright RGB: its earlier field, cropped, scaled, in ordinary range.

use ffmpeg_next::codec::Id;
use ffmpeg_next::format::Pixel;
use ffmpeg_next::software::scaling::{Context, Flags};
use ffmpeg_next::{color, ffi, frame};

use super::codec::Codec;
use super::hdr::Curve;
use super::index::Index;
use super::orientation::Orientation;
use super::planar;
use crate::error::Outcome;
use crate::framing::{Framing, Geometry, Window};
use crate::scale::Scaler;
use crate::{Region, Size};

/// For an interlaced frame, the first line of its earlier field: 0 or 1.
pub(super) fn earlier_field(frame: &frame::Video, codec: &Codec) -> Option<usize> {
    // Interlaced HEVC has a picture per field.
    let woven = frame.is_interlaced() && codec.id() != Id::HEVC;
    let top_first = woven.then(|| frame.is_top_first()).or(codec.top_first)?;
    (frame.height() >= 8).then_some(usize::from(!top_first))
}

/// Everything that a scaler is set up for.
#[derive(Clone, Copy, PartialEq)]
struct Setup {
    from: (Pixel, u32, u32),
    matrix: color::Space,
    full_range: bool,
    to: (Pixel, Size),
}

#[derive(Default)]
pub(super) struct Converter {
    renderer: Renderer,
    whole: Vec<u8>,
    scaler: Scaler,
}

impl Converter {
    /// About how much memory it holds.
    pub(super) fn bytes(&self) -> usize {
        let scaled = self.renderer.scalers.iter().map(|(setup, ..)| 2 * setup.to.1.bytes());
        3 * self.whole.capacity() + self.renderer.ordinary.capacity() + scaled.sum::<usize>()
    }

    pub(super) fn convert(
        &mut self,
        frame: &frame::Video,
        index: &Index,
        framing: &Framing,
        window: Option<Window>,
        out: &mut [u8],
    ) -> Outcome<Geometry> {
        let (orientation, field) = (index.orientation, earlier_field(frame, &index.codec));
        let shown =
            orientation.apply_to(Size::new(frame.height() as usize, frame.width() as usize)?);
        let placement = framing.place(shown, window);
        let size = placement.scaled();
        let scaled = &mut out[..size.bytes()];
        let stored = placement.kept().map(|kept| orientation.locate(kept, shown));
        match placement.kept().zip(stored) {
            Some((kept, stored))
                if kept.size() == size || !keeps_chroma_whole(frame, stored, field) =>
            {
                self.whole.resize(shown.bytes(), 0);
                let whole = view(frame, None, field)?;
                self.renderer.render(&whole, orientation, shown, &mut self.whole)?;
                self.scaler.scale(kept.cut(&mut self.whole, shown), kept.size(), scaled, size)?;
            }
            _ => self.renderer.render(&view(frame, stored, field)?, orientation, size, scaled)?,
        }
        Ok(placement.settle(out))
    }
}

/// Whether a region's edges fall between chroma samples, in each field.
fn keeps_chroma_whole(frame: &frame::Video, region: Region, field: Option<usize>) -> bool {
    frame.format().descriptor().is_some_and(|about| {
        let across = 1 << about.log2_chroma_w();
        let down = (1 + usize::from(field.is_some())) << about.log2_chroma_h();
        about.bits_per_pixel() >= 8
            && [region.left, region.width].iter().all(|edge| edge.is_multiple_of(across))
            && [region.top, region.height].iter().all(|edge| edge.is_multiple_of(down))
    })
}

/// A region of a frame, or one field of that, without a copy.
fn view(
    frame: &frame::Video,
    region: Option<Region>,
    field: Option<usize>,
) -> Outcome<frame::Video> {
    let mut view = frame::Video::empty();
    let check =
        |status: i32| if status < 0 { Err(ffmpeg_next::Error::from(status)) } else { Ok(()) };
    // SAFETY: the view holds its own references to the frame's buffers, and FFmpeg checks the
    // region. A field has every other line, in whole rows of chroma, so it stays in each plane.
    unsafe {
        let raw = &mut *view.as_mut_ptr();
        check(ffi::av_frame_ref(raw, frame.as_ptr()))?;
        if let Some(Region { top, left, height, width }) = region {
            raw.crop_top = top;
            raw.crop_left = left;
            raw.crop_bottom = frame.height() as usize - top - height;
            raw.crop_right = frame.width() as usize - left - width;
            check(ffi::av_frame_apply_cropping(raw, ffi::AV_FRAME_CROP_UNALIGNED as i32))?;
        }
        if let Some(line) = field {
            let down = frame.format().descriptor().map_or(0, |about| about.log2_chroma_h());
            raw.height = (raw.height / 2) >> down << down;
            for plane in 0..ffi::av_pix_fmt_count_planes(frame.format().into()).max(0) as usize {
                raw.data[plane] =
                    raw.data[plane].offset(line as isize * raw.linesize[plane] as isize);
                raw.linesize[plane] *= 2;
            }
        }
    }
    Ok(view)
}

/// swscale, set up for the last few kinds of frame, and a frame in 8 bits that did not come from it.
#[derive(Default)]
struct Renderer {
    scalers: Vec<(Setup, Context, frame::Video)>,
    ordinary: Vec<u8>,
}

/// Several crops or sizes of one video take turns, and each would set up its scaler again.
const SCALERS: usize = 4;

// SAFETY: a scaler has no tie to the thread that made it, and `Renderer` is its only owner.
unsafe impl Send for Renderer {}

impl Renderer {
    fn render(
        &mut self,
        frame: &frame::Video,
        orientation: Orientation,
        size: Size,
        out: &mut [u8],
    ) -> Outcome<()> {
        use Pixel::{YUVJ411P, YUVJ420P, YUVJ422P, YUVJ440P, YUVJ444P};
        let (curve, stored) = (Curve::of(frame), orientation.apply_to(size));
        let setup = Setup {
            from: (frame.format(), frame.width(), frame.height()),
            matrix: frame.color_space(),
            full_range: frame.color_range() == color::Range::JPEG
                || matches!(frame.format(), YUVJ411P | YUVJ420P | YUVJ422P | YUVJ440P | YUVJ444P),
            to: (if curve.is_some() { Pixel::RGB48LE } else { Pixel::RGB24 }, stored),
        };
        let is_unscaled = stored.shape() == (frame.height() as usize, frame.width() as usize);
        let (pixels, pitch) = if is_unscaled && curve.is_none() && planar::is_supported(frame) {
            if orientation == Orientation::default() {
                planar::convert(frame, setup.full_range, out);
                return Ok(());
            }
            self.ordinary.resize(stored.bytes(), 0);
            planar::convert(frame, setup.full_range, &mut self.ordinary);
            (&self.ordinary[..], 3 * stored.width)
        } else {
            self.scale(frame, setup, curve)?
        };
        for (y, row) in out.chunks_exact_mut(3 * size.width).enumerate() {
            if orientation == Orientation::default() {
                row.copy_from_slice(&pixels[y * pitch..][..row.len()]);
                continue;
            }
            let y = if orientation.mirror_y { size.height - 1 - y } else { y };
            for (x, pixel) in row.chunks_exact_mut(3).enumerate() {
                let x = if orientation.mirror_x { size.width - 1 - x } else { x };
                let (line, column) = if orientation.transpose { (x, y) } else { (y, x) };
                pixel.copy_from_slice(&pixels[line * pitch + 3 * column..][..3]);
            }
        }
        Ok(())
    }

    /// The frame as 8-bit RGB of the setup's size, and the bytes from one row to the next.
    fn scale(
        &mut self,
        frame: &frame::Video,
        setup: Setup,
        curve: Option<Curve>,
    ) -> Outcome<(&[u8], usize)> {
        let cached = self.scalers.iter().position(|cached| cached.0 == setup);
        let latest = cached.map_or_else(|| scaler(setup), |k| Ok(self.scalers.remove(k)))?;
        self.scalers.insert(0, latest);
        self.scalers.truncate(SCALERS);
        // swscale may write past a row's end, so it gets a padded frame of FFmpeg's own.
        let (_, scaler, rgb) = &mut self.scalers[0];
        scaler.run(frame, rgb)?;
        let Some(curve) = curve else { return Ok((rgb.data(0), rgb.stride(0))) };
        let (size, rows) = (setup.to.1, rgb.data(0).chunks(rgb.stride(0)));
        self.ordinary.resize(size.bytes(), 0);
        for (from, to) in rows.zip(self.ordinary.chunks_exact_mut(3 * size.width)) {
            curve.convert(frame.color_primaries(), from, to);
        }
        Ok((&self.ordinary, 3 * size.width))
    }
}

fn scaler(setup: Setup) -> Result<(Setup, Context, frame::Video), ffmpeg_next::Error> {
    let Setup { from: (format, width, height), to: (rgb, to), .. } = setup;
    let flags = Flags::BILINEAR | Flags::ACCURATE_RND | Flags::FULL_CHR_H_INT;
    let (to_width, to_height) = (to.width as u32, to.height as u32);
    let mut scaler = Context::get(format, width, height, rgb, to_width, to_height, flags)?;
    // SAFETY: the scaler is alive and the tables are static. An untagged video gets BT.601's.
    // The status only tells whether the input is YUV at all.
    unsafe {
        let table = ffi::sws_getCoefficients(ffi::AVColorSpace::from(setup.matrix) as i32);
        let (full, one) = (i32::from(setup.full_range), 1 << 16);
        ffi::sws_setColorspaceDetails(scaler.as_mut_ptr(), table, full, table, 1, 0, one, one);
    }
    Ok((setup, scaler, frame::Video::new(rgb, to_width, to_height)))
}

#[cfg(test)]
mod tests {
    use super::*;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use crate::hash::hash;

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(0), ..Default::default() })]
        #[test]
        fn planar_frames_are_converted_as_by_swscale(
            format in prop::sample::select(&[Pixel::YUV420P, Pixel::YUV422P, Pixel::YUV444P]),
            matrix in prop::sample::select(
                &[color::Space::Unspecified, color::Space::BT709, color::Space::BT2020NCL]),
            (half_height, half_width) in (8..20u32, 8..70u32),
            full_range: bool,
            seed: u64,
        ) {
            // Other versions interpolate chroma in other ways, which only a smooth picture hides.
            let is_exact = crate::ffmpeg().version.starts_with("5.1");
            let mut frame = frame::Video::new(format, 2 * half_width, 2 * half_height);
            frame.set_color_space(matrix);
            for plane in 0..3 {
                for (at, level) in (0..).zip(frame.data_mut(plane)) {
                    let random = |at| hash([seed, plane as u64, at]) as u8;
                    *level = if is_exact { random(at) } else { 64 + random(0) / 2 };
                }
            }
            let size = Size::new(frame.height() as usize, frame.width() as usize).unwrap();
            let from = (format, frame.width(), frame.height());
            let setup = Setup { from, matrix, full_range, to: (Pixel::RGB24, size) };
            let (mut renderer, mut ours) = (Renderer::default(), vec![0; size.bytes()]);
            let (theirs, pitch) = renderer.scale(&frame, setup, None).unwrap();
            planar::convert(&frame, full_range, &mut ours);
            for (ours, theirs) in ours.chunks(3 * size.width).zip(theirs.chunks(pitch)) {
                let worst = ours.iter().zip(theirs).map(|(a, b)| a.abs_diff(*b)).max();
                prop_assert!(worst <= Some(u8::from(!is_exact)));
            }
        }
    }
}
