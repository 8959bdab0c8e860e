# On a new machine, run these through ./bootstrap, which installs the tools.
export PATH := $(CURDIR)/.venv/bin:$(CURDIR)/.tools/bin:$(HOME)/.cargo/bin:$(PATH)
SHELL := /bin/bash
# Many images set this, and every process would then spend seconds on compiling torch.
unexport PYTHONDONTWRITEBYTECODE
# The release profile shares its slow parts, the codecs' build scripts, with the extension.
CARGO_FLAGS := --release --locked
# The tests' own dependencies, and those that they rebuild, would take minutes to optimise.
UNOPTIMISED := spirit-loader criterion criterion-plot proptest clap_builder regex-automata regex-syntax \
	serde_json fast_image_resize png ffmpeg-next
CHECKED := $(CARGO_FLAGS) -p spirit-loader \
	--config profile.release.package.spirit-loader.overflow-checks=true \
	$(UNOPTIMISED:%=--config profile.release.package.%.opt-level=0)

.PHONY: install demo test quick lint format docs site wheel loader-wheel check-wheel

install:
	scripts/install-packages
	maturin develop --locked --uv

demo: install
	spirit train demo
	@echo "For the spirit command: source .venv/bin/activate" >&2

test: lint site
	cargo test $(CHECKED) --lib
	cargo run $(CHECKED) --example clips -- tests/stored/v1/pictures.frames | grep '^3 clips'
	pytest --numprocesses auto --maxprocesses 8 --dist worksteal

# For use while you work. It builds nothing, so run `make install` after a change to the Rust code.
quick:
	ruff check
	pytest --numprocesses auto --maxprocesses 8 --dist worksteal -m "not slow" -q

lint: install
	ruff format --check
	ruff check
	mypy
	cargo fmt --check
	cargo clippy $(CARGO_FLAGS) --all-targets -- -D warnings
	cargo clippy $(CARGO_FLAGS) --no-default-features -- -D warnings

format: install
	ruff format
	cargo fmt

docs: install
	python -m spirit.cli.reference > docs/reference/config.md
	$(MAKE) --assume-old=install site

site: install
	NO_MKDOCS_2_WARNING=1 mkdocs build

wheel: install
	rm -rf target/check-wheel
	maturin build --locked --out target/check-wheel
	cd packaging/loader && maturin build --locked --out ../../target/check-wheel

# The loader alone. It does not depend on `install`, which would download torch.
loader-wheel:
	cd packaging/loader && $$(command -v maturin || echo uvx maturin) build --locked --out ../../dist

check-wheel: wheel
	scripts/check-install target/check-wheel/spirit_{surgical,loader}-*.whl
