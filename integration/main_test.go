// Package integration tests and benchmarks the built binaries from outside, on the
// real kernel. Each test gets a node: network and mount namespaces of its own.
package integration

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"testing"

	"golang.org/x/sys/unix"
)

// scratch holds copies of the programs and examples, since a node hides parts of the host's tree.
var scratch string

// checkout is the root of the repository, which only tests outside a node can be sure to see.
var checkout string

func pluginDir() string    { return filepath.Join(scratch, "bin") }
func failpointDir() string { return filepath.Join(scratch, "failpoints") }
func releasedDir() string  { return filepath.Join(scratch, "released") }

// releasedTree is the source of the last release, with what make has built in it.
func releasedTree() string { return filepath.Join(checkout, ".tools/released") }

// Tests move their threads into namespaces; the first thread must stay out, since /proc/self means it.
func init() { runtime.LockOSThread() }

func TestMain(m *testing.M) {
	run := func() (int, error) { return runIsolated(m) }
	if os.Getenv("WEAVE_ISOLATED") == "" {
		run = isolate
	}
	status, err := run()
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	os.Exit(status)
}

// isolate builds the programs, then starts this one again where it cannot reach the host's network.
func isolate() (int, error) {
	if output, err := exec.Command("make", "-C", "..", "build", "tools", "released").CombinedOutput(); err != nil {
		return 0, fmt.Errorf("make: %w\n%s", err, output)
	}
	cmd := exec.Command("../scripts/isolate", os.Args...)
	cmd.Env = append(os.Environ(), "PATH="+os.Getenv("PATH")+":/usr/sbin:/sbin")
	cmd.Stdout, cmd.Stderr = os.Stdout, os.Stderr
	err := cmd.Run()
	if exit, ok := errors.AsType[*exec.ExitError](err); ok {
		return exit.ExitCode(), nil
	}
	return 0, err
}

func runIsolated(m *testing.M) (status int, err error) {
	// On disk, as on a node.
	if scratch, err = os.MkdirTemp("/var/tmp", "weave-cni-"); err != nil {
		return 0, err
	}
	defer os.RemoveAll(scratch)
	if checkout, err = filepath.Abs(".."); err != nil {
		return 0, err
	}
	const setUp = `cp -RP ../.tools/bin ../.tools/failpoints ../examples "$0" && cp -RP ../bin/* "$0/bin" &&
		cp -P ../bin/weave-net ../bin/weave-ipam ../bin/loopback ../bin/portmap "$0/failpoints" &&
		cp -RP ../.tools/released/bin "$0/released" &&
		{ [ ! -d ../.tools/containerd ] || cp -R ../.tools/containerd "$0"; }`
	if output, err := exec.Command("sh", "-c", setUp, scratch).CombinedOutput(); err != nil {
		return 0, fmt.Errorf("copy the programs: %w\n%s", err, output)
	}
	unix.Umask(0o022)
	return m.Run(), nil
}

// lacks skips a test on a machine that lacks something, but never in CI.
func lacks(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("this machine lacks %s", what)
	}
	t.Skipf("this machine lacks %s", what)
}
