package uploader

import (
	"context"
	"slices"
	"sync"
	"testing"
	"testing/synctest"
	"time"
)

func TestTurnsAreFairAndUrgentFirst(t *testing.T) {
	synctest.Test(t, func(t *testing.T) {
		queue := &turns{free: 1}
		release, _ := queue.take(t.Context(), nil, new(int64), 0)
		var order []string
		var copiers sync.WaitGroup
		for name, headroom := range map[string]time.Duration{"calm": time.Hour, "urgent": time.Second} {
			copiers.Go(func() {
				var last int64
				for range 2 {
					release, _ := queue.take(t.Context(), nil, &last, headroom)
					order = append(order, name)
					time.Sleep(time.Minute)
					release()
				}
			})
		}
		gone, cancel := context.WithCancel(t.Context())
		cancel()
		if release, _ := queue.take(gone, nil, new(int64), 0); release != nil {
			t.Error("a cancelled wait got a turn")
		}
		synctest.Wait()
		release()
		copiers.Wait()
		if want := []string{"urgent", "calm", "urgent", "calm"}; !slices.Equal(order, want) || queue.free != 1 {
			t.Errorf("the turns went %v with %d left free, want %v", order, queue.free, want)
		}
	})
}
