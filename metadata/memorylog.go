package metadata

import (
	"bytes"
	"context"
	"sync"
)

// MemoryLog is a [Log] for one process. It starts empty, so the uploader
// rebuilds it from the store at each start. The zero value is ready to use.
type MemoryLog struct {
	mu     sync.Mutex
	shards [Shards][]Record
}

// Append implements [Log].
func (l *MemoryLog) Append(ctx context.Context, shard int, records []Record) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	l.mu.Lock()
	defer l.mu.Unlock()
	for _, r := range records {
		l.shards[shard] = append(l.shards[shard], Record{bytes.Clone(r.Key), bytes.Clone(r.Value)})
	}
	return nil
}

// Follow implements [Log].
func (l *MemoryLog) Follow(shard int) Reader { return &memoryReader{log: l, shard: shard} }

// Steward implements [Log]. The one process looks after every shard.
func (l *MemoryLog) Steward(context.Context, int, int32) (bool, error) { return true, nil }

type memoryReader struct {
	log         *MemoryLog
	shard, next int
}

func (r *memoryReader) CatchUp(ctx context.Context, apply func(Record)) error {
	if err := ctx.Err(); err != nil {
		return err
	}
	r.log.mu.Lock()
	fresh := r.log.shards[r.shard][r.next:]
	r.log.mu.Unlock()
	for _, record := range fresh {
		apply(record)
	}
	r.next += len(fresh)
	return nil
}
