package plugin

import (
	"cmp"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"strings"

	"github.com/containernetworking/cni/pkg/types"

	"weave-cni/internal/node"
	"weave-cni/internal/usertext"
	"weave-cni/ipam"
)

// Codes of our own, from the range that the specification leaves to plugins.
const (
	codeInUse       = 100
	codeCheckFailed = 101
)

const maxMessageLength = 4096

var errHostNamespace = errors.New("this is the host's own network namespace")

// A codedError has a CNI error code. Unlike types.Error it can wrap and be wrapped.
type codedError struct {
	code uint
	error
}

func (e codedError) Unwrap() error { return e.error }

func errorf(code uint, format string, args ...any) error {
	return codedError{code, fmt.Errorf(format, args...)}
}

func codeOf(err error) uint {
	if coded, ok := errors.AsType[codedError](err); ok {
		return coded.code
	}
	switch _, isFile := errors.AsType[*fs.PathError](err); {
	case errors.Is(err, ipam.ErrFull):
		return types.ErrTryAgainLater
	case errors.Is(err, ipam.ErrInUse):
		return codeInUse
	case errors.Is(err, ipam.ErrBadRequest), errors.Is(err, node.ErrConflict):
		return types.ErrInvalidNetworkConfig
	case isFile:
		return types.ErrIOFailure
	}
	return types.ErrInternal
}

// report prints err in the specification's format.
func (c *call) report(err error) {
	message := usertext.Printable(strings.ReplaceAll(err.Error(), "\n", "; "), maxMessageLength)
	if c.command == "DEL" {
		// containerd treats a DEL error with "not found" in it as success, and would not retry.
		message = strings.ReplaceAll(message, "not found", "missing")
	}
	_ = c.print(struct { // if this fails, the exit status still reports the failure
		CNIVersion string `json:"cniVersion"`
		Code       uint   `json:"code"`
		Msg        string `json:"msg"`
	}{usertext.Printable(cmp.Or(c.cniVersion, newestVersion), maxNameLength), codeOf(err), message})
}

// warn logs an error that does not fail the call.
func warn(err error) {
	fmt.Fprintln(os.Stderr, "weave-cni:", usertext.Printable(err.Error(), maxMessageLength))
}
