# Each target that needs an engine uses the one that answers, or else sets up the lab.
export PATH := $(PATH):$(CURDIR)/target/tools/bin
SCRIPTS := .ci/run lab/lab lab/vm lab/build-image lab/build-engine lab/build-rust lab/quick-start lab/engine/dockerd-entrypoint.sh \
	lab/with-engine lab/tools lab/demo $(wildcard lab/node/usr/local/bin/* src/effects/scripts/*.sh src/model/engine_pod/*.sh) \
	$(addprefix lab/pods/,coredns etcd kindnet local-path)
PYTHON := lab/time-to-usable lab/bench
# The lab has no route out, so everything is built before it is entered.
ON_ENGINE = cargo test --locked --no-run --test $(1) && lab/with-engine sh -c \
	'cargo test --offline --test $(1) -- --test-threads 1 $${RKIND_LAB:+--include-ignored} $(ONLY)'

.PHONY: demo test lint test-offline test-clusters soak test-versions test-rootless test-scale-out test-quick-start bench generate

demo:
	cargo build --locked
	lab/with-engine lab/demo target/debug/rkind

test: lint test-offline test-clusters

lint:
	lab/tools shellcheck ruff mypy helm actionlint
	cargo fmt --check
	cargo clippy --locked --all-targets --test clusters --test soak --test versions --test rootless \
		--test scale_out -- -D warnings
	shellcheck $(SCRIPTS)
	ruff check --no-cache $(PYTHON)
	ruff format --no-cache --check --line-length 120 $(PYTHON)
	mypy --strict --scripts-are-modules --cache-dir target/mypy $(PYTHON)
	helm lint --strict charts/rkind
	helm template charts/rkind >/dev/null
	actionlint .github/workflows/*.yml

test-offline:
	cargo test --locked

test-clusters:
	lab/tools helm
	$(call ON_ENGINE,clusters)

soak: ONLY += --nocapture
soak:
	$(call ON_ENGINE,soak --release)

test-versions: export RKIND_LAB = 1
test-versions: export LAB_VERSIONS = 1.20.3 1.22.4 1.23.6 1.24.3 1.32.3 1.33.4
test-versions:
	$(call ON_ENGINE,versions)

test-rootless:
	lab/lab image 1.34.3
	lab/vm up
	cargo test --locked --release --test rootless -- --test-threads 1 $(ONLY); code=$$?; lab/vm down; exit $$code

test-scale-out: export RKIND_LAB = 1
test-scale-out: export LAB_VERSIONS = 1.33.4 engine
test-scale-out:
	lab/tools helm
	$(call ON_ENGINE,scale_out)

test-quick-start: export RKIND_LAB = 1
test-quick-start: export LAB_VERSIONS = rust
test-quick-start:
	lab/tools helm
	cargo build --locked
	lab/with-engine lab/quick-start target/debug/rkind

bench: export RKIND_LAB = 1
bench: export LAB_VERSIONS = 1.34.3-slow
bench:
	cargo build --locked --release
	lab/with-engine lab/bench target/release/rkind $(ONLY)

generate:
	cargo run --quiet -- schema --crd | tee crds/clusters.rkind.dev.yaml >charts/rkind/files/crd.yaml
	cargo run --quiet -- schema --markdown >docs/manifest.md
