//! Tells the code which FFmpeg it is built against, as `cfg(ffmpeg_5_0)` for 5.0 and later.

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    for version in ["5_0"] {
        println!("cargo::rustc-check-cfg=cfg(ffmpeg_{version})");
        if std::env::var(format!("DEP_FFMPEG_FFMPEG_{version}")).is_ok_and(|found| found == "true")
        {
            println!("cargo::rustc-cfg=ffmpeg_{version}");
        }
    }
}
