// Package stores opens the store that the settings name.
package stores

import (
	"context"
	"errors"
	"fmt"
	"io"
	"io/fs"
	"net/url"
	"regexp"
	"strings"
	"time"

	"github.com/prometheus/client_golang/prometheus"
	"go.uber.org/zap"

	"github.com/tierd-io/tierd/backend"
	"github.com/tierd-io/tierd/backend/dir"
	"github.com/tierd-io/tierd/backend/hdfs"
	"github.com/tierd-io/tierd/backend/s3"
	"github.com/tierd-io/tierd/internal/config"
	"github.com/tierd-io/tierd/internal/usage"
)

// Open returns the store at remote.url, with retries, and with metrics unless reg
// is nil. The store is also a [backend.Sweeper]. Open makes no network call and
// creates nothing, so each of its errors is a [usage] error.
func Open(ctx context.Context, cfg *config.Config, reg prometheus.Registerer, log *zap.Logger) (backend.Store, io.Closer, error) {
	if err := cfg.Require("remote.url"); cfg.RemoteURL == "" && err != nil {
		return nil, nil, usage.Wrap(err)
	}
	at, err := parse(cfg.RemoteURL)
	if err != nil {
		return nil, nil, usage.Errorf("remote.url: %w", err)
	}
	store, patience, err := at.open(ctx, cfg, reg, log)
	if err != nil {
		return nil, nil, usage.Errorf("%s: %w", cfg.RemoteURL, err)
	}
	closer, ok := store.(io.Closer)
	if !ok {
		closer = io.NopCloser(nil)
	}
	if reg != nil {
		store = measure(store, reg)
	}
	if patience > 0 {
		store = backend.Retry(store, patience)
	}
	return store, closer, nil
}

type location struct{ scheme, host, path string }

// open also says how long a failed call is worth repeating.
func (at location) open(ctx context.Context, cfg *config.Config, reg prometheus.Registerer, log *zap.Logger) (backend.Store, time.Duration, error) {
	switch at.scheme {
	case "s3":
		c := cfg.S3
		store, err := s3.Open(ctx, s3.Options{
			Bucket: at.host, Prefix: at.path,
			Endpoint: c.Endpoint, Region: c.Region, PathStyle: c.PathStyle, CAFile: c.CAFile,
			StorageClass: c.StorageClass, SSE: c.SSEType, KMSKeyID: c.SSEKMSKeyID, NoChecksum: c.Checksum == "none",
			Uploads: cfg.Upload.Concurrency, Timeout: c.Timeout,
		})
		return store, c.Timeout / 3, err
	case "hdfs":
		c := cfg.HDFS
		store, err := hdfs.Open(hdfs.Options{
			NameService: at.host, Path: at.path, ConfDir: c.ConfDir, Conf: c.Conf,
			User: c.User, Principal: c.KerberosPrincipal, Keytab: c.KerberosKeytab, Krb5Conf: c.Krb5Conf,
			Timeout: c.Timeout, Registerer: reg, Logger: log,
		})
		return store, c.Timeout, err // A failover takes longer than an S3 hiccup.
	}
	store, err := dir.Open(at.path)
	return store, 0, err
}

const forms = "use a path, file:///path, s3://bucket/prefix or hdfs://nameservice/path"

var (
	// urlLike also matches mistyped URLs, which must not become local directories.
	urlLike    = regexp.MustCompile(`(?i)^([a-z][a-z0-9+.-]*:/|(s3|hdfs|file)(:|//))`)
	bucketName = regexp.MustCompile(`^[A-Za-z0-9][A-Za-z0-9._-]*$`)
)

// parse never quotes raw, which might hold a password.
func parse(raw string) (location, error) {
	if strings.HasPrefix(raw, "~") {
		return location{}, errors.New("~ is not expanded here; write the whole path")
	}
	if !urlLike.MatchString(raw) {
		return location{scheme: "file", path: raw}, nil
	}
	u, err := url.Parse(raw)
	switch {
	case err != nil || u.Scheme == "" || u.Opaque != "":
		return location{}, errors.New("not a valid URL; " + forms)
	case u.User != nil:
		return location{}, errors.New("it must hold no user or password; S3 credentials come from the AWS SDK's chain, and the HDFS user from hdfs.user")
	case strings.ContainsAny(raw, "?#"):
		return location{}, errors.New("it takes no ? or #; options are settings, such as s3.region")
	}
	at := location{u.Scheme, u.Host, u.Path}
	return at, at.check()
}

func (at location) check() error {
	inner := strings.Trim(at.path, "/")
	switch at.scheme {
	case "file":
		if at.host != "" && at.host != "localhost" || at.path == "" {
			return errors.New("a file URL has three slashes and then the path, as in file:///var/lib/tierd")
		}
		return nil
	case "s3":
		if !bucketName.MatchString(at.host) {
			return fmt.Errorf("%q is not a bucket's name; write s3://bucket/prefix, and put a server's address in s3.endpoint", at.host)
		}
	case "hdfs":
		if inner == "" {
			return errors.New("it names no directory; write hdfs://nameservice/path")
		}
	default:
		return fmt.Errorf("tierd has no store for %s://; %s", at.scheme, forms)
	}
	if inner != "" && (inner == "." || !fs.ValidPath(inner)) {
		return fmt.Errorf("the path %q has an empty, . or .. part", at.path)
	}
	return nil
}
