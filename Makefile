GO ?= go
VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null || echo devel)
SOAK_CALLS ?= 100000
SOAK_SEED ?= $(shell date +%s)
FUZZTIME ?= 3m
ARCHES ?= amd64 arm64 arm
KUBECTL_PLATFORMS ?= linux/amd64 linux/arm64 darwin/amd64 darwin/arm64 windows/amd64
PLUGINS := github.com/containernetworking/plugins/plugins
# What ships: ours, and the two plugins that runtimes need beside it.
PROGRAMS := ./cmd/weave $(PLUGINS)/main/loopback $(PLUGINS)/meta/portmap
IMAGE_ARCHES ?= amd64 arm64
IMAGE_ARCH ?= $(shell $(GO) env GOARCH)
MANIFEST_IMAGE := $(shell sed -n 's/^ *image: //p' deploy/weave-net.yaml)
# The packages of integration/ that each target runs. To run fewer: make test-integration AREAS=doctor
test-integration: AREAS ?= plugin compat doctor install recovery storm harness
e2e: AREAS ?= harness chart cluster paths policy kubernetes operator faults upgrade migration
e2e-vm: AREAS ?= vm cluster paths policy
bench-cluster: AREAS ?= cluster scale
UNIT_PACKAGES = $(shell $(GO) list -f '{{if or .TestGoFiles .XTestGoFiles}}{{.ImportPath}}{{end}}' ./... | grep -v /integration/)
LINT_VERSION := v2.15.0
LINT := .tools/golangci-lint-$(LINT_VERSION)/golangci-lint
# The last release. The tests build it, and hold this tree to all that it stored and offered.
RELEASED_COMMIT := 07f6d15430b67ed7f7caa7f4f6d51275aa70ebf6
RELEASED := .tools/released
APIDIFF_VERSION := v0.0.0-20261211212107-2c960c75c82f
build = $(GO) build -ldflags '-s -w -X weave-cni/internal/version.Version=$(1)'
BUILD := $(call build,$(VERSION))

# For tests and linters too, so that each package is compiled once.
export CGO_ENABLED := 0
export GOFLAGS := $(filter-out -trimpath,$(shell $(GO) env GOFLAGS)) -trimpath

# iptables lives in sbin, which an ordinary user's PATH may lack.
export PATH := $(PATH):/usr/sbin:/sbin

.PHONY: build agent install dist image push manifests chart-tools tools released released-agent lab guest kubeadm-drive demo
.PHONY: test test-programs test-unit test-integration test-long test-races test-failpoints
.PHONY: e2e e2e-vm e2e-kubeadm e2e-arm64 bench bench-cluster soak fuzz lint clean

build:
	$(BUILD) -o bin/ $(PROGRAMS)
	ln -sf weave bin/weave-net
	ln -sf weave bin/weave-ipam
	ln -sf weave bin/weave-portmap

agent: build
	$(BUILD) -o bin/ ./cmd/weave-kube ./cmd/kubectl-weave
	ln -sf kubectl-weave bin/kubectl_complete-weave

# Takes the flags of "weave install" in INSTALL_FLAGS, and IPALLOC_RANGE.
install: build
	$(if $(filter 0,$(shell id -u)),,sudo --preserve-env=IPALLOC_RANGE) bin/weave install $(INSTALL_FLAGS)

dist:
	rm -rf dist/weave-cni-* dist/kubectl-weave-* dist/SHA256SUMS
	for arch in $(ARCHES); do \
		GOOS=linux GOARCH=$$arch GOARM=7 $(BUILD) -o dist/weave-cni-$(VERSION)-linux-$$arch/ $(PROGRAMS) && \
		GO='$(GO)' GOARCH=$$arch scripts/pack dist/weave-cni-$(VERSION)-linux-$$arch $(PROGRAMS) || exit; \
	done
	for platform in $(KUBECTL_PLATFORMS); do \
		os=$${platform%/*} arch=$${platform#*/} && dir=dist/kubectl-weave-$(VERSION)-$$os-$$arch && \
		GOOS=$$os GOARCH=$$arch $(BUILD) -o $$dir/ ./cmd/kubectl-weave && \
		GO='$(GO)' GOOS=$$os GOARCH=$$arch scripts/pack-kubectl $$dir || exit; \
	done
	cd dist && sha256sum *-$(VERSION)-* >SHA256SUMS

# What goes into the image, for one architecture.
image-files-%:
	rm -rf .tools/image/$*
	GOOS=linux GOARCH=$* $(BUILD) -o .tools/image/$*/ $(PROGRAMS) ./cmd/weave-kube
	GO='$(GO)' GOARCH=$* scripts/licences $(PROGRAMS) ./cmd/weave-kube >.tools/image/$*/THIRD_PARTY_LICENSES
	cp LICENSE .tools/image/$*

image: image-files-$(IMAGE_ARCH)
	mkdir -p dist
	$(GO) run ./tools/image $(MANIFEST_IMAGE) dist/weave-cni.tar .tools/image/$(IMAGE_ARCH)

push: $(if $(IMAGE),$(IMAGE_ARCHES:%=image-files-%))
	$(if $(IMAGE),,$(error name the image: make push IMAGE=registry.example.com/weave-kube:1.0))
	$(GO) run ./tools/image '$(IMAGE)' push $(IMAGE_ARCHES:%=.tools/image/%)

# What the demo and the tests run beside the product: cnitool, the reference
# plugins, wireguard-go, the stand-in for other networks, and a build of our own with failpoints.
tools:
	$(BUILD) -o .tools/bin/ tool ./integration/standin
	$(call build,$(VERSION)-failpoints) -tags failpoints -o .tools/failpoints/weave ./cmd/weave

released: $(RELEASED)/built-$(RELEASED_COMMIT) .tools/apidiff/$(APIDIFF_VERSION)

$(RELEASED)/built-$(RELEASED_COMMIT):
	@git cat-file -e '$(RELEASED_COMMIT)^{commit}' 2>/dev/null || { \
		echo 'The tests build the released commit, $(RELEASED_COMMIT), which this checkout lacks.' \
			'In a shallow clone, run: git fetch --unshallow' >&2; exit 1; }
	rm -rf $(RELEASED)
	mkdir -p $(RELEASED)
	git archive $(RELEASED_COMMIT) | tar -x -C $(RELEASED)
	$(MAKE) -C $(RELEASED) build VERSION=released
	touch $@

released-agent: $(RELEASED)/dist/weave-cni.tar

# Its image has a tag of its own, so that a node can hold both.
$(RELEASED)/dist/weave-cni.tar: $(RELEASED)/built-$(RELEASED_COMMIT)
	$(MAKE) -C $(RELEASED) agent image VERSION=released MANIFEST_IMAGE=weave-cni.internal/weave-kube:released

# Not a tool in go.mod, where it would raise the versions of modules that the product links.
.tools/apidiff/$(APIDIFF_VERSION):
	GOBIN='$(CURDIR)/$(@D)' $(GO) install golang.org/x/exp/cmd/apidiff@$(APIDIFF_VERSION)
	touch $@

demo: build tools
	@scripts/need ip iptables ping unshare
	@scripts/isolate scripts/demo

# Side by side, since the unit tests mostly compile, and the others mostly wait for the kernel.
test: test-programs build
	@$(MAKE) --no-print-directory -j 2 -o test-programs -o build test-unit test-integration

test-programs:
	@scripts/need ip iptables nft ping unshare git
	@scripts/fetch-containerd .tools/containerd

# make lint runs vet, which here would analyse all of client-go first.
test-unit:
	$(GO) test -vet=off $(UNIT_PACKAGES)

test-integration: test-programs build tools released
	$(GO) test -vet=off -p 3 -count=1 -timeout 15m $(AREAS:%=./integration/%) $(TESTFLAGS)

test-long: test-races test-failpoints

# The race detector, and every interleaving of the allocator.
test-races:
	@scripts/need gcc
	CGO_ENABLED=1 $(GO) test -vet=off -race $(UNIT_PACKAGES)
	$(GO) test -vet=off -tags failpoints ./ipam

# A kill and a freeze at every step of the plugin.
test-failpoints: build tools
	@scripts/need ip iptables unshare
	$(GO) test -vet=off -count=1 -timeout 15m ./integration/failpoints $(TESTFLAGS)

lab:
	@integration/lab/kube-lab install

chart-tools:
	@scripts/fetch-chart-tools .tools/chart

# deploy/weave-net.yaml and deploy/admission-policy.yaml, from the chart.
manifests: chart-tools
	scripts/render-manifests

guest:
	@integration/vm/build-disk

# One package at a time: each starts an API server, a lab or a guest.
E2E = $(GO) test -tags e2e -p 1 -count=1 -timeout 60m

e2e: agent tools image released-agent lab chart-tools
	$(E2E) -skip 'InAGuest$$' $(AREAS:%=./integration/%) $(TESTFLAGS)

e2e-vm: agent tools lab guest
	$(if $(filter vm,$(AREAS)),$(E2E) ./integration/vm $(TESTFLAGS))
	$(if $(filter-out vm,$(AREAS)),$(E2E) -run 'InAGuest$$' $(patsubst %,./integration/%,$(filter-out vm,$(AREAS))) $(TESTFLAGS))

kubeadm-drive: lab guest
	@integration/kubeadm/build-drive

e2e-kubeadm: build tools image kubeadm-drive
	$(E2E) -v ./integration/kubeadm $(TESTFLAGS)

e2e-arm64:
	$(MAKE) dist ARCHES=arm64 KUBECTL_PLATFORMS=
	GOOS=linux GOARCH=arm64 $(BUILD) -o .tools/arm64/ github.com/containernetworking/cni/cnitool
	integration/arm64/run dist/weave-cni-$(VERSION)-linux-arm64.tar.gz .tools/arm64/cnitool

bench-cluster: agent tools
	$(if $(filter cluster,$(AREAS)),@$(MAKE) --no-print-directory lab guest)
	$(GO) test -tags e2e -p 1 -bench . -benchtime 1x -timeout 90m $(AREAS:%=./integration/benchmarks/%/...) $(TESTFLAGS)

bench: build tools released
	@scripts/need ip iptables unshare time
	$(GO) test -run '^$$' -bench . ./ipam
	$(GO) test -bench . -benchtime 1x -timeout 30m ./integration/benchmarks/plugin $(TESTFLAGS)

soak: build tools
	@scripts/need ip iptables unshare
	$(GO) test -v -count=1 -timeout 0 ./integration/storm -storm.calls $(SOAK_CALLS) -storm.seed $(SOAK_SEED)

fuzz:
	@for package in $$($(GO) list ./... | grep -v /integration); do \
		for target in $$($(GO) test -list '^Fuzz' $$package | grep ^Fuzz); do \
			$(GO) test -run '^$$' -fuzz "^$$target\$$" -fuzztime $(FUZZTIME) $$package || exit; \
		done; \
	done

lint: $(LINT)
	$(GO) vet ./...
	$(GO) vet -tags failpoints,e2e ./...
	$(LINT) run
	$(LINT) run --build-tags failpoints,e2e

$(LINT):
	GOBIN='$(CURDIR)/$(@D)' $(GO) install github.com/golangci/golangci-lint/v2/cmd/golangci-lint@$(LINT_VERSION)

clean:
	rm -rf bin dist .tools
