package dir

import (
	"context"
	"io"
	"os"
)

// CachedWriter writes as to a file system that has no direct writes.
func CachedWriter(ctx context.Context, f *os.File) io.Writer {
	return &blockWriter{ctx: ctx, f: f, cached: true}
}
