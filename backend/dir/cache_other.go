//go:build !linux

package dir

import "os"

func bypassCache(*os.File, bool) {}

func dropPages(*os.File) {}
