//! Video files.
//!
//! Opening lists every packet (`index`) and works out which one each sample shows. Reading then sends the
//! decoder only the packets that those depend on, each tagged with its place in the file, so that
//! a picture is recognised by where it came from and never by a timestamp or by counting.
//! Between reads, decoders wait in `idle`, so that a read can go on where the last one stopped.

mod avio;
mod bitstream;
mod codec;
mod convert;
mod decode;
mod decoder;
mod demux;
mod fetch;
mod fields;
mod hdr;
mod headers;
mod idle;
mod index;
mod joins;
mod lazy;
mod log;
mod opening;
mod orientation;
mod packets;
mod part;
mod planar;
mod reading;
mod rounding;
mod sampled;
mod samples;
mod scan;
mod timeline;

pub(crate) use lazy::LazyVideo;
pub(crate) use sampled::Video;

/// The FFmpeg that is linked.
pub struct Ffmpeg {
    /// Such as `5.1.6`.
    pub version: String,
    /// Such as `LGPL version 2.1 or later`.
    pub licence: &'static str,
    /// Which of the common video decoders it has.
    pub decoders: Vec<&'static str>,
}

/// Describe the FFmpeg that is linked.
pub fn ffmpeg() -> Ffmpeg {
    // SAFETY: FFmpeg returns a static, NUL-terminated string.
    let version = unsafe { std::ffi::CStr::from_ptr(ffmpeg_next::ffi::av_version_info()) };
    let mut decoders =
        vec!["h264", "hevc", "libdav1d", "mjpeg", "mpeg2video", "mpeg4", "prores", "vp8", "vp9"];
    decoders.retain(|name| ffmpeg_next::decoder::find_by_name(name).is_some());
    let licence = ffmpeg_next::codec::license();
    Ffmpeg { version: version.to_string_lossy().into(), licence, decoders }
}

#[cfg(test)]
mod reuse_tests;
