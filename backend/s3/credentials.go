package s3

import (
	"cmp"
	"context"
	"fmt"
	"net/http"
	"os"
	"strings"
	"sync"
	"time"

	"github.com/aws/aws-sdk-go-v2/aws"
	v4 "github.com/aws/aws-sdk-go-v2/aws/signer/v4"
	"github.com/aws/aws-sdk-go-v2/config"
)

// reloadingCredentials resolves the SDK's chain again when the shared files
// change. The SDK itself reads them once.
type reloadingCredentials struct {
	load func(context.Context) (aws.Config, error)

	mu    sync.Mutex
	cfg   aws.Config
	stamp string
}

func (r *reloadingCredentials) Retrieve(ctx context.Context) (aws.Credentials, error) {
	return r.current(ctx).Retrieve(ctx)
}

func (r *reloadingCredentials) current(ctx context.Context) aws.CredentialsProvider {
	r.mu.Lock()
	defer r.mu.Unlock()
	if stamp := sharedFilesStamp(); stamp != r.stamp {
		// A file caught half-written must not send the chain on to another identity.
		if cfg, err := r.load(ctx); err == nil && (hasFileKeys(cfg) || !hasFileKeys(r.cfg)) {
			r.cfg, r.stamp = cfg, stamp
		}
	}
	return r.cfg.Credentials
}

func hasFileKeys(cfg aws.Config) bool {
	for _, source := range cfg.ConfigSources {
		if shared, ok := source.(config.SharedConfig); ok && shared.Credentials.HasKeys() {
			return true
		}
	}
	return false
}

// sharedFilesStamp changes whenever one of the shared files does.
func sharedFilesStamp() string {
	var stamp strings.Builder
	for _, name := range []string{
		cmp.Or(os.Getenv("AWS_SHARED_CREDENTIALS_FILE"), config.DefaultSharedCredentialsFilename()),
		cmp.Or(os.Getenv("AWS_CONFIG_FILE"), config.DefaultSharedConfigFilename()),
	} {
		if info, err := os.Stat(name); err == nil {
			fmt.Fprintln(&stamp, name, info.Size(), info.ModTime().UnixNano())
		}
	}
	return stamp.String()
}

// freshSigner forgets its signing key after each request. The SDK's signer keeps
// it by access key ID, and so would go on using a secret that has been replaced.
type freshSigner struct{}

func (freshSigner) SignHTTP(ctx context.Context, credentials aws.Credentials, r *http.Request,
	payloadHash, service, region string, at time.Time, options ...func(*v4.SignerOptions),
) error {
	signer := v4.NewSigner(func(o *v4.SignerOptions) { o.DisableURIPathEscaping = true })
	return signer.SignHTTP(ctx, credentials, r, payloadHash, service, region, at, options...)
}
