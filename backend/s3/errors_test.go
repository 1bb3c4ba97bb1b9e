package s3_test

import (
	"errors"
	"net/http"
	"net/http/httptest"
	"os"
	"testing"

	"github.com/aws/aws-sdk-go-v2/credentials"

	"github.com/tierd-io/tierd/backend"
	"github.com/tierd-io/tierd/backend/s3"
)

func TestOnlyNoSuchKeyForAnObjectMeansAbsent(t *testing.T) {
	t.Setenv("AWS_EC2_METADATA_DISABLED", "true")
	t.Setenv("AWS_CONFIG_FILE", os.DevNull)
	t.Setenv("AWS_SHARED_CREDENTIALS_FILE", os.DevNull)
	for body, absent := range map[string]bool{
		"<Error><Code>NoSuchKey</Code></Error>":    true,
		"<Error><Code>NoSuchBucket</Code></Error>": false,
		"<html>some other server's page</html>":    false,
	} {
		server := httptest.NewServer(http.HandlerFunc(func(w http.ResponseWriter, _ *http.Request) {
			http.Error(w, body, http.StatusNotFound)
		}))
		t.Cleanup(server.Close)
		s, err := s3.Open(t.Context(), s3.Options{
			Bucket: "bucket", Endpoint: server.URL, PathStyle: true,
			Credentials: credentials.NewStaticCredentialsProvider("test", "test", ""),
		})
		if err != nil {
			t.Fatal(err)
		}
		_, statErr := s.Stat(t.Context(), "k")
		_, getErr := s.GetRange(t.Context(), "k", 0, -1)
		var listErr error
		for _, err := range s.List(t.Context(), "", true) {
			listErr = err
		}
		for op, c := range map[string]struct {
			err    error
			absent bool
		}{"Stat": {statErr, absent}, "GetRange": {getErr, absent}, "List": {listErr, false}, "Delete": {s.Delete(t.Context(), "k"), false}} {
			if c.err == nil || errors.Is(c.err, backend.ErrNotFound) != c.absent {
				t.Errorf("%s, answered 404 with %s: %v", op, body, c.err)
			}
		}
	}
}
