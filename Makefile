# Everything uses the release profile and one target folder, so the C libraries build once.
CARGO_FLAGS := --release --locked
BINARY := $(or $(CARGO_TARGET_DIR),target)/release/sdp-forwarder
ALL_BROKERS := kafka,pulsar,eventhub
# For a quick answer after an edit, our own crates are built unoptimised and incrementally. They
# lie beside the optimised ones, and share their dependencies.
OWN_CRATES := $(shell sed -n 's/^name = "\(sdp-.*\)"/\1/p' Cargo.lock)
QUICK := $(foreach crate,$(OWN_CRATES),$(addprefix --config=profile.release.package.$(crate).,\
	opt-level=0 incremental=true codegen-units=256))

.PHONY: build demo test check unit system lint chaos simulate fuzz bench package test-systemd test-spark test-plan test-idempotence

build:
	@scripts/install-packages build
	cargo build $(CARGO_FLAGS) --bin sdp-forwarder

demo: build
	$(BINARY) demo

test:
	@scripts/install-packages build test
	cargo test $(CARGO_FLAGS) --no-fail-fast

# Everything that needs no server: the linters, the unit tests and a slice of the simulation.
check: lint
	@HISTORIES=$(or $(HISTORIES),2000) cargo test $(CARGO_FLAGS) $(QUICK) --quiet --lib --test whole_engine

# make unit PART=pulsar [ONLY=text in a test's name]: the unit tests of the crate sdp-PART.
# sdp-features keeps the dependencies' features as in the other targets, so they are not built again.
unit:
	$(if $(PART),,$(error Name a crate without its sdp-, as in: make unit PART=pulsar))
	@scripts/install-packages build
	@cargo test $(CARGO_FLAGS) $(QUICK) --lib --package sdp-$(PART) --package sdp-features -- $(ONLY)

# make system ONLY=text in a test's name: the real binary against real servers.
system:
	@scripts/install-packages build test
	cargo test $(CARGO_FLAGS) --test system -- $(ONLY)

lint:
	@scripts/install-packages build lint
	scripts/lint

# make chaos [SEED=7] [DURATION=600] [KILLS=1000] [BROKERS=kafka,cluster,pulsar]
#            [SETTING=exactly-once|replay|fallback]
chaos:
	@scripts/install-packages build test
	cargo test $(CARGO_FLAGS) --test chaos -- \
		--seed=$(or $(SEED),random) --setting=$(or $(SETTING),none) \
		$(if $(KILLS),--kills=$(KILLS),--duration=$(or $(DURATION),300)) \
		--brokers=$(or $(BROKERS),$(ALL_BROKERS))

# A million histories of the whole engine, then more than 100,000 power cuts under the log alone.
simulate:
	@scripts/install-packages build
	HISTORIES=$(or $(HISTORIES),1000000) cargo test $(CARGO_FLAGS) --test whole_engine -- --nocapture histories
	SIMULATION_SCALE=$(or $(SCALE),30) cargo test $(CARGO_FLAGS) --test simulation -- --nocapture histories

# make fuzz [DURATION=600], in seconds for each target
fuzz:
	@scripts/install-packages build
	fuzz/run $(or $(DURATION),600)

# make bench [ONLY=peers,lake] [BROKERS=kafka] [RUNS=3] [POINTS=points.ndjson]
#            [OTELCOL=path] [FLUENT_BIT=path] [VECTOR=path] [RELEASE=path]
#            [OUTAGE=600] [ROW_SECONDS=8], in seconds
# The queues go under TMPDIR, or else /var/tmp, since /tmp is often in memory.
bench:
	@scripts/install-packages build test bench
	TMPDIR="$(or $(TMPDIR),/var/tmp)" cargo bench --locked --bench bench -- \
		$(if $(ONLY),--only=$(ONLY)) $(if $(RUNS),--runs=$(RUNS)) $(if $(POINTS),--points=$(POINTS)) \
		$(if $(BROKERS),--brokers=$(BROKERS)) $(if $(OUTAGE),--outage-seconds=$(OUTAGE)) \
		$(if $(ROW_SECONDS),--row-seconds=$(ROW_SECONDS))

# The packaged service under a real systemd, in a virtual machine. It needs Debian and root.
# make test-systemd [ROUNDS=20] [RATE=2000] [PREVIOUS=the last release's .deb]
test-systemd:
	@scripts/install-packages build test machine
	cargo test $(CARGO_FLAGS) --test system under_systemd:: -- --ignored --nocapture --test-threads=1

# The lake's tests with Spark as the reader, which is too large to fetch for every run.
test-spark:
	@scripts/install-packages build test
	cargo test $(CARGO_FLAGS) --test system ::spark_ -- --ignored --nocapture

# The outage cover of `admin plan`, beside four real outages. It needs a quiet machine.
test-plan:
	@scripts/install-packages build test
	cargo test $(CARGO_FLAGS) --test system sevone::plan:: -- --ignored --nocapture

# make test-idempotence [KILLS=100]: real idempotent producers through that many SIGKILLs each.
test-idempotence:
	@scripts/install-packages build test
	KILLS=$(or $(KILLS),100) cargo test $(CARGO_FLAGS) --test system listener::kills:: -- \
		--ignored --nocapture --test-threads=1

# A deb and an RPM in target/packages. The portable binary needs a build of its own.
package:
	@scripts/install-packages build package
	binary=$$(packaging/build-binary.sh) && packaging/pack.sh "$$binary" target/packages
