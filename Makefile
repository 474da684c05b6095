# berm-guest must be static, and berm starts faster when it is.
export CGO_ENABLED := 0

VERSION ?= $(shell git describe --tags --always --dirty 2>/dev/null)
LDFLAGS := -s -w -X github.com/berm-sandbox/berm/internal/version.stamped=$(VERSION)

.PHONY: build
build:
	go build -trimpath -ldflags '$(LDFLAGS)' -o bin/ ./cmd/berm ./cmd/berm-guest
	chmod 755 bin bin/berm bin/berm-guest
