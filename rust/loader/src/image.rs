//! JPEG, PNG, BMP and TIFF bytes to RGB, cropped and at a wanted size.

use std::io::Cursor;

use tiff::ColorType;
use tiff::decoder::DecodingResult;
use turbojpeg::{Decompressor, PixelFormat, ScalingFactor};
use zune_bmp::BmpDecoder;
use zune_bmp::zune_core::bytestream::ZCursor;

use crate::error::Outcome;
use crate::framing::{Framing, Geometry, Placement, Window};
use crate::scale::Scaler;
use crate::{Region, Size};

/// Real progressive JPEGs have about ten scans; crafted ones take minutes with thousands.
const MAX_SCANS: u32 = 500;

/// One thread's codec state and buffers.
#[derive(Default)]
pub(crate) struct ImageDecoder {
    jpeg: Option<Decompressor>,
    scaler: Scaler,
    full: Vec<u8>,
}

enum Format {
    Jpeg,
    Png,
    Bmp,
    Tiff,
}

impl Format {
    /// By content, since files named `.png` often hold JPEG.
    fn of(bytes: &[u8]) -> Outcome<Self> {
        match bytes {
            [0xFF, 0xD8, ..] => Ok(Self::Jpeg),
            [0x89, b'P', b'N', b'G', ..] => Ok(Self::Png),
            [b'B', b'M', ..] => Ok(Self::Bmp),
            [b'I', b'I', ..] | [b'M', b'M', ..] => Ok(Self::Tiff),
            _ => Err("not JPEG, PNG, BMP or TIFF".into()),
        }
    }
}

/// The size of an encoded image, from its header.
pub(crate) fn size_of(bytes: &[u8]) -> Outcome<Size> {
    let wide = |(width, height): (u32, u32)| (width as usize, height as usize);
    let (width, height) = match Format::of(bytes)? {
        Format::Jpeg => {
            turbojpeg::read_header(bytes).map(|header| (header.width, header.height))?
        }
        Format::Png => wide(png::Decoder::new(Cursor::new(bytes)).read_header_info()?.size()),
        Format::Tiff => wide(tiff::decoder::Decoder::new(Cursor::new(bytes))?.dimensions()?),
        Format::Bmp => bmp_decoder(bytes)?.dimensions().ok_or("no size")?,
    };
    Ok(Size::new(height, width)?)
}

fn bmp_decoder(bytes: &[u8]) -> Outcome<BmpDecoder<ZCursor<&[u8]>>> {
    let mut decoder = BmpDecoder::new(ZCursor::new(bytes));
    decoder.decode_headers().map_err(|cause| format!("{cause:?}"))?;
    Ok(decoder)
}

/// What lies in a decoder's buffer.
struct Decoded {
    size: Size,
    channels: usize,
    /// What to keep of it. A JPEG may have been decoded smaller than the placement's frame.
    kept: Option<Region>,
    placement: Placement,
}

impl Decoded {
    fn in_full((size, channels): (Size, usize), framing: &Framing, window: Option<Window>) -> Self {
        let placement = framing.place(size, window);
        Self { size, channels, kept: placement.kept(), placement }
    }
}

impl ImageDecoder {
    pub(crate) fn decode(
        &mut self,
        bytes: &[u8],
        framing: &Framing,
        window: Option<Window>,
        out: &mut [u8],
    ) -> Outcome<Geometry> {
        let decoded = match Format::of(bytes)? {
            Format::Jpeg => self.jpeg(bytes, framing, window)?,
            Format::Png => Decoded::in_full(self.png(bytes)?, framing, window),
            Format::Bmp => Decoded::in_full(self.bmp(bytes)?, framing, window),
            Format::Tiff => Decoded::in_full(self.tiff(bytes)?, framing, window),
        };
        self.finish(decoded, out)
    }

    /// Scale a window of RGB `pixels` up to their own size.
    pub(crate) fn zoom(
        &mut self,
        pixels: &[u8],
        size: Size,
        window: Window,
        out: &mut [u8],
    ) -> Outcome<Geometry> {
        pixels.clone_into(&mut self.full);
        self.finish(Decoded::in_full((size, 3), &Framing::whole(size), Some(window)), out)
    }

    fn finish(&mut self, decoded: Decoded, out: &mut [u8]) -> Outcome<Geometry> {
        let Decoded { size, channels, kept, placement } = decoded;
        let pixels = &mut self.full[..size.height * size.width * channels];
        let (pixels, size) = match kept {
            Some(kept) => (kept.cut(pixels, size), kept.size()),
            None => (pixels, size),
        };
        let scaled = placement.scaled();
        match channels {
            4 => self.scaler.scale_wide(pixels, size, &mut out[..scaled.bytes()], scaled)?,
            _ => self.scaler.scale(pixels, size, &mut out[..scaled.bytes()], scaled)?,
        }
        Ok(placement.settle(out))
    }

    fn bmp(&mut self, bytes: &[u8]) -> Outcome<(Size, usize)> {
        let (full, mut decoder) = (size_of(bytes)?, bmp_decoder(bytes)?);
        // The decoder fills in what a cut-off file lacks. The header gives the file's length.
        if u32::from_le_bytes(bytes[2..6].try_into()?) as usize > bytes.len() {
            return Err("cut off".into());
        }
        // It also gets the ends of rows wrong where a byte holds several pixels.
        let bits_at = if bytes[14] == 12 { 24 } else { 28 };
        if bytes.get(bits_at).is_none_or(|&bits| bits < 8) {
            return Err("only BMP of 8 bits a pixel or more is read; save it as PNG".into());
        }
        self.full.resize(decoder.output_buf_size().ok_or("too large")?, 0);
        decoder.decode_into(&mut self.full).map_err(|cause| format!("{cause:?}"))?;
        Ok((full, self.full.len() / (full.height * full.width)))
    }

    fn tiff(&mut self, bytes: &[u8]) -> Outcome<(Size, usize)> {
        let full = size_of(bytes)?;
        let mut decoder = tiff::decoder::Decoder::new(Cursor::new(bytes))?;
        let unusual = "only grey and RGB TIFF of 8 or 16 bits is read; save it as PNG";
        let channels = match decoder.colortype() {
            Ok(ColorType::Gray(8 | 16)) => 1,
            Ok(ColorType::RGB(8 | 16)) => 3,
            Ok(ColorType::RGBA(8 | 16)) => 4,
            _ => return Err(unusual.into()),
        };
        let mut samples = DecodingResult::U8(Vec::new());
        let planes = decoder.read_image_to_buffer(&mut samples)?.planes;
        self.full = match samples {
            DecodingResult::U8(levels) => levels,
            DecodingResult::U16(levels) => levels.iter().map(|level| (level >> 8) as u8).collect(),
            _ => return Err(unusual.into()),
        };
        let count = full.height * full.width;
        if self.full.len() < count * channels {
            return Err("too large".into());
        } else if planes > 1 {
            let level = |k: usize| self.full[k % channels * count + k / channels];
            self.full = (0..count * channels).map(level).collect();
        }
        Ok((full, channels))
    }

    fn png(&mut self, bytes: &[u8]) -> Outcome<(Size, usize)> {
        let full = size_of(bytes)?;
        let mut decoder = png::Decoder::new(Cursor::new(bytes));
        decoder.set_transformations(png::Transformations::normalize_to_color8());
        let mut reader = decoder.read_info()?;
        self.full.resize(reader.output_buffer_size().ok_or("too large")?, 0);
        let channels = reader.next_frame(&mut self.full)?.color_type.samples();
        reader.finish()?;
        Ok((full, channels))
    }

    /// Decode at the smallest power-of-two scale at which what is kept still covers the wanted
    /// size.
    fn jpeg(
        &mut self,
        bytes: &[u8],
        framing: &Framing,
        window: Option<Window>,
    ) -> Outcome<Decoded> {
        // Taken, so that a decompressor that failed half-way is never used again.
        let mut jpeg = self.jpeg.take().map_or_else(Decompressor::new, Ok)?;
        jpeg.set_scan_limit(MAX_SCANS)?;
        let header = jpeg.read_header(bytes)?;
        let full = Size::new(header.height, header.width)?;
        // A partial last pixel would stretch the picture, so only exact divisors are used.
        let placement = framing.place(full, window);
        let (size, region) = (placement.scaled(), placement.kept());
        let kept = region.unwrap_or(Region::all_of(full));
        let fits = |&by: &usize| {
            [kept.top, kept.left, kept.height, kept.width]
                .iter()
                .all(|edge| edge.is_multiple_of(by))
                && kept.height / by >= size.height
                && kept.width / by >= size.width
        };
        let divisor = [8, 4, 2].into_iter().find(fits).filter(|_| !header.is_lossless).unwrap_or(1);
        jpeg.set_scaling_factor(ScalingFactor::new(1, divisor))?;
        let (height, width) = (full.height.div_ceil(divisor), full.width.div_ceil(divisor));
        // Four bytes a pixel resize faster than three.
        let resized = (height, width) != size.shape();
        let format = if resized { PixelFormat::RGBX } else { PixelFormat::RGB };
        let pitch = width * format.size();
        self.full.resize(height * pitch, 0);
        let pixels = self.full.as_mut_slice();
        // libjpeg-turbo's warnings, such as a premature end, come back as errors.
        jpeg.decompress(bytes, turbojpeg::Image { pixels, width, pitch, height, format })?;
        self.jpeg = Some(jpeg);
        let kept = region.map(|Region { top, left, height, width }| Region {
            top: top / divisor,
            left: left / divisor,
            height: height / divisor,
            width: width / divisor,
        });
        Ok(Decoded { size: Size { height, width }, channels: format.size(), kept, placement })
    }
}
