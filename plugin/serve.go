// Package plugin is the CNI side of weave-cni: the plugins weave-net and
// weave-ipam, their configuration, verbs and results.
package plugin

import (
	"fmt"
	"io"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"time"

	"github.com/containernetworking/cni/pkg/types"

	"weave-cni/internal/node/calls"
	"weave-cni/internal/version"
)

// The names under which runtimes call the plugins.
const (
	NetName  = "weave-net"
	IPAMName = "weave-ipam"
)

const maxConfigSize = 1 << 20

// versions are those of the specification that the plugins support, oldest first.
var versions = []string{"0.1.0", "0.2.0", "0.3.0", "0.3.1", "0.4.0", "1.0.0", "1.1.0"}

const newestVersion = "1.1.0"

// RunNet serves one call to weave-net, from the process's environment and
// standard streams, and returns the exit status.
func RunNet() int {
	return serve(NetName, verbs{"ADD": withGrantRetries(netAdd), "DEL": netDel, "CHECK": netCheck, "GC": netGC, "STATUS": netStatus})
}

// RunIPAM is like [RunNet], for weave-ipam.
func RunIPAM() int {
	return serve(IPAMName, verbs{"ADD": withGrantRetries(ipamAdd), "DEL": ipamDel, "CHECK": ipamCheck, "GC": ipamGC, "STATUS": ipamStatus})
}

type verbs map[string]func(*call) error

// serve replaces the CNI library's skel, which reads input of any size, refuses the host's
// namespace only after the handler has changed it, and can fail a DEL whose namespace is gone.
func serve(name string, handlers verbs) int {
	c := &call{command: os.Getenv("CNI_COMMAND"), pluginDir: filepath.Dir(os.Args[0]), getenv: os.Getenv, stdout: os.Stdout}
	started := time.Now()
	var err error
	switch handler := handlers[c.command]; {
	case c.command == "":
		fmt.Fprintf(os.Stderr, "CNI plugin %s %s\nCNI protocol versions supported: %s\n",
			name, version.String(), strings.Join(versions, ", "))
	case c.command == "VERSION":
		_, err = fmt.Fprintf(c.stdout, `{"cniVersion":%q,"supportedVersions":["%s"]}`+"\n", newestVersion, strings.Join(versions, `","`))
	case handler == nil:
		err = badVariable("CNI_COMMAND %.64q is not one of ADD, DEL, CHECK, GC, STATUS, VERSION", c.command)
	default:
		if err = c.read(os.Stdin); err == nil {
			err = c.withNode(handler)
		}
	}
	if name == NetName {
		calls.Record(calls.Path, c.command, resultOf(err), time.Since(started))
	}
	if err != nil {
		c.report(err)
		return 1
	}
	return 0
}

func resultOf(err error) calls.Result {
	switch {
	case err == nil:
		return calls.OK
	case codeOf(err) == types.ErrTryAgainLater:
		return calls.TryAgain
	}
	return calls.Failed
}

// read parses what every verb needs. The rest of the configuration is left to
// the verbs that use it, so that an error there cannot block DEL.
func (c *call) read(stdin io.Reader) error {
	if err := c.readConfig(stdin); err != nil {
		return err
	}
	return c.readEnvironment()
}

func (c *call) readConfig(stdin io.Reader) (err error) {
	if c.stdin, err = io.ReadAll(io.LimitReader(stdin, maxConfigSize+1)); err != nil {
		return errorf(types.ErrIOFailure, "read the network configuration from standard input: %w", err)
	}
	if len(c.stdin) > maxConfigSize {
		return errorf(types.ErrInvalidNetworkConfig, "the network configuration is larger than the limit of 1 MiB")
	}
	if c.document, err = decode(c.stdin); err != nil {
		return err
	}
	if err := c.readHeader(); err != nil {
		return err
	}
	return checkVersion(c.cniVersion, c.command)
}

func checkVersion(cniVersion, command string) error {
	if !slices.Contains(versions, cniVersion) {
		return errorf(types.ErrIncompatibleCNIVersion, "cniVersion %.64q is not one of %s", cniVersion, strings.Join(versions, ", "))
	}
	since := versions[0]
	switch command {
	case "CHECK":
		since = "0.4.0"
	case "GC", "STATUS":
		since = "1.1.0"
	}
	if before(cniVersion, since) {
		return errorf(types.ErrIncompatibleCNIVersion, "cniVersion %q has no %s; it needs %s or later", cniVersion, command, since)
	}
	return nil
}

// before reports whether version a is older than version b. Both must be supported.
func before(a, b string) bool {
	return slices.Index(versions, a) < slices.Index(versions, b)
}
