package batch

import (
	"bytes"
	"encoding/binary"
	"errors"
	"fmt"
	"io"
	"slices"
	"sync"

	"github.com/klauspost/compress/gzip"
	"github.com/klauspost/compress/snappy"
	"github.com/klauspost/compress/zstd"
	"github.com/pierrec/lz4/v4"
)

// maxRecordsSize is the most that the records of one batch may decompress to.
const maxRecordsSize = 512 << 20

const (
	codecNone = iota
	codecGzip
	codecSnappy
	codecLZ4
	codecZstd
)

const (
	// maxZstdWindow is the window of zstd's highest level.
	maxZstdWindow = 128 << 20
	// maxSnappyRatio holds because snappy's densest element gives 64 bytes for 3.
	maxSnappyRatio = 22

	// The Java client frames snappy blocks: this magic and two versions, then
	// each block after its int32 size. Other clients send one bare block.
	xerialMagic      = "\x82SNAPPY\x00"
	xerialHeaderSize = 16
)

var errTooLarge = errors.New("the records exceed the limit")

// decoders cost more to make than a small batch does to read, so they are reused.
type decoders struct {
	gzip gzip.Reader
	lz4  *lz4.Reader
	zstd *zstd.Decoder
	out  bytes.Buffer
}

var decoderPool = sync.Pool{New: func() any { return &decoders{lz4: lz4.NewReader(nil)} }}

func decompress(codec int16, src []byte, limit int) (out []byte, err error) {
	switch codec {
	case codecNone:
		return src, nil
	case codecSnappy:
		out, err = unsnappy(src, limit)
	case codecGzip, codecLZ4, codecZstd:
		d := decoderPool.Get().(*decoders)
		defer decoderPool.Put(d)
		out, err = d.read(codec, src, limit)
	default:
		return nil, fmt.Errorf("compression codec %d is unknown", codec)
	}
	if err != nil {
		return nil, fmt.Errorf("decompress %s: %w", [...]string{"", "gzip", "snappy", "lz4", "zstd"}[codec], err)
	}
	return out, nil
}

func (d *decoders) read(codec int16, src []byte, limit int) ([]byte, error) {
	r, err := d.open(codec, bytes.NewReader(src))
	if err != nil {
		return nil, err
	}
	d.out.Reset()
	if _, err := d.out.ReadFrom(io.LimitReader(r, int64(limit)+1)); err != nil {
		return nil, err
	}
	if d.out.Len() > limit {
		d.out = bytes.Buffer{}
		return nil, tooLarge(limit)
	}
	return bytes.Clone(d.out.Bytes()), nil
}

func (d *decoders) open(codec int16, src io.Reader) (_ io.Reader, err error) {
	switch {
	case codec == codecGzip:
		return &d.gzip, d.gzip.Reset(src)
	case codec == codecLZ4:
		d.lz4.Reset(src)
		return d.lz4, nil
	case d.zstd == nil:
		d.zstd, err = zstd.NewReader(src, zstd.WithDecoderConcurrency(1), zstd.WithDecoderMaxWindow(maxZstdWindow))
		return d.zstd, err
	}
	return d.zstd, d.zstd.Reset(src)
}

func unsnappy(src []byte, limit int) (out []byte, err error) {
	if len(src) < xerialHeaderSize || !bytes.HasPrefix(src, []byte(xerialMagic)) {
		return appendSnappy(nil, src, limit)
	}
	for src = src[xerialHeaderSize:]; len(src) > 0; {
		if len(src) < 4 || int64(binary.BigEndian.Uint32(src)) > int64(len(src)-4) {
			return nil, snappy.ErrCorrupt
		}
		end := 4 + int(binary.BigEndian.Uint32(src))
		if out, err = appendSnappy(out, src[4:end], limit); err != nil {
			return nil, err
		}
		src = src[end:]
	}
	return out, nil
}

func appendSnappy(dst, block []byte, limit int) ([]byte, error) {
	n, err := snappy.DecodedLen(block)
	if err != nil || n/maxSnappyRatio > len(block) {
		return nil, snappy.ErrCorrupt
	}
	if n > limit-len(dst) {
		return nil, tooLarge(limit)
	}
	start := len(dst)
	dst = slices.Grow(dst, n)[:start+n]
	_, err = snappy.Decode(dst[start:], block)
	return dst, err
}

func tooLarge(limit int) error { return fmt.Errorf("%w of %d MiB", errTooLarge, limit>>20) }
