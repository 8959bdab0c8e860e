//! An open decoder, which may serve one GOP after another as long as no pixel can tell.

use ffmpeg_next::codec::packet::side_data::Type as SideData;
use ffmpeg_next::{Packet, decoder, ffi, frame, packet};

use super::codec::Codec;
use super::headers::Headers;

/// A picture, the packet that it came from, and whether the decoder had to patch it.
pub(super) struct Output {
    pub(super) frame: frame::Video,
    pub(super) packet: usize,
    pub(super) patched: bool,
}

pub(super) struct Decoder {
    inner: decoder::Video,
    codec: Codec,
    pub(super) threads: usize,
    /// What packets have told it. A flush does not make it forget.
    headers: Headers,
    /// The container has told it something, which is not in `headers`.
    took_side_data: bool,
    is_flushed: bool,
}

impl Decoder {
    pub(super) fn open(codec: &Codec, threads: usize) -> Result<Self, ffmpeg_next::Error> {
        Ok(Self {
            inner: codec.open(threads)?,
            codec: codec.clone(),
            threads,
            headers: Headers::default(),
            took_side_data: false,
            is_flushed: false,
        })
    }

    /// Whether, once flushed, it decodes as a new decoder for `codec` would.
    pub(super) fn can_restart_as(&self, codec: &Codec) -> bool {
        self.codec == *codec && codec.resets_at_keyframes() && !self.took_side_data
    }

    /// Drop all frames, to start at a keyframe. Its buffers and threads stay.
    pub(super) fn flush(&mut self) {
        self.inner.flush();
        self.is_flushed = true;
    }

    /// A generous estimate of its memory.
    pub(super) fn bytes(&self) -> usize {
        let (format, size) = (self.inner.format().into(), self.codec.size());
        // SAFETY: this only computes a number, which is negative for an unknown format.
        let frame =
            unsafe { ffi::av_image_get_buffer_size(format, size.width as _, size.height as _, 1) };
        // Up to 16 references, and a few frames that wait for their turn or for a thread.
        usize::try_from(frame).unwrap_or(size.bytes()) * (20 + 2 * self.threads)
    }

    /// Send packet number `n`, or the end, and collect what comes out. False if it was refused.
    pub(super) fn step(&mut self, packet: Option<Packet>, n: usize) -> (Vec<Output>, bool) {
        let sent = match packet {
            Some(packet) => self.send(packet, n),
            None => self.inner.send_eof(),
        };
        let mut outputs = Vec::new();
        loop {
            let mut frame = frame::Video::empty();
            if let Err(cause) = self.inner.receive_frame(&mut frame) {
                let again = ffmpeg_next::Error::Other { errno: ffmpeg_next::error::EAGAIN };
                let is_normal = [again, ffmpeg_next::Error::Eof].contains(&cause);
                return (outputs, sent.is_ok() && is_normal);
            }
            // The crate's `has_decode_errors` overlooks concealment with FFmpeg before 5.1.
            // SAFETY: the frame is alive, and this is a public field.
            let has_errors = unsafe { (*frame.as_ptr()).decode_error_flags } != 0;
            let patched = frame.is_corrupt() || has_errors;
            let packet = frame.pts().map_or(usize::MAX, |pts| pts as usize);
            outputs.push(Output { frame, packet, patched });
        }
    }

    fn send(&mut self, mut packet: Packet, n: usize) -> Result<(), ffmpeg_next::Error> {
        let (syntax, bytes) = (self.codec.syntax, packet.data().unwrap_or_default());
        // A keyframe comes with all headers that are in force. Any other must not linger.
        if std::mem::take(&mut self.is_flushed) && Headers::of(&syntax, bytes) != self.headers {
            *self = Self::open(&self.codec, self.threads)?;
        }
        self.headers.update(&syntax, bytes);
        self.took_side_data |= (packet.side_data())
            .any(|data| matches!(data.kind(), SideData::NewExtraData | SideData::Palette));
        // The decoder copies this to the frame. Without flags it also outputs hidden frames.
        packet.set_pts(Some(n as i64));
        packet.set_dts(None);
        packet.set_flags(packet::Flags::empty());
        self.inner.send_packet(&packet)
    }
}
