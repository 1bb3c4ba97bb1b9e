package main

import (
	"errors"
	"os"
	"path/filepath"
	"slices"
	"testing"
)

func TestArchiveBelowALogStartInsideABatch(t *testing.T) {
	s, log := newBackupSite(t), threeSegments()
	s.write("log-start-offset-checkpoint", "0\n1\nt 0 1\n")
	s.archive(log, exitDone)
	s.values(exitDone, "", "b c d e")
	s.write("log-start-offset-checkpoint", "0\n0\n")
	s.archive(log.Add("f"), exitDone)
	s.values(exitDone, "", "a b c d e f")
	to := t.TempDir()
	s.run(exitDone, "restore --topic t --to "+to)
	if _, batches := s.restored(filepath.Join(to, "t-0")); !slices.Equal(batches, log.Batches()) {
		t.Error("the restored batches are not the log's")
	}
}

func TestTheLossOfTheOldestSegmentIsNoSilentSkip(t *testing.T) {
	s := newBackupSite(t)
	s.archive(threeSegments(), exitDone)
	s.check(os.Remove(s.objects(".manifest")[0]))
	s.values(exitFailed, "", "", "0..1", "--from-offset 2")
	s.run(exitFailed, "restore --topic t --to "+t.TempDir(), "0..1")

	s.run(exitDone, "purge --topic t --before-offset 2 --yes")
	s.values(exitDone, "", "c d e")
	s.check(errors.Join(os.Remove(s.objects(".manifest")[0]), os.Remove(s.objects(".data")[0])))
	s.values(exitFailed, "", "", "2..3", "--from-offset 4")
	s.values(exitDone, "--from-offset 4", "e")
}
