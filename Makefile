# iproute2 owns the command name "bridge", so whatever is installed is called msgbridge.
NAME     := msgbridge
PREFIX   ?= /usr/local
VERSION  ?= $(shell git describe --tags --match 'v[0-9]*' --dirty 2>/dev/null | sed 's/^v//' | grep . || \
              echo "0.0.1-dev$$(git log -1 --format="-$$(git rev-list --count HEAD 2>/dev/null)-g%h" 2>/dev/null)")
ARCHES   ?= amd64 arm64 armv6 armv7
DIST     ?= dist
PACKAGES ?= ./...
FUZZ     ?= .
FUZZTIME ?= 2m

# The tests and the linter compile as a release does, so that each package is compiled once for all of them.
export GOFLAGS := $(filter-out -trimpath,$(shell go env GOFLAGS 2>/dev/null)) -trimpath
export CGO_ENABLED := $(if $(findstring -race,$(TESTFLAGS)),1,0)
# The cluster's tests mostly wait for elections, so one package more than there are cores can run, if not under the race detector.
OVERLAP := $(if $(findstring -race,$(TESTFLAGS)),,-p $(shell expr $$(getconf _NPROCESSORS_ONLN) + 1))
BUILD := CGO_ENABLED=0 go build -ldflags '-s -w -X bridge/internal/version.release=$(VERSION)'

.PHONY: build run cluster test test-all lint lint-console portable soak fuzz mutants bench install uninstall dist clean help

build: ## Build bin/bridge
	$(BUILD) -o bin/bridge ./cmd/bridge

run: build ## Run the broker with ./bridge.yaml
	bin/bridge serve

cluster: build ## Run three nodes on loopback, with their files in data-cluster/
	examples/cluster/run bin/bridge data-cluster

test: ## Run the tests that need only Go; TESTFLAGS=-race adds the race detector
	go test $(OVERLAP) $(TESTFLAGS) $(PACKAGES)

test-all: ## Also run those that drive real clients and servers, and the cluster's crash ledger
	@missing=$$(.ci/missing); [ -z "$$missing" ] || \
	  { echo "These tests need outside programs. On Debian: sudo apt-get install $$missing" >&2; exit 1; }
	go test -tags external,long $(TESTFLAGS) $(PACKAGES)

lint: ## Run golangci-lint and go vet
	.ci/golangci-lint run $(PACKAGES)
	go vet -tags external,long $(PACKAGES)

lint-console: ## Check the types of the console's JavaScript; needs npm
	npx --yes --package typescript@5.9.3 tsc -p internal/admin/jsconfig.json

portable: UNOPTIMIZED := -gcflags='all=-N -l -dwarf=false'
portable: ## Check that it compiles for macOS and Windows
	GOOS=darwin GOARCH=arm64 $(BUILD) $(UNOPTIMIZED) -o /dev/null ./cmd/bridge
	GOOS=windows GOARCH=amd64 $(BUILD) $(UNOPTIMIZED) -o /dev/null ./cmd/bridge

soak: ## Kill the broker 1,000 times, put a cluster through its faults and all rules, drain links, fill the memory, and churn clients for ten minutes
	go test -tags long ./integration/crash -count=1 -timeout 0 -v -run Ledger -kills 1000 -rounds 10
	go test ./integration/rules -count=1 -timeout 0 -cluster -skip PurgeOnStart
	go test ./integration/rules -count=1 -timeout 0 -full
	go test -tags external,long ./integration/link -count=1 -timeout 0 -v -parallel 8 -run 'Ledger|Burst|ActiveMQ' -drain 100000 -speedup 1 -burst 250000
	go test -tags long ./integration/memory -count=1 -timeout 0 -v -full
	go test -tags external ./integration/mosquitto -count=1 -timeout 0 -seeds 200 -devices 2000
	go test -tags external ./integration/content -count=1 -timeout 0 -run VictoriaMetrics -readings 1000000
	go test -tags long ./integration/admin -count=1 -timeout 0 -v -run ManyTopics -topics 100000
	go test ./integration/soak -count=1 -timeout 0 -v -length 10m

fuzz: ## Run each fuzz target for FUZZTIME, one at a time; FUZZ=REGEXP picks by file or name
	@grep -rEo --include='*_test.go' '^func Fuzz\w+' . | sort | grep -E '$(FUZZ)' | while read -r file target; do \
	  echo "== $${file%/*} $$target"; \
	  go test "$${file%/*}" -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) -fuzzminimizetime 2s $(TESTFLAGS) || exit; \
	done

mutants: ## Take out the syncs and the fence, one by one, and check that the tests notice; needs strace
	go run ./integration/mutants

bench: build ## Compare with the brokers that are installed; BENCHFLAGS=-h lists the options
	go run ./internal/bench/compare -chart bin/performance.svg $(BENCHFLAGS)

# Under sudo Go is often not on the PATH; then this installs what "make" has built.
install: $(if $(shell command -v go 2>/dev/null),build) ## Install msgbridge in PREFIX/bin
	install -d "$(DESTDIR)$(PREFIX)/bin"
	install -m 755 bin/bridge "$(DESTDIR)$(PREFIX)/bin/$(NAME)"

uninstall: ## Remove it again
	rm -f "$(DESTDIR)$(PREFIX)/bin/$(NAME)"

dist: $(ARCHES:%=dist-%) ## Make the tarballs, .debs and container images for ARCHES

dist-%: TARGET = $(if $(filter armv%,$*),GOARCH=arm GOARM=$(*:armv%=%),GOARCH=$*)
dist-%:
	GOOS=linux $(TARGET) $(BUILD) -o bin/linux-$*/$(NAME) ./cmd/bridge
	packaging/package bin/linux-$*/$(NAME) $(VERSION) $* "$(DIST)"

clean: ## Remove what was built
	rm -rf bin dist

help: ## List these targets
	@sed -n 's/^\([a-z-]*\):.* ## /\1\t/p' Makefile | expand -t 14
