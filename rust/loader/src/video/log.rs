//! FFmpeg's log. Demuxers skip over damage and tell only the log, so it has to be listened to.
//! So do decoders on several threads, whose frames can lose the flag that says they were patched.
//!
//! The callback is process-wide. Outside this crate's calls it passes messages on to FFmpeg's own.

use std::cell::{Cell, RefCell};
use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::Once;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};

use ffmpeg_next::ffi;

/// `va_list` is passed as one pointer on every supported platform, under differing Rust types.
type Callback = unsafe extern "C" fn(*mut c_void, c_int, *const c_char, *mut c_void);

/// Byte offsets at which a demuxer spoke up.
#[derive(Default)]
pub(super) struct Remarks {
    pub(super) damage: Vec<i64>,
    /// A transport stream's counters jumped: packets were lost, or another stream begins.
    pub(super) restarts: Vec<i64>,
}

thread_local! {
    static QUIET: Cell<bool> = const { Cell::new(false) };
    static WATCHED: Cell<*mut ffi::AVFormatContext> = const { Cell::new(std::ptr::null_mut()) };
    static REMARKS: RefCell<Remarks> = RefCell::default();
}

/// Shared by all decoders, since a complaint that is another's costs only a second try.
static DECODER_COMPLAINTS: AtomicU64 = AtomicU64::new(0);

/// What marks a decoder as one of ours on several threads, in its `opaque` field.
pub(super) fn threaded_decoder_mark() -> *mut c_void {
    DECODER_COMPLAINTS.as_ptr().cast()
}

/// How many messages such decoders have logged so far.
pub(super) fn decoder_complaints() -> u64 {
    DECODER_COMPLAINTS.load(SeqCst)
}

unsafe extern "C" fn callback(
    context: *mut c_void,
    level: c_int,
    format: *const c_char,
    arguments: *mut c_void,
) {
    // SAFETY: FFmpeg passes a valid format string and arguments, and a context that is null or
    // starts with its class. The rest of it is read only when its type is known.
    unsafe {
        let class = context.cast::<*const ffi::AVClass>().as_ref();
        if class == Some(&ffi::avcodec_get_class())
            && (*context.cast::<ffi::AVCodecContext>()).opaque == threaded_decoder_mark()
        {
            let concealing = CStr::from_ptr(format).to_bytes().starts_with(b"concealing");
            if level <= ffi::AV_LOG_WARNING || concealing {
                DECODER_COMPLAINTS.fetch_add(1, SeqCst);
            }
            return;
        }
        if !QUIET.get() {
            let default = ffi::av_log_default_callback as *const ();
            return std::mem::transmute::<*const (), Callback>(default)(
                context, level, format, arguments,
            );
        }
        let watched = WATCHED.get();
        if !watched.is_null() && context == watched.cast() {
            let text = CStr::from_ptr(format).to_bytes();
            let offset = || ffi::avio_seek((*watched).pb, 0, 1); // SEEK_CUR
            if level <= ffi::AV_LOG_ERROR || text.starts_with(b"Packet corrupt") {
                REMARKS.with_borrow_mut(|remarks| remarks.damage.push(offset()));
            } else if text.starts_with(b"Continuity check failed") {
                REMARKS.with_borrow_mut(|remarks| remarks.restarts.push(offset()));
            }
        }
    }
}

/// Keeps this thread's FFmpeg messages off standard error while it lives.
pub(super) struct Quiet(bool);

impl Quiet {
    #[allow(clippy::missing_transmute_annotations)] // The target type depends on the platform.
    pub(super) fn new() -> Self {
        static INIT: Once = Once::new();
        INIT.call_once(|| ffmpeg_next::init().expect("initialisation only fills in error texts"));
        // Each time, since another user of this FFmpeg, or a second copy of this crate, may have
        // taken the callback meanwhile.
        // SAFETY: the two function types differ only in how they name `va_list`.
        unsafe { ffi::av_log_set_callback(Some(std::mem::transmute(callback as Callback))) };
        Self(QUIET.replace(true))
    }
}

impl Drop for Quiet {
    fn drop(&mut self) {
        QUIET.set(self.0);
    }
}

/// Run `call`, and add to `remarks` what `demuxer` said meanwhile.
pub(super) fn watch<T>(
    demuxer: *mut ffi::AVFormatContext,
    remarks: &mut Remarks,
    call: impl FnOnce() -> T,
) -> T {
    WATCHED.set(demuxer);
    let result = call();
    WATCHED.set(std::ptr::null_mut());
    REMARKS.with_borrow_mut(|new| {
        remarks.damage.append(&mut new.damage);
        remarks.restarts.append(&mut new.restarts);
    });
    result
}
