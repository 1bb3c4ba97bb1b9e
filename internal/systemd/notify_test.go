package systemd

import (
	"context"
	"net"
	"path/filepath"
	"slices"
	"testing"
	"time"

	"go.uber.org/zap/zaptest"
)

// listen stands where systemd does, and gives a function that reads the next message.
func listen(t *testing.T, watchdogMicros string) func() string {
	path := filepath.Join(t.TempDir(), "n")
	conn, err := net.ListenUnixgram("unixgram", &net.UnixAddr{Name: path, Net: "unixgram"})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() { conn.Close() })
	t.Setenv("NOTIFY_SOCKET", path)
	t.Setenv("WATCHDOG_USEC", watchdogMicros)
	t.Setenv("WATCHDOG_PID", "")
	return func() string {
		_ = conn.SetReadDeadline(time.Now().Add(time.Minute))
		buf := make([]byte, 64)
		n, err := conn.Read(buf)
		if err != nil {
			t.Fatal(err)
		}
		return string(buf[:n])
	}
}

func TestWatchdogIsFedOnlyWhileAlive(t *testing.T) {
	next := listen(t, "3000")
	ctx, cancel := context.WithCancel(t.Context())
	answers := []bool{true, false, false, true, false}
	stop := Notify(ctx, func() bool {
		if len(answers) == 0 {
			cancel()
			return false
		}
		answer := answers[0]
		answers = answers[1:]
		return answer
	}, zaptest.NewLogger(t))
	defer stop()

	got := []string{next(), next(), next(), next()}
	if want := []string{"READY=1", "WATCHDOG=1", "WATCHDOG=1", "STOPPING=1"}; !slices.Equal(got, want) {
		t.Errorf("got %q, want %q", got, want)
	}
}

func TestWithoutWatchdog(t *testing.T) {
	next := listen(t, "")
	Notify(t.Context(), func() bool { t.Error("asked without a watchdog"); return true }, zaptest.NewLogger(t))()
	if first, second := next(), next(); first != "READY=1" || second != "STOPPING=1" {
		t.Errorf("got %q and %q", first, second)
	}
}
