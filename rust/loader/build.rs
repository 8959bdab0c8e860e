//! Sets `cfg(ffmpeg_5_0)` when the FFmpeg that is built against is 5.0 or later.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    println!("cargo::rustc-check-cfg=cfg(ffmpeg_5_0)");
    if std::env::var("DEP_FFMPEG_FFMPEG_5_0").is_ok_and(|found| found == "true") {
        println!("cargo::rustc-cfg=ffmpeg_5_0");
    }
}
