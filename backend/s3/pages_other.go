//go:build !linux

package s3

func preferHugePages([]byte) {}
