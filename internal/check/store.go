package check

import (
	"bytes"
	"cmp"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"path"
	"slices"
	"strings"

	"github.com/dustin/go-humanize/english"

	"github.com/tierd-io/tierd/backend"
	"github.com/tierd-io/tierd/crypto"
	"github.com/tierd-io/tierd/internal/archive"
	"github.com/tierd-io/tierd/internal/config"
	"github.com/tierd-io/tierd/internal/stores"
	"github.com/tierd-io/tierd/metadata"
)

func (c *checker) checkStore(ctx context.Context) {
	store, closer, err := stores.Open(context.WithoutCancel(ctx), c.cfg, nil, c.log)
	if err != nil {
		c.say(Fail, "%v", err)
		return
	}
	c.closers = append(c.closers, func() { _ = closer.Close() }) // nothing is left to write
	if err := probe(ctx, store); err != nil {
		c.mend(Fail, storeFix(c.cfg, err), "%s: %v", c.cfg.RemoteURL, err)
		return
	}
	c.store = store
	c.say(OK, "%s: wrote, listed, read and deleted an object", c.cfg.RemoteURL)
}

// probe takes one object through its life. It lies outside every cluster's archive.
func probe(ctx context.Context, store backend.Store) (err error) {
	key := "tierd-check-" + metadata.NewID().String()
	if err := store.Put(ctx, key, strings.NewReader(key)); err != nil {
		return fmt.Errorf("cannot write: %w", err)
	}
	err = readBack(ctx, store, key)
	if deleteErr := store.Delete(context.WithoutCancel(ctx), key); deleteErr != nil {
		return errors.Join(err, fmt.Errorf("cannot delete, so nothing would expire; remove %s by hand: %w", key, deleteErr))
	}
	if err != nil {
		return err
	}
	if _, err := store.Stat(ctx, key); !errors.Is(err, backend.ErrNotFound) {
		return fmt.Errorf("does not say that a deleted object is gone: %w", cmp.Or(err, errors.New("it is still there")))
	}
	return nil
}

// readBack expects key to hold its own name.
func readBack(ctx context.Context, store backend.Store, key string) error {
	listed := false
	for object, err := range store.List(ctx, "", false) {
		if err != nil {
			return fmt.Errorf("cannot list: %w", err)
		}
		listed = listed || object.Key == key
	}
	if !listed {
		return errors.New("does not list an object that was just written; tierd needs a store that does")
	}
	if sweeper, ok := store.(backend.Sweeper); ok {
		for _, err := range sweeper.Unfinished(ctx, key+".d/") {
			if err != nil {
				return fmt.Errorf("cannot list unfinished uploads: %w", err)
			}
		}
	}
	r, err := store.GetRange(ctx, key, 1, 8)
	if err != nil {
		return fmt.Errorf("cannot read: %w", err)
	}
	got, err := io.ReadAll(r)
	if err = errors.Join(err, r.Close()); err != nil {
		return fmt.Errorf("cannot read: %w", err)
	}
	if !bytes.Equal(got, []byte(key[1:9])) {
		return errors.New("gave other bytes than were written")
	}
	return nil
}

// storeFix gives what to paste if err is for want of a permission. A missing
// directory gets no command, as it may be a volume that is not mounted.
func storeFix(cfg *config.Config, err error) string {
	at, parseErr := url.Parse(cfg.RemoteURL)
	if parseErr != nil || at.Scheme == "" {
		at = &url.URL{Path: cfg.RemoteURL}
	}
	switch denied := errors.Is(err, fs.ErrPermission); {
	case at.Scheme == "s3":
		if text := err.Error(); denied || strings.Contains(text, "AccessDenied") || strings.Contains(text, "Forbidden") {
			return iamPolicy(at.Host, strings.Trim(at.Path, "/"), cfg.S3)
		}
	case at.Scheme == "hdfs" && denied:
		owner, _, _ := strings.Cut(strings.ReplaceAll(cfg.HDFS.KerberosPrincipal, "@", "/"), "/")
		return fmt.Sprintf("hdfs dfs -mkdir -p %s\nhdfs dfs -chown -R %s %[1]s", quote(cfg.RemoteURL), quote(cmp.Or(owner, cfg.HDFS.User, userName())))
	case denied:
		return fmt.Sprintf("sudo install -d -m 750 -o %s %s", quote(userName()), quote(at.Path))
	}
	return ""
}

// iamPolicy lists the whole bucket, as S3 hides a missing key behind a refusal from those who may not.
func iamPolicy(bucket, prefix string, s3 config.S3) string {
	type statement struct {
		Effect   string
		Action   []string
		Resource string
	}
	statements := []statement{
		{"Allow", []string{"s3:ListBucket", "s3:ListBucketMultipartUploads"}, "arn:aws:s3:::" + bucket},
		{"Allow", []string{"s3:GetObject", "s3:PutObject", "s3:DeleteObject", "s3:AbortMultipartUpload"}, "arn:aws:s3:::" + path.Join(bucket, prefix, "*")},
	}
	if key := s3.SSEKMSKeyID; key != "" {
		if !strings.HasPrefix(key, "arn:") {
			key = "arn:aws:kms:*:*:key/" + key
		}
		statements = append(statements, statement{"Allow", []string{"kms:GenerateDataKey", "kms:Decrypt"}, key})
	}
	text, _ := json.MarshalIndent(struct { //nolint:errchkjson // strings alone cannot fail
		Version   string
		Statement []statement
	}{"2012-10-17", statements}, "", "  ")
	return string(text)
}

func (c *checker) checkArchive(ctx context.Context) {
	if c.store == nil || c.catalog == nil || c.identity == nil {
		c.say(Skip, "needs the store and the metadata topic")
		return
	}
	a, err := archive.New(c.store, c.identity.ClusterID, archive.Options{Keyring: func() *crypto.Keyring { return c.keyring }, Logger: c.log})
	if err != nil {
		c.say(Fail, "%v", err)
		return
	}
	defer a.Close()
	const same = "give every sidecar the same remote.url, and check that it is mounted"
	switch root, err := a.Root(ctx); {
	case errors.Is(err, archive.ErrNoRoot) && c.root.Confirmed:
		c.say(Fail, "the cluster's archive is %s, and this store has none; %s", c.root.ID, same)
	case errors.Is(err, archive.ErrNoRoot):
		c.say(OK, "there is none yet; the first run starts it")
	case err != nil:
		c.say(Fail, "%v", err)
	case root.Kind != archive.Tiered:
		c.say(Fail, "this store holds a backup made by `tierd archive`; give the daemon another remote.url")
	case c.root.ID != metadata.ID{} && root.ID != c.root.ID:
		c.say(Fail, "the cluster's archive is %s, but this store holds %s; %s", c.root.ID, root.ID, same)
	default:
		c.say(OK, "the store holds archive %s, and the metadata topic names no other", root.ID)
		c.checkKeys(ctx, a)
	}
}

// checkKeys compares the keyring's names with the store's, and then opens a
// segment under each archive key, since two keys can share a name.
func (c *checker) checkKeys(ctx context.Context, a *archive.Archive) {
	wraps, err := a.KeyIDs(ctx)
	if err != nil {
		c.say(Fail, "%v", err)
		return
	}
	var have, lacking []string
	if c.keyring != nil {
		have = c.keyring.IDs()
	}
	for _, ids := range wraps {
		if !slices.ContainsFunc(ids, func(id string) bool { return slices.Contains(have, id) }) {
			lacking = append(lacking, strings.Join(ids, " or "))
		}
	}
	if len(lacking) > 0 {
		slices.Sort(lacking)
		c.say(Fail, "the archive needs key %s, which the keyring lacks; copy the cluster's current keyring to keyring.file", some(slices.Compact(lacking)))
		return
	}
	tried := map[metadata.ID]bool{}
	for _, p := range c.catalog.Partitions() {
		if err := c.confirmNewKeys(ctx, a, p, tried); err != nil {
			c.say(Fail, "%v", err)
			return
		}
	}
	if len(tried) > 0 {
		c.say(OK, "opened %s, one for each archive key in use", english.Plural(len(tried), "segment", ""))
	}
}

// confirmNewKeys starts with the newest segments, which are the least likely to expire meanwhile.
func (c *checker) confirmNewKeys(ctx context.Context, a *archive.Archive, p metadata.Partition, tried map[metadata.ID]bool) error {
	view, err := c.catalog.View(p)
	if err != nil {
		return err
	}
	for _, piece := range slices.Backward(view.Current().Pieces) {
		if segment := piece.Segment; !tried[segment.Key] {
			tried[segment.Key] = true
			if _, err := a.Confirm(ctx, p, segment); err != nil {
				return err
			}
		}
	}
	return nil
}
