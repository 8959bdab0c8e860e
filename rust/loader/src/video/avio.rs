//! Lets FFmpeg read content that is no file.

use std::ffi::{c_int, c_void};
use std::io;
use std::sync::Arc;

use ffmpeg_next::ffi;

use crate::Content;

const BUFFER_BYTES: usize = 1 << 15;

struct Cursor {
    content: Arc<dyn Content>,
    length: u64,
    offset: u64,
    /// FFmpeg passes on only a number.
    failure: Option<io::Error>,
}

/// Must outlive the format context that reads through it.
pub(super) struct Avio(pub(super) *mut ffi::AVIOContext);

// SAFETY: the context has no tie to a thread, and its content is `Send` and `Sync`.
unsafe impl Send for Avio {}

impl Avio {
    pub(super) fn new(content: Arc<dyn Content>) -> io::Result<Self> {
        let length = content.length()?;
        let cursor = Box::into_raw(Box::new(Cursor { content, length, offset: 0, failure: None }));
        // SAFETY: the buffer has the stated size, and it and the cursor are freed by `drop`.
        unsafe {
            let (buffer, size) = (ffi::av_malloc(BUFFER_BYTES as _), BUFFER_BYTES as c_int);
            let (buffer, cursor) = (buffer.cast::<u8>(), cursor.cast());
            let context =
                ffi::avio_alloc_context(buffer, size, 0, cursor, Some(read), None, Some(seek));
            assert!(!buffer.is_null() && !context.is_null(), "no memory for a reader");
            Ok(Self(context))
        }
    }

    /// Why the content could not be read, if that has happened.
    pub(super) fn failure(&self) -> Option<String> {
        // SAFETY: the cursor lives as long as `self`, and FFmpeg is not reading meanwhile.
        let cursor = unsafe { &*(*self.0).opaque.cast::<Cursor>() };
        cursor.failure.as_ref().map(ToString::to_string)
    }
}

impl Drop for Avio {
    fn drop(&mut self) {
        // SAFETY: nothing reads through the context any more. FFmpeg may have replaced its buffer.
        unsafe {
            drop(Box::from_raw((*self.0).opaque.cast::<Cursor>()));
            ffi::av_free((*self.0).buffer.cast());
            ffi::avio_context_free(&mut self.0);
        }
    }
}

unsafe extern "C" fn read(cursor: *mut c_void, buffer: *mut u8, size: c_int) -> c_int {
    // SAFETY: FFmpeg passes back the cursor, which nothing else uses meanwhile.
    let cursor = unsafe { &mut *cursor.cast::<Cursor>() };
    let count = cursor.length.saturating_sub(cursor.offset).min(size.max(0) as u64) as usize;
    if count == 0 {
        return ffi::AVERROR_EOF;
    }
    // SAFETY: the buffer has room for `size` bytes, which are made valid before they are lent.
    let buffer = unsafe {
        buffer.write_bytes(0, count);
        std::slice::from_raw_parts_mut(buffer, count)
    };
    if let Err(failure) = cursor.content.fill(buffer, cursor.offset) {
        cursor.failure = Some(failure);
        return ffi::AVERROR_EXTERNAL;
    }
    cursor.offset += count as u64;
    count as c_int
}

unsafe extern "C" fn seek(cursor: *mut c_void, offset: i64, whence: c_int) -> i64 {
    // SAFETY: as in `read`.
    let cursor = unsafe { &mut *cursor.cast::<Cursor>() };
    let origin = match whence & !ffi::AVSEEK_FORCE {
        ffi::AVSEEK_SIZE => return cursor.length as i64,
        0 => 0, // SEEK_SET
        1 => cursor.offset,
        _ => cursor.length,
    };
    let Some(target) = origin.checked_add_signed(offset) else { return -1 };
    cursor.offset = target;
    target as i64
}
