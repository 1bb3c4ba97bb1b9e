package s3

import (
	"context"
	"crypto/tls"
	"errors"
	"fmt"
	"io/fs"
	"net/http"
	"net/url"
	"strings"
	"time"

	awshttp "github.com/aws/aws-sdk-go-v2/aws/transport/http"
	"github.com/aws/smithy-go"
	smithyhttp "github.com/aws/smithy-go/transport/http"

	"github.com/tierd-io/tierd/backend/internal/contract"
)

// call makes one request with a deadline that allows for sending size bytes.
func (s *Store) call(ctx context.Context, size int64, request func(context.Context) error) error {
	limit := s.opt.Timeout + time.Duration(float64(s.opt.Timeout)*float64(size)/(4<<20))
	timed, cancel := context.WithTimeout(ctx, limit)
	defer cancel()
	err := request(timed)
	if err != nil && timed.Err() != nil && ctx.Err() == nil {
		return fmt.Errorf("no answer within %v", limit.Round(time.Millisecond))
	}
	return explain(ctx, err)
}

// retry repeats attempt for a third of the timeout, 10 s by default, after it first fails.
func (s *Store) retry(ctx context.Context, attempt func() error) error {
	return contract.Retry(ctx, max(s.opt.Timeout/3, time.Second), attempt)
}

func (s *Store) callRetrying(ctx context.Context, size int64, request func(context.Context) error) error {
	return s.retry(ctx, func() error { return s.call(ctx, size, request) })
}

// refusal is an error that the store sent.
type refusal struct {
	error
	status int
	code   string
}

func (r refusal) Is(target error) bool {
	return target == fs.ErrPermission && r.status == http.StatusForbidden
}

// absent reports that the object or upload named is not there. Stores differ in the code.
func (r refusal) absent() bool { return r.code == "NoSuchKey" || r.code == "NoSuchUpload" }

// refusalIn returns the refusal that err wraps, or a zero one.
func refusalIn(err error) refusal {
	r, _ := errors.AsType[refusal](err)
	return r
}

// explain turns an SDK error into one of the contract's.
func explain(ctx context.Context, err error) error {
	if err == nil {
		return nil
	}
	if ctx.Err() != nil {
		return ctx.Err()
	}
	if unsent, ok := errors.AsType[*url.Error](err); ok && errors.As(err, new(*smithyhttp.RequestSendError)) {
		if errors.As(err, new(*tls.CertificateVerificationError)) {
			return contract.Permanent(fmt.Errorf("%w; check s3.endpoint and s3.ca.file", unsent.Err))
		}
		return fmt.Errorf("the connection failed: %w", contract.Opaque(unsent.Err))
	}
	response, answered := errors.AsType[*awshttp.ResponseError](err)
	api, ok := errors.AsType[smithy.APIError](err)
	if !answered || !ok {
		return contract.Opaque(err)
	}
	r := refusal{status: response.HTTPStatusCode(), code: api.ErrorCode()}
	r.error = fmt.Errorf("%d %s: %s", r.status, r.code, strings.TrimSuffix(api.ErrorMessage(), "."))
	if id := response.ServiceRequestID(); id != "" {
		r.error = fmt.Errorf("%w (request %s)", r.error, id)
	}
	if hint := r.hint(); hint != "" {
		r.error = fmt.Errorf("%w; %s", r.error, hint)
	}
	if r.passing() {
		return r
	}
	return contract.Permanent(r)
}

// passing reports whether the same request may succeed in a moment.
func (r refusal) passing() bool {
	switch r.code {
	case "RequestTimeout", "IncompleteBody", "BadDigest", "XAmzContentChecksumMismatch", "ExpiredToken", "OperationAborted", "SlowDown":
		return true
	}
	switch r.status {
	case http.StatusOK, http.StatusRequestTimeout, http.StatusTooManyRequests:
		return true
	case http.StatusNotImplemented, http.StatusInsufficientStorage:
		return false
	}
	return r.status >= http.StatusInternalServerError
}

func (r refusal) hint() string {
	switch r.code {
	case "NoSuchBucket":
		return "create the bucket, or check remote.url and s3.path.style"
	case "AccessDenied":
		return "check the policy: it needs s3:ListBucket too, or a missing key looks like this"
	case "InvalidAccessKeyId", "SignatureDoesNotMatch":
		return "check the AWS credentials"
	case "PermanentRedirect", "TemporaryRedirect", "AuthorizationHeaderMalformed":
		return "set s3.region to the bucket's region"
	case "InvalidObjectState":
		return "a lifecycle rule has archived the object; restore it, and remove the rule"
	case "InvalidStorageClass":
		return "check s3.storage.class"
	case "NotImplemented":
		return "check s3.sse.type, or try s3.checksum=none"
	}
	return ""
}
