//! What it takes to make a decoder, as plain data that an index can keep.

use std::ffi::CString;

use ffmpeg_next::codec::{Context, Id};
use ffmpeg_next::{decoder, ffi};
use serde::{Deserialize, Serialize};

use super::bitstream::Syntax;
use super::demux::Demuxer;
use super::log;
use crate::Size;
use crate::geometry::MAX_PIXELS;

#[derive(Clone, Deserialize, PartialEq, Serialize)]
pub(super) struct Codec {
    name: String,
    tag: u32,
    extradata: Vec<u8>,
    height: usize,
    width: usize,
    pixel_format: i32,
    /// The decoder's options, by FFmpeg's names.
    options: Vec<(String, i64)>,
    pub(super) syntax: Syntax,
    /// Whether the top field is the earlier, where only the container tells of interlacing.
    pub(super) top_first: Option<bool>,
    /// Frames that the decoder holds back to put them in display order.
    pub(super) delay: usize,
}

impl Codec {
    pub(super) fn of(demuxer: &Demuxer) -> Result<Self, String> {
        let parameters = demuxer.stream().parameters();
        let id = parameters.id();
        // SAFETY: `parameters` is alive, and its extradata, if any, has the stated size.
        let (raw, extradata) = unsafe {
            let raw = &*parameters.as_ptr();
            let length = usize::try_from(raw.extradata_size).ok().filter(|&length| length > 0);
            (raw, length.map_or(&[][..], |n| std::slice::from_raw_parts(raw.extradata, n)))
        };
        let size = Size::new(raw.height as usize, raw.width as usize).map_err(|e| e.to_string())?;
        let syntax = Syntax::new(id, extradata);
        use ffi::AVFieldOrder::*;
        let top_first = match raw.field_order {
            _ if syntax.knows_prediction() => None,
            AV_FIELD_TT | AV_FIELD_TB => Some(true),
            AV_FIELD_BB | AV_FIELD_BT => Some(false),
            _ => None,
        };
        let options = [
            ("bits_per_coded_sample", raw.bits_per_coded_sample.into()),
            ("bits_per_raw_sample", raw.bits_per_raw_sample.into()),
            ("field_order", raw.field_order as i64),
            ("color_range", raw.color_range as i64),
            ("color_primaries", raw.color_primaries as i64),
            ("color_trc", raw.color_trc as i64),
            ("colorspace", raw.color_space as i64),
            ("chroma_sample_location", raw.chroma_location as i64),
        ];
        let codec = Self {
            name: id.name().into(),
            tag: raw.codec_tag,
            extradata: extradata.into(),
            height: size.height,
            width: size.width,
            pixel_format: raw.format,
            options: options.map(|(name, value)| (name.into(), value)).into(),
            syntax,
            top_first,
            delay: raw.video_delay.max(0) as usize,
        };
        let undecodable = |cause| format!("has {id:?} video that cannot be decoded ({cause})");
        codec.open(1).map_err(undecodable)?;
        Ok(codec)
    }

    /// As stored, before any rotation.
    pub(super) fn size(&self) -> Size {
        Size { height: self.height, width: self.width }
    }

    fn descriptor(&self) -> Option<&'static ffi::AVCodecDescriptor> {
        let name = CString::new(self.name.as_str()).ok()?;
        // SAFETY: the name ends in NUL, and descriptors are static.
        unsafe { ffi::avcodec_descriptor_get_by_name(name.as_ptr()).as_ref() }
    }

    pub(super) fn id(&self) -> Id {
        self.descriptor().map_or(Id::None, |descriptor| descriptor.id.into())
    }

    pub(super) fn is_intra_only(&self) -> bool {
        self.descriptor().is_some_and(|about| about.props & ffi::AV_CODEC_PROP_INTRA_ONLY != 0)
    }

    /// A decoder that learns of a longer delay by itself drops a frame on the way.
    pub(super) fn expect_delay(&mut self, frames: usize) {
        self.delay = self.delay.max(frames.min(16));
    }

    /// Whether several threads can decode the frames of one GOP.
    pub(super) fn has_frame_threads(&self) -> bool {
        matches!(self.id(), Id::H264 | Id::HEVC | Id::VP9 | Id::AV1)
    }

    /// Whether a flushed decoder remembers nothing but [`Headers`](super::headers::Headers).
    pub(super) fn resets_at_keyframes(&self) -> bool {
        matches!(self.id(), Id::H264 | Id::HEVC | Id::VP9 | Id::AV1)
    }

    /// Whether it is H.264 of the profile for 4:4:4 and lossless video.
    pub(super) fn is_high_444(&self) -> bool {
        self.id() == Id::H264 && self.extradata.get(1) == Some(&244)
    }

    pub(super) fn open(&self, threads: usize) -> Result<decoder::Video, ffmpeg_next::Error> {
        let (mut context, id) = (Context::new(), self.id());
        // SAFETY: the context is alive, these are its public fields, and it frees the extradata,
        // which has the padding that FFmpeg asks for. A pixel format is checked to be one.
        unsafe {
            let raw = context.as_mut_ptr();
            (*raw).codec_type = ffi::AVMediaType::AVMEDIA_TYPE_VIDEO;
            (*raw).codec_id = id.into();
            (*raw).codec_tag = self.tag;
            (*raw).height = self.height as i32;
            (*raw).width = self.width as i32;
            if (0..ffi::AVPixelFormat::AV_PIX_FMT_NB as i32).contains(&self.pixel_format) {
                (*raw).pix_fmt = std::mem::transmute::<i32, ffi::AVPixelFormat>(self.pixel_format);
            }
            for (name, value) in &self.options {
                let name = CString::new(name.as_str()).unwrap_or_default();
                ffi::av_opt_set_int(raw.cast(), name.as_ptr(), *value, 0);
            }
            if !self.extradata.is_empty() {
                let length = self.extradata.len();
                let copy = ffi::av_mallocz(length + ffi::AV_INPUT_BUFFER_PADDING_SIZE as usize);
                if copy.is_null() {
                    return Err(ffmpeg_next::Error::Other { errno: ffmpeg_next::error::ENOMEM });
                }
                (*raw).extradata = copy.cast();
                (*raw).extradata.copy_from(self.extradata.as_ptr(), length);
                (*raw).extradata_size = length as i32;
            }
            (*raw).has_b_frames = self.delay as i32;
            (*raw).max_pixels = MAX_PIXELS as i64;
            (*raw).thread_count = threads as i32;
            (*raw).thread_type = ffi::FF_THREAD_FRAME;
            if threads > 1 {
                (*raw).opaque = log::threaded_decoder_mark();
            }
            (*raw).err_recognition = ffi::AV_EF_CRCCHECK | ffi::AV_EF_BITSTREAM | ffi::AV_EF_BUFFER;
            // On one thread H.264 flags patched frames itself. It may explode on entering an
            // open GOP, which costs several threads only a second try.
            if id != Id::H264 || threads > 1 {
                (*raw).err_recognition |= ffi::AV_EF_EXPLODE;
            }
        }
        context.decoder().video()
    }
}
