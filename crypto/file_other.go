//go:build !unix

package crypto

func keepOwner(_, _ string) error { return nil }

func lockDir(string) (unlock func(), err error) { return func() {}, nil }
