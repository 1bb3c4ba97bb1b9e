package chunking

import (
	"context"
	"math/bits"
	"sync"
)

const (
	maxPooledBits = 23
	maxPooled     = 1 << maxPooledBits
	// sealRoom is spare capacity in every buffer, so that sealing in place does
	// not move it. It also holds the header of the batch that follows.
	sealRoom = 64
)

// buffers holds, for each power of two, buffers of that size plus sealRoom.
var buffers [maxPooledBits + 1]sync.Pool

// buffer is memory for one chunk, charged to a Chunker's budget.
type buffer struct {
	bytes  *[]byte
	charge int64
}

func sizeClass(size int) int { return bits.Len(uint(size - 1)) } //nolint:gosec // sizes are positive

// cost returns what a buffer of size bytes is charged. One too large to pool
// also pays for its compressed copy. One larger than the budget takes all of it.
func (c *Chunker) cost(size int) int64 {
	if size > maxPooled {
		return min(2*int64(size), c.budget)
	}
	return min(1<<sizeClass(size), c.budget)
}

// acquire waits for room in the budget until patience ends, and then overdraws it.
func (c *Chunker) acquire(patience context.Context, size int) buffer {
	b := buffer{charge: c.cost(size)}
	if c.memory.Acquire(patience, b.charge) != nil {
		b.charge = 0
	}
	if size <= maxPooled {
		b.bytes, _ = buffers[sizeClass(size)].Get().(*[]byte)
		size = 1 << sizeClass(size)
	}
	if b.bytes == nil {
		b.bytes = new(make([]byte, size+sealRoom))
	}
	return b
}

func (c *Chunker) release(b *buffer) {
	if b.bytes == nil {
		return
	}
	if size := len(*b.bytes) - sealRoom; size <= maxPooled {
		buffers[sizeClass(size)].Put(b.bytes)
	}
	c.memory.Release(b.charge)
	*b = buffer{}
}
