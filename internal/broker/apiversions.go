package broker

import (
	"context"
	"fmt"
	"strings"

	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
	"github.com/twmb/franz-go/pkg/kversion"
)

// Identify returns the cluster's ID, after checking that node is registered
// and new enough to be safe. If it is not new enough the error wraps [ErrTooOld].
func (c *Client) Identify(ctx context.Context, node int32) (clusterID string, err error) {
	req := kmsg.NewPtrApiVersionsRequest()
	req.ClientSoftwareName, req.ClientSoftwareVersion = "tierd", "1"
	versions, err := ask[*kmsg.ApiVersionsResponse](ctx, c.main, node, req)
	if err != nil {
		return "", err
	}
	if err := kerr.ErrorForCode(versions.ErrorCode); err != nil {
		return "", unanswered(node, req, err)
	}
	if err := checkVersions(node, kversion.FromApiVersionsResponse(versions)); err != nil {
		return "", err
	}
	resp, err := c.describe(ctx, node, nil)
	if err != nil {
		return "", err
	}
	if resp.ClusterID == nil || *resp.ClusterID == "" {
		return "", fmt.Errorf("broker %d names no cluster ID; wait until it has started", node)
	}
	return *resp.ClusterID, nil
}

func checkVersions(node int32, have *kversion.Versions) error {
	var lacks []string
	for _, need := range []struct {
		key     kmsg.Key
		version int16
		what    string
	}{
		{kmsg.Metadata, 10, "topic IDs in Metadata"},
		{kmsg.ListOffsets, 4, "leader epochs in ListOffsets"},
		{kmsg.DeleteRecords, 0, "DeleteRecords"},
	} {
		if version, ok := have.LookupMaxKeyVersion(need.key.Int16()); !ok || version < need.version {
			lacks = append(lacks, need.what)
		}
	}
	if lacks == nil {
		return nil
	}
	return fmt.Errorf("broker %d (%s) lacks %s: %w; upgrade it to 2.8 or later",
		node, have.VersionGuess(), strings.Join(lacks, " and "), ErrTooOld)
}
