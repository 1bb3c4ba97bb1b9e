//go:build !linux

package dir

import "os"

func writeBehind(*os.File, int64) error { return nil }

func dropPages(*os.File, int64) {}
