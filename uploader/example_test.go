package uploader_test

import (
	"context"
	"fmt"
	"io"
	"log"
	"os"
	"os/signal"

	"github.com/twmb/franz-go/pkg/kgo"

	"github.com/tierd-io/tierd/backend"
	"github.com/tierd-io/tierd/backend/dir"
	"github.com/tierd-io/tierd/crypto"
	"github.com/tierd-io/tierd/metadata"
	"github.com/tierd-io/tierd/uploader"
)

// loudStore is a store of the program's own. Package storetest checks such a
// store, as logtest checks a log.
type loudStore struct {
	backend.Store
}

func (s loudStore) Put(ctx context.Context, key string, src io.Reader) error {
	fmt.Println("storing", key)
	return s.Store.Put(ctx, key, src)
}

// This tiers one broker with the program's own store, and a log in memory that
// is rebuilt from the store at each start.
func Example() {
	store, err := dir.Open("/mnt/archive")
	if err != nil {
		log.Fatal(err)
	}
	keys, err := crypto.WatchKeyring("/etc/tierd/keyring")
	if err != nil {
		log.Fatal(err)
	}
	u, err := uploader.New(uploader.Config{
		LogDirs: []string{"/var/lib/kafka"},
		Kafka:   []kgo.Opt{kgo.SeedBrokers("localhost:9092")},
		Store:   loudStore{store},
		Catalog: metadata.NewCatalog(&metadata.MemoryLog{}),
		Keyring: keys.Keyring,
	})
	if err != nil {
		log.Fatal(err)
	}
	defer u.Close()

	ctx, stop := signal.NotifyContext(context.Background(), os.Interrupt)
	defer stop()
	if err := u.Run(ctx); err != nil {
		log.Print(err)
	}
}
