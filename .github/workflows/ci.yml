name: Tests and wheels

on:
  push:
    branches: [main]
    tags: ["v*"]
  pull_request:

permissions:
  contents: read

jobs:
  test:
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v4
      - name: Make room for torch
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android
      - run: .ci/run

  wheel:
    # The oldest glibc on offer, so that the wheel runs on the most machines.
    runs-on: ubuntu-22.04
    steps:
      - uses: actions/checkout@v4
      - name: Make room for torch
        run: sudo rm -rf /usr/share/dotnet /usr/local/lib/android
      # This job also tries the choice of torch's build: a runner has no GPU.
      - run: ./bootstrap install && .venv/bin/python -c 'import torch; assert not torch.version.cuda'
      - run: curl -fsSLo "$RUNNER_TEMP/ffmpeg-5.1.9.tar.xz" https://ffmpeg.org/releases/ffmpeg-5.1.9.tar.xz
      - run: sudo apt-get install -qq libdav1d-dev
      - run: scripts/release-wheel "$RUNNER_TEMP/ffmpeg-5.1.9.tar.xz"
      - run: PATH="$PWD/.tools/bin:$PATH" scripts/check-install dist/*.tar.gz
      - name: Use the wheels where no FFmpeg is installed
        run: |
          sudo apt-get remove -qq 'libavutil*' 'libdav1d*'
          PATH="$PWD/.tools/bin:$PATH" scripts/check-install dist/spirit_{surgical,loader}-*.whl
      - uses: actions/upload-artifact@v4
        with:
          name: dist
          path: dist
