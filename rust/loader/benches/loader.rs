//! `cargo bench -p spirit-loader`, on one thread. `SPIRIT_BENCH_VIDEO` names a video to add.

use std::path::Path;

use criterion::{Criterion, Throughput, criterion_group, criterion_main};
use spirit_loader::{Cancel, Encoding, Loader, Policy, Rate, Settings, Size, Source, Track};

const FRAMES: usize = 32;

fn open(path: &Path) -> Source {
    let (rate, size) = (Rate::new(1, 1).unwrap(), Size::new(224, 224).ok());
    Source::open(path, rate, size, &Cancel::default()).unwrap()
}

fn write_jpegs(folder: &Path) {
    let (width, height, format) = (854, 480, turbojpeg::PixelFormat::RGB);
    for k in 0..FRAMES {
        let level = |n: usize| ((n / 3 % width + k * 9) / 4 + n * n % 17 + n % 3 * 20) as u8;
        let pixels: Vec<_> = (0..width * height * 3).map(level).collect();
        let image = turbojpeg::Image { pixels: &*pixels, width, pitch: 3 * width, height, format };
        let jpeg = turbojpeg::compress(image, 90, turbojpeg::Subsamp::Sub2x2).unwrap();
        std::fs::write(folder.join(format!("{k}.jpg")), jpeg).unwrap();
    }
}

fn epochs(criterion: &mut Criterion) {
    let folder = tempfile::tempdir().unwrap();
    write_jpegs(folder.path());
    let jpegs = open(folder.path());
    let stores = tempfile::tempdir().unwrap();
    let packed = |name: &str, encoding| {
        jpegs.pack(&stores.path().join(name), encoding, 1, &Cancel::default()).unwrap();
        open(&stores.path().join(name))
    };
    let raw = packed("raw", Encoding::Raw);
    let mut cases = vec![
        ("jpeg folder", jpegs.clone(), None),
        ("raw store", raw.clone(), None),
        ("jpeg store", packed("jpeg", Encoding::Jpeg(90)), None),
    ];
    for name in ["Rotate", "ShearX", "Color", "Sharpness", "Equalize", "Brightness"] {
        let operations = vec![name.parse().unwrap()];
        cases.push((name, raw.clone(), Some(Policy { count: 1, operations, ..Policy::default() })));
    }
    if let Some(path) = std::env::var_os("SPIRIT_BENCH_VIDEO") {
        cases.push(("video", open(Path::new(&path)), None));
    }
    let mut group = criterion.benchmark_group("frames");
    for (name, source, augment) in cases {
        group.throughput(Throughput::Elements(source.about_so_far().unwrap().numbers.len() as u64));
        let settings = Settings { clip_len: 1, threads: 1, augment, ..Settings::default() };
        let loader =
            Loader::new(vec![Track { source, labels: None, ends: None }], settings).unwrap();
        group.bench_function(name, |bencher| {
            bencher.iter(|| loader.batches(0, 0).map(|b| b.unwrap().frames.len()).sum::<usize>());
        });
    }
    group.finish();
}

criterion_group! { name = benches; config = Criterion::default().sample_size(10); targets = epochs }
criterion_main!(benches);
