DIST_DIR ?= dist
DIST_ARCHES ?= amd64 arm64
# The commit's tag, else a pre-release of 0.0.0 that sorts by the commit's time.
VERSION ?= $(shell git describe --tags --exact-match 2>/dev/null || TZ=UTC git log -1 --date=format-local:%Y%m%d%H%M%S --format=0.0.0-%cd.%h)

.PHONY: dist
dist:
	@$(WITH_GO) deploy/package/build "$(DIST_DIR)" "$(or $(VERSION),$(error outside a git clone, set VERSION))" $(DIST_ARCHES)
