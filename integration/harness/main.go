// Package harness runs the built programs from outside, on the real kernel, for the test packages beside it.
// A test gets a Node, which is network and mount namespaces of its own, a Cluster of nodes with real agents and an
// API server, or a Lab, which is a whole Kubernetes. Nothing outside integration/ may import it.
package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"runtime"
	"strings"
	"testing"

	"golang.org/x/sys/unix"
)

// Scratch holds copies of the programs and examples, since a node hides parts of the host's tree.
// It is also where t.TempDir is, and the only directory of the host's that a node can write.
var Scratch string

// Checkout is the root of the repository, which only tests outside a node can be sure to see.
var Checkout string

// PluginDir holds this tree's programs, cnitool and the reference plugins.
func PluginDir() string { return filepath.Join(Scratch, "bin") }

// FailpointDir holds the build with failpoints.
func FailpointDir() string { return filepath.Join(Scratch, "failpoints") }

// ReleasedDir holds the last release's programs.
func ReleasedDir() string { return filepath.Join(Scratch, "released") }

// ReleasedTree is the source of the last release, with what make has built in it.
func ReleasedTree() string { return filepath.Join(Checkout, ".tools/released") }

// Tests move their threads into namespaces; the first thread must stay out, since /proc/self means it.
func init() { runtime.LockOSThread() }

// Main is a test package's TestMain. It makes the programs and the given targets, and runs the tests under scripts/isolate.
func Main(m *testing.M, targets ...string) {
	status, err := run(m, targets)
	if err != nil {
		fmt.Fprintln(os.Stderr, err)
		status = 1
	}
	os.Exit(status)
}

func run(m *testing.M, targets []string) (status int, err error) {
	Checkout, err = findCheckout()
	if err != nil {
		return 0, err
	}
	if os.Getenv("WEAVE_ISOLATED") == "" {
		return restartIsolated(targets)
	}
	if err := checkIsolation(); err != nil {
		return 0, err
	}
	return runIsolated(m)
}

func findCheckout() (string, error) {
	dir, err := os.Getwd()
	for ; err == nil && dir != "/"; dir = filepath.Dir(dir) {
		if _, err := os.Stat(filepath.Join(dir, "scripts/isolate")); err == nil {
			return dir, nil
		}
	}
	return "", errors.Join(errors.New("run the tests from inside the repository"), err)
}

// inCheckout runs a command under a lock, since test packages start side by side and share what make builds.
func inCheckout(command ...string) error {
	cmd := exec.Command("flock", append([]string{"Makefile"}, command...)...)
	cmd.Dir = Checkout
	if output, err := cmd.CombinedOutput(); err != nil {
		return fmt.Errorf("%s: %w\n%s", command, err, output)
	}
	return nil
}

// restartIsolated builds the programs, then starts this one again where it cannot reach the host's network.
func restartIsolated(targets []string) (int, error) {
	if err := inCheckout(append([]string{"make", "build", "tools"}, targets...)...); err != nil {
		return 0, err
	}
	cmd := exec.Command(filepath.Join(Checkout, "scripts/isolate"), os.Args...)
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
	Scratch, err = os.MkdirTemp("/var/tmp", "weave-cni-")
	if err != nil {
		return 0, err
	}
	defer os.RemoveAll(Scratch)
	const copyPrograms = `cp -RP .tools/bin .tools/failpoints examples "$0"
		cp -RP bin/* "$0/bin"
		cp -P bin/weave-net bin/weave-ipam bin/loopback bin/portmap "$0/failpoints"
		[ ! -d .tools/released/bin ] || cp -RP .tools/released/bin "$0/released"`
	if err := inCheckout("sh", "-ec", copyPrograms, Scratch); err != nil {
		return 0, err
	}
	if err := os.Setenv("TMPDIR", Scratch); err != nil {
		return 0, err
	}
	unix.Umask(0o022)
	return m.Run(), nil
}

// Lacks skips a test on a machine that lacks something, but never in CI.
func Lacks(t testing.TB, what string) {
	t.Helper()
	if os.Getenv("CI") == "true" {
		t.Fatalf("this machine lacks %s", what)
	}
	t.Skipf("this machine lacks %s", what)
}

// NeedRealRoot is Lacks for a test that the root of a user namespace cannot run.
func NeedRealRoot(t testing.TB) {
	t.Helper()
	if uidMap, _ := os.ReadFile("/proc/self/uid_map"); !strings.Contains(string(uidMap), "4294967295") {
		Lacks(t, "the real root")
	}
}
