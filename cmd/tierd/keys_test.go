package main

import (
	"bytes"
	"fmt"
	"os"
	"slices"
	"strings"
	"testing"

	"github.com/tierd-io/tierd/crypto"
)

// keyStates spells the list of keys as in "a needed, b active needed".
func (s backupSite) keyStates(first string) string {
	s.Helper()
	var states []string
	for _, row := range decoded[[]keyRow](s, exitDone, "keys list") {
		state := strings.Replace(row.ID, first, "first", 1)
		for i, has := range []bool{row.Active, !row.InKeyring, *row.Needed} {
			if has {
				state += []string{" active", " lacking", " needed"}[i]
			}
		}
		states = append(states, state)
	}
	return strings.Join(states, ", ")
}

func (s backupSite) contents(paths ...string) (all []byte) {
	for _, path := range paths {
		content, err := os.ReadFile(path)
		s.check(err)
		all = append(all, content...)
	}
	return all
}

func TestKeysNeverLoseAKey(t *testing.T) {
	s := newBackupSite(t)
	s.check(os.Remove(s.keyring))
	s.run(exitUsage, "keys add", "keys init")
	s.run(exitDone, "keys init", "Keep a copy")
	s.run(exitDone, "keys add --id next", "keys activate next")
	if info, err := os.Stat(s.keyring); err != nil || info.Mode() != 0o600 {
		t.Errorf("the keyring is %v (%v)", info, err)
	}
	before := s.contents(s.keyring)
	s.run(exitFailed, "keys init", "never overwritten")
	s.run(exitUsage, "keys add --id next", "already has")
	s.run(exitUsage, "keys rotate --id a/b", "cannot name a key")
	s.run(exitUsage, "keys activate nxet", "it has")
	s.run(exitUsage, "keys activate a b")
	if !bytes.Equal(s.contents(s.keyring), before) {
		t.Error("a refused command changed the keyring")
	}
	s.run(exitDone, "keys rotate")
	ring, err := crypto.LoadKeyring(s.keyring)
	if s.check(err); len(ring.IDs()) != 3 || ring.Active() != ring.IDs()[2] {
		t.Errorf("after rotate %s is active among %q", ring.Active(), ring.IDs())
	}
	s.run(exitDone, "keys activate next", "next is active")

	s.check(os.WriteFile(s.keyring, []byte("cut short"), 0o600))
	if s.run(exitUsage, "keys rotate", s.keyring); string(s.contents(s.keyring)) != "cut short" {
		t.Error("a broken keyring was overwritten")
	}
	for _, command := range []string{"init", "add", "activate", "rotate", "list", "rewrap"} {
		if status, _, stderr := invoke(t, "keys "+command); status != exitUsage || !strings.Contains(stderr, "--keyring") {
			t.Errorf("keys %s with no keyring: status %d and %q", command, status, stderr)
		}
	}
}

func TestRotateAndRewrap(t *testing.T) {
	s, log := newBackupSite(t), threeSegments()
	s.archive(log, exitDone)
	first := decoded[[]keyRow](s, exitDone, "keys list")[0].ID
	old := s
	old.keyring += ".old"
	s.check(os.WriteFile(old.keyring, s.contents(s.keyring), 0o600))
	expect := func(s backupSite, want string) {
		t.Helper()
		if got := s.keyStates(first); got != want {
			t.Fatalf("the keys are %q, want %q", got, want)
		}
	}
	s.run(exitDone, "keys add --id next")
	expect(s, "first active needed, next")
	s.run(exitDone, "keys activate")
	s.archive(log.Add("f"), exitDone)
	expect(s, "first needed, next active needed")
	expect(old, "first active needed, next lacking needed")
	old.run(exitFailed, "keys rewrap", `"next"`, "not complete")

	segments := func() []byte { return s.contents(slices.Concat(s.objects(".data"), s.objects(".manifest"))...) }
	before := segments()
	s.run(exitDone, "keys rewrap", "Rewrapped 1 archive key")
	s.run(exitDone, "keys rewrap", "Rewrapped 0 archive keys")
	if expect(s, "first, next active needed"); !bytes.Equal(segments(), before) {
		t.Error("the rewrap changed a segment")
	}
	s.run(exitDone, "keys list", "not needed")
	s.values(exitDone, "", "a b c d e f")
	old.values(exitFailed, "", "", `"next"`)
	old.run(exitFailed, "verify", "found 4 faults")
}

func TestAKeyIsNotCalledUnneededOnPartOfTheEvidence(t *testing.T) {
	s := newBackupSite(t)
	for _, cluster := range []string{"c1", "c2"} {
		s.write("meta.properties", fmt.Sprintf("cluster.id=%s\nnode.id=1\n", cluster))
		s.archive(threeSegments(), exitDone)
	}
	first := decoded[[]keyRow](s, exitDone, "keys list")[0].ID
	s.run(exitDone, "keys rotate --id next")
	s.run(exitUsage, "keys rewrap", "--cluster-id c2")
	s.run(exitDone, "keys rewrap --cluster-id c1")
	if got := s.keyStates(first); got != "first needed, next active needed" {
		t.Errorf("with one cluster of two rewrapped, the keys are %q", got)
	}
	s.store = t.TempDir()
	if rows := decoded[[]keyRow](s, exitDone, "keys list", "holds no archive"); rows[0].Needed != nil {
		t.Errorf("an empty store gave %+v", rows[0])
	}
}
