package gateway

import (
	"encoding/binary"
	"testing"
	"time"

	"github.com/prometheus/client_golang/prometheus/testutil"
	"github.com/twmb/franz-go/pkg/kerr"
	"github.com/twmb/franz-go/pkg/kmsg"
)

func closedFor(r *rig, reason string) int {
	return int(testutil.ToFloat64(r.g.metrics.closed.WithLabelValues(reason)))
}

func produce(acks int16, size int) *kmsg.ProduceRequest {
	return &kmsg.ProduceRequest{Version: 9, Acks: acks, Topics: []kmsg.ProduceRequestTopic{
		{Topic: "hot", Partitions: []kmsg.ProduceRequestTopicPartition{{Records: make([]byte, size)}}},
	}}
}

func TestPipelinedRepliesKeepTheirOrder(t *testing.T) {
	r := newRig(t)
	c := r.dial()
	var answered []kmsg.Request
	var ids []int32
	total := 0
	for _, size := range []int{1, bufferSize - 60, bufferSize, 3 << 20} {
		c.send(produce(0, size))
		for _, req := range []kmsg.Request{produce(1, size), r.request(18, at{"cold", 0, 0}), r.request(11, at{"hot", 0, 90})} {
			c.send(req)
			answered, ids = append(answered, req), append(ids, c.next)
		}
		total += 2 * size
	}
	for i, req := range answered {
		c.receive(ids[i], req.ResponseKind())
	}
	c.send(produce(0, 1<<20))
	check(t, c.Close())
	eventually(t, "every byte produced, the last after its client left", func() bool {
		_, produced := r.broker.seen()
		return produced == total+1<<20
	})
}

func TestApiVersionsAreCapped(t *testing.T) {
	c := newRig(t).dial()
	newest := func(resp *kmsg.ApiVersionsResponse) (all []int16) {
		for _, api := range resp.ApiKeys {
			all = append(all, api.MaxVersion)
		}
		return all
	}
	for _, version := range []int16{0, 3} {
		equal(t, "the newest versions", newest(c.call(&kmsg.ApiVersionsRequest{Version: version}).(*kmsg.ApiVersionsResponse)), []int16{99, 18, 7, 5})
	}
	c.send(&kmsg.ApiVersionsRequest{Version: 6})
	refusal := &kmsg.ApiVersionsResponse{}
	c.receive(c.next, refusal)
	equal(t, "the error for a version that only the broker knows", refusal.ErrorCode, kerr.UnsupportedVersion.Code)
	equal(t, "the newest versions", newest(refusal), []int16{99, 18, 7, 5})
}

func TestBareTokensFollowAnOldHandshake(t *testing.T) {
	c := newRig(t).dial()
	c.call(&kmsg.SASLHandshakeRequest{Mechanism: "GSSAPI"})
	for _, token := range [][]byte{{0, 0, 0, 0}, {0, 0, 0, 2, 'h', 'i'}} {
		_, err := c.Write(token)
		check(t, err)
		echo, err := readFrame(c)
		check(t, err)
		equal(t, "the token", echo, token)
	}
}

func TestABadRequestClosesItsConnectionAlone(t *testing.T) {
	r := newRig(t, func(g *Gateway) { g.stall = 300 * time.Millisecond })
	bystander := r.dial()
	header := func(size uint32, key, version uint16) []byte {
		be := binary.BigEndian
		return be.AppendUint32(be.AppendUint16(be.AppendUint16(be.AppendUint32(nil, size), key), version), 1)
	}
	for name, tt := range map[string]struct {
		bytes  []byte
		reason string
	}{
		"negative size":    {[]byte{0xff, 0, 0, 0}, "malformed"},
		"no header":        {[]byte{0, 0, 0, 1, 0}, "malformed"},
		"empty fetch":      {header(8, 1, 12), "malformed"},
		"fetch too new":    {appendRequest(nil, r.request(19), nil), "malformed"},
		"reserved ID":      {appendRequest(nil, produce(1, 1), nil), "malformed"},
		"HTTP":             {[]byte("GET / HTTP/1.1\r\n\r\n"), "oversized"},
		"huge fetch":       {header(maxDecodedBytes, 1, 12), "oversized"},
		"half a size":      {[]byte{0, 0}, "stalled"},
		"half a fetch":     {header(100, 1, 12), "stalled"},
		"half a big fetch": {append(header(1<<19, 1, 12), make([]byte, 1<<17)...), "stalled"},
		"half a produce":   {append(header(1<<20, 0, 9), make([]byte, 1<<17)...), "stalled"},
	} {
		before, c := closedFor(r, tt.reason), r.dial()
		_, err := c.Write(tt.bytes)
		check(t, err)
		c.expectClosed()
		eventually(t, name+" to count as "+tt.reason, func() bool { return closedFor(r, tt.reason) == before+1 })
		bystander.call(produce(1, 1))
	}
}

func TestConnectionsAreLimited(t *testing.T) {
	r := newRig(t, func(g *Gateway) { g.opts.MaxConnections = 1 })
	first := r.dial()
	first.call(produce(1, 1))
	r.dial().expectClosed()
	first.call(produce(1, 1))
	equal(t, "the connections refused", closedFor(r, "limit"), 1)
}

func TestTheListenerClosesBeforeTheClientAndReopensWithTheBroker(t *testing.T) {
	r := newRig(t)
	c := r.dial()
	c.call(produce(1, 1))
	r.broker.stop()
	c.expectClosed()
	equal(t, "whether the gateway listens", r.listening(), false)
	r.broker.start(t)
	r.dial().call(produce(1, 1))
}

func TestShutdownLetsARequestFinish(t *testing.T) {
	r := newRig(t)
	idle, c := r.dial(), r.dial()
	idle.call(produce(1, 1))
	req := r.request(18, at{"hot", 0, 100})
	req.MaxWaitMillis = 300
	c.send(req)
	eventually(t, "the fetch to reach the broker", func() bool {
		fetches, _ := r.broker.seen()
		return len(fetches) > 0
	})
	r.stop()
	c.receive(c.next, req.ResponseKind())
	c.expectClosed()
	idle.expectClosed()
}
