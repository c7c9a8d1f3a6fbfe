# Everything uses the release profile and one target folder, so the C libraries build once.
CARGO_FLAGS := --release --locked
BINARY := $(or $(CARGO_TARGET_DIR),target)/release/sdp-forwarder

.PHONY: build demo test lint chaos package

build:
	@scripts/install-packages build
	cargo build $(CARGO_FLAGS)

demo: build
	$(BINARY) demo

test:
	@scripts/install-packages build test
	cargo test $(CARGO_FLAGS) --no-fail-fast

lint:
	@scripts/install-packages build lint
	scripts/lint

# make chaos [SEED=7] [DURATION=600] [KILLS=1000] [BROKERS=kafka,pulsar]
chaos:
	@scripts/install-packages build test
	cargo test $(CARGO_FLAGS) --test chaos -- \
		--seed=$(or $(SEED),random) \
		$(if $(KILLS),--kills=$(KILLS),--duration=$(or $(DURATION),300)) \
		$(if $(BROKERS),--brokers=$(BROKERS))

# A deb and an RPM in target/packages. The portable binary needs a build of its own.
package:
	@scripts/install-packages build package
	binary=$$(packaging/build-binary.sh) && packaging/pack.sh "$$binary" target/packages
