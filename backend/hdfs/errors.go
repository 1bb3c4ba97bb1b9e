package hdfs

import (
	"errors"
	"fmt"
	"io/fs"
	"strings"

	"github.com/colinmarc/hdfs/v2"

	"github.com/tierd-io/tierd/backend"
	"github.com/tierd-io/tierd/backend/internal/contract"
)

// explain turns a library error into one of the contract's.
func explain(err error) error {
	var remote hdfs.Error
	if errors.As(err, &remote) {
		return explainRemote(remote)
	}
	switch {
	case contract.IsPermanent(err), errors.Is(err, backend.ErrNotFound), errors.Is(err, backend.ErrNoRoot):
		return err
	case errors.Is(err, fs.ErrPermission):
		return fmt.Errorf("%w; check the directory's owner, mode and ACL against the user or principal", err)
	case hdfs.IsErrWritePipelineFailed(err):
		return fmt.Errorf("a DataNode failed: %w", contract.Opaque(err))
	}
	return contract.Opaque(err)
}

// explainRemote brings out the server's message, which the library leaves out.
func explainRemote(remote hdfs.Error) error {
	class := remote.Exception()[strings.LastIndexByte(remote.Exception(), '.')+1:]
	message, _, _ := strings.Cut(remote.Message(), "\n\tat ")
	err := fmt.Errorf("%s: %s: %s", remote.Method(), class, strings.Join(strings.Fields(message), " "))
	switch {
	case strings.Contains(class, "Quota"):
		return contract.Permanent(fmt.Errorf("%w; raise the quota, which must have room for a whole block on every replica", err))
	case class == "AccessControlException", class == "AuthorizationException":
		return fmt.Errorf("%w: %w", fs.ErrPermission, err)
	case class == "InvalidPathException", class == "ParentNotDirectoryException":
		return contract.Permanent(err)
	}
	return err
}

// noneActive reports whether no NameNode took the request. The library says so only in words.
func noneActive(err error) bool { return strings.Contains(err.Error(), "no available namenodes") }

// Flags of a file's status.
const (
	inEncryptionZone = 2
	erasureCoded     = 4
)

// supported refuses the places where the library would write or read wrongly.
func supported(name string, info fs.FileInfo) error {
	status, _ := info.Sys().(*hdfs.FileStatus)
	switch {
	case status.GetEcPolicy() != nil || status.GetFlags()&erasureCoded != 0:
		return contract.Permanent(fmt.Errorf("%s uses erasure coding, which tierd does not support; run hdfs ec -setPolicy -replicate on the store's directory", name))
	case status.GetFileEncryptionInfo() != nil || status.GetFlags()&inEncryptionZone != 0:
		return contract.Permanent(fmt.Errorf("%s is in an encryption zone, which tierd does not support; choose a directory outside it, since tierd encrypts by itself", name))
	}
	return nil
}
