//go:build e2e

package harness

import (
	"fmt"
	"net/http"
	"os"
	"path/filepath"
	"runtime"
	"strings"
	"testing"
	"time"

	"weave-cni/integration/qemu"
)

// Where a guest sees Checkout and Scratch. It can write neither.
const (
	GuestCheckout = "/checkout"
	GuestScratch  = "/scratch"
)

// GuestTimeout is Timeout for an emulated processor.
const GuestTimeout = 5 * Timeout

// A Guest is Debian under QEMU, freshly booted. Its eth0 has Node4 and Node6, and leads to the tests' own
// network namespace, which has Outside4 and Outside6 and no route to pods.
type Guest struct {
	T       testing.TB
	Timeout time.Duration // for one script, and for Eventually
	machine *qemu.Machine
}

// NewGuest starts a guest, and stops it when the test ends. There can be one at a time.
func NewGuest(t testing.TB) *Guest {
	t.Helper()
	return NewGuestWithCPUs(t, 1)
}

// NewGuestWithCPUs is for work that one processor cannot keep up with. On a busy host, several spin while waiting for each other.
func NewGuestWithCPUs(t testing.TB, count int) *Guest {
	t.Helper()
	if runtime.GOARCH != "amd64" {
		Lacks(t, "an amd64 processor, whose programs the guest runs")
	}
	NeedRealRoot(t)
	disk, err := trySwitch("", "%s/integration/vm/build-disk --find", Checkout)
	if err != nil {
		Lacks(t, `the guest's disk, which "make guest" builds`)
	}
	g := &Guest{T: t, Timeout: GuestTimeout}
	// The path of a socket must be short, and that of t.TempDir holds the test's name.
	dir := SwitchSh(t, "mktemp -d -p %s", Scratch)
	t.Cleanup(func() { _ = os.RemoveAll(dir) })
	// The lab's programs are a share of their own, since they may be behind a symlink.
	lab := SwitchSh(t, "mkdir -p %s/.tools/lab; realpath %[1]s/.tools/lab", Checkout)
	shares := []qemu.Share{
		{Source: Checkout, MountPoint: GuestCheckout}, {Source: Scratch, MountPoint: GuestScratch}, {Source: lab, MountPoint: lab},
	}
	onSwitch(func() {
		g.machine, err = qemu.Start(qemu.Config{Disk: disk, Dir: dir, Shares: shares, CPUs: count, Output: t.Output()})
	})
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(func() {
		if t.Failed() {
			journal, _ := g.machine.Run("journalctl --no-pager | grep -v qemu-ga | tail -n 40", Timeout)
			t.Logf("the guest's console:\n%s\nthe end of its journal:\n%s", g.machine.Console(), journal)
		}
		g.machine.Stop()
	})
	SwitchSh(t, `ip link set lo up; ip link set %s address 02:00:00:00:01:fe up
		ip address add %s/24 dev %[1]s; ip address add %[3]s/64 dev %[1]s nodad`, qemu.Tap, Outside4, Outside6)
	return g
}

// Try runs a bash script as root that may fail, and returns its output. It stops at the first command that fails.
func (g *Guest) Try(format string, args ...any) (string, error) {
	output, err := g.machine.Run(fmt.Sprintf(format, args...), g.Timeout)
	return strings.TrimSpace(output), err
}

// Sh runs a script that must succeed, and returns its output.
func (g *Guest) Sh(format string, args ...any) string {
	g.T.Helper()
	output, err := g.Try(format, args...)
	if err != nil {
		g.T.Fatalf("%s: %v\n%s", fmt.Sprintf(format, args...), err, output)
	}
	return output
}

// Write writes a small file in the guest, and makes its directory if need be.
func (g *Guest) Write(path, content string) {
	g.T.Helper()
	g.Sh("mkdir -p %s; printf %%s %s >%s", qemu.Quote(filepath.Dir(path)), qemu.Quote(content), qemu.Quote(path))
}

// Eventually waits until the script succeeds, and returns its output.
func (g *Guest) Eventually(format string, args ...any) string {
	g.T.Helper()
	for deadline := time.Now().Add(g.Timeout); ; time.Sleep(time.Second) {
		output, err := g.Try(format, args...)
		if err == nil {
			return output
		} else if time.Now().After(deadline) {
			g.T.Fatalf("gave up waiting for %s: %v\n%s", fmt.Sprintf(format, args...), err, output)
		}
	}
}

// Reboot shuts the guest down in order, and returns once systemd has started it again on a new kernel.
func (g *Guest) Reboot() {
	g.T.Helper()
	if err := g.machine.Reboot(); err != nil {
		g.T.Fatalf("reboot the guest: %v", err)
	}
}

// AddDrive gives the guest a copy of a raw image, as /dev/vdb.
func (g *Guest) AddDrive(image string) {
	g.T.Helper()
	if err := g.machine.AddDrive(image); err != nil {
		g.T.Fatalf("give the guest %s: %v", image, err)
	}
}

// Install runs the README's "make install" as an ordinary user with sudo. The guest has no Go, so the programs are those built outside.
func (g *Guest) Install(flags ...string) string {
	g.T.Helper()
	return g.Sh("cd %s; runuser -u user -- make -o build install INSTALL_FLAGS=%s", GuestCheckout, qemu.Quote(strings.Join(flags, " ")))
}

// GetFromOutside asks a port of the guest's eth0 for a path by HTTP, and returns the status, or the error as text.
func (g *Guest) GetFromOutside(port int, path string) string {
	client := http.Client{Timeout: Timeout, Transport: &http.Transport{DisableKeepAlives: true}}
	response, err := client.Get(fmt.Sprintf("http://%s:%d%s", Node4, port, path))
	if err != nil {
		return err.Error()
	}
	defer response.Body.Close()
	return response.Status
}
