package local

import (
	"errors"
	"io"
	"io/fs"
	"os"
)

var errShrunk = errors.New("the file has become shorter, as when the broker truncates its log")

// file is an open file of the size that it had when it was opened.
type file struct {
	dir   Dir
	name  string
	size  int64
	inner fs.File
	at    io.ReaderAt
	pages *pageKeeper // nil unless the file is the operating system's
}

func (d Dir) open(name string) (*file, error) {
	inner, err := d.FS.Open(name)
	if err != nil {
		return nil, d.explain(name, err)
	}
	info, err := inner.Stat()
	at, ok := inner.(io.ReaderAt)
	if err == nil && !ok {
		err = errors.New("it cannot be read by position")
	}
	if err != nil {
		_ = inner.Close()
		return nil, d.explain(name, err)
	}
	f := &file{dir: d, name: name, size: info.Size(), inner: inner, at: at}
	if real, ok := inner.(*os.File); ok {
		f.pages = keepPages(real, info)
		f.at = f.pages
	}
	return f, nil
}

// read fills p from pos, which must leave it within f.size.
func (f *file) read(p []byte, pos int64) error {
	if len(p) == 0 {
		return nil
	}
	n, err := f.at.ReadAt(p, pos)
	if n == len(p) {
		return nil
	}
	if errors.Is(err, io.EOF) {
		err = errShrunk
	}
	return f.dir.explain(f.name, err)
}

// slice returns n bytes from pos, or fewer at the end of the file.
func (f *file) slice(pos int64, n int) ([]byte, error) {
	p := make([]byte, min(int64(n), f.size-pos))
	return p, f.read(p, pos)
}

func (f *file) close() {
	if f.pages != nil {
		f.pages.release()
	}
	_ = f.inner.Close() // nothing was written
}
