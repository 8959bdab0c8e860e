//! Antialiased bilinear scaling to RGB, as Pillow's `BILINEAR`.

use fast_image_resize as fir;
use fir::images::TypedImage;
use fir::pixels::U8x4;
use multiversion::multiversion;

use crate::Size;
use crate::error::{Outcome, require};

/// One thread's buffers.
#[derive(Default)]
pub(crate) struct Scaler {
    resizer: fir::Resizer,
    wide: Vec<u8>,
    small: Vec<u8>,
}

impl Scaler {
    /// Scale grey pixels, whose alpha is ignored, or RGB.
    pub(crate) fn scale(
        &mut self,
        pixels: &[u8],
        from: Size,
        out: &mut [u8],
        to: Size,
    ) -> Outcome<()> {
        let count = from.height * from.width;
        let channels = pixels.len() / count;
        if channels == 3 && from == to {
            out.copy_from_slice(pixels);
            return Ok(());
        }
        // Four bytes a pixel resize fastest, and each further type takes long to compile.
        let mut wide = std::mem::take(&mut self.wide);
        wide.resize(4 * count, 0);
        widen(pixels, channels, &mut wide);
        let outcome = self.scale_wide(&mut wide, from, out, to);
        self.wide = wide;
        outcome
    }

    /// Scale pixels of four bytes, whose last is ignored. They are not changed: the resizer's own
    /// images are mutable, and a second kind would compile its 120 kernels twice.
    pub(crate) fn scale_wide(
        &mut self,
        pixels: &mut [u8],
        from: Size,
        out: &mut [u8],
        to: Size,
    ) -> Outcome<()> {
        self.small.resize(4 * to.height * to.width, 0);
        let source =
            TypedImage::<U8x4>::from_buffer(from.width as u32, from.height as u32, pixels)?;
        let mut target =
            TypedImage::<U8x4>::from_buffer(to.width as u32, to.height as u32, &mut self.small)?;
        let options = fir::ResizeOptions::new()
            .resize_alg(fir::ResizeAlg::Convolution(fir::FilterType::Bilinear))
            .use_alpha(false);
        self.resizer.resize_typed(&source, &mut target, &options)?;
        drop_fourth(&self.small, out);
        Ok(())
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn widen(from: &[u8], channels: usize, to: &mut [u8]) {
    let to = to.as_chunks_mut::<4>().0.iter_mut();
    match channels {
        1 => to.zip(from).for_each(|(to, &grey)| *to = [grey; 4]),
        2 => to.zip(from.as_chunks::<2>().0).for_each(|(to, &[grey, _])| *to = [grey; 4]),
        _ => to.zip(from.as_chunks::<3>().0).for_each(|(to, &[r, g, b])| *to = [r, g, b, 0]),
    }
}

#[multiversion(targets("x86_64+avx2"))]
fn drop_fourth(from: &[u8], to: &mut [u8]) {
    for (to, from) in to.as_chunks_mut::<3>().0.iter_mut().zip(from.as_chunks::<4>().0) {
        *to = [from[0], from[1], from[2]];
    }
}

/// Scale one RGB frame with the filter that image folders get.
pub fn resize(pixels: &[u8], from: Size, to: Size) -> crate::Result<Vec<u8>> {
    require!(pixels.len() == from.bytes(), "expected {} bytes of RGB", from.bytes());
    let mut out = vec![0; to.bytes()];
    Scaler::default()
        .scale(pixels, from, &mut out, to)
        .map_err(|cause| crate::Error::Invalid(cause.to_string()))?;
    Ok(out)
}
