package integration

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
	"regexp"
	"runtime"
	"strings"
	"sync"
	"sync/atomic"
	"testing"
	"time"

	"golang.org/x/sys/unix"

	hostnode "weave-cni/internal/node"
	"weave-cni/ipam"
	"weave-cni/netutil"
)

const (
	dataDir = "/run/weave"
	// patience only tells a hang from progress; no test measures speed.
	patience = 60 * time.Second
)

// A node is an empty host. Its methods move the calling goroutine into it for good,
// so files and sockets that the goroutine then opens are the node's.
type node struct {
	t        testing.TB
	net, mnt int
	env      []string
	programs string // the directory of the build that calls, the tool and the agent come from
	pods     atomic.Int64
	stores   []string // checked for consistency when the test ends
}

func newNode(t testing.TB) *node {
	t.Helper()
	runtime.LockOSThread()
	n := &node{t: t, env: []string{"PATH=" + os.Getenv("PATH"), "CNI_PATH=" + pluginDir()}, stores: []string{dataDir}}
	n.programs = pluginDir()
	// From the first thread's mounts, not those of a node that this one was in before.
	home := n.open("/proc/self/ns/mnt")
	n.must(errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(home, unix.CLONE_NEWNS), unix.Close(home)))
	n.must(unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_NEWNET))
	n.must(unix.Mount("", "/", "", unix.MS_REC|unix.MS_PRIVATE, ""))
	for _, dir := range []string{"/run", "/var/lib"} {
		n.must(unix.Mount("tmpfs", dir, "tmpfs", 0, "mode=755"))
	}
	n.must(unix.Mount("sysfs", "/sys", "sysfs", 0, ""))
	n.must(os.Mkdir("/run/netns", 0o755))
	n.net, n.mnt = n.open("/proc/thread-self/ns/net"), n.open("/proc/thread-self/ns/mnt")
	t.Cleanup(func() {
		for _, dir := range n.stores {
			n.verifyStore(dir)
		}
		n.must(unix.Close(n.net))
		n.must(unix.Close(n.mnt))
	})
	// A new namespace inherits this from the machine.
	n.write("/proc/sys/net/ipv4/ip_forward", "0")
	n.sh("ip link set lo up")
	return n
}

func (n *node) open(path string) int {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	n.must(err)
	return fd
}

func (n *node) enter() {
	runtime.LockOSThread()
	n.must(unix.Unshare(unix.CLONE_FS))
	n.must(unix.Setns(n.mnt, unix.CLONE_NEWNS))
	n.must(unix.Setns(n.net, unix.CLONE_NEWNET))
}

func (n *node) must(err error) {
	n.t.Helper()
	if err != nil {
		n.t.Fatal(err)
	}
}

func (n *node) command(program string, args ...string) *exec.Cmd {
	n.enter()
	cmd := exec.CommandContext(n.t.Context(), program, args...)
	cmd.Env = append([]string(nil), n.env...)
	return cmd
}

func (n *node) try(format string, args ...any) (string, error) {
	output, err := n.command("sh", "-ec", fmt.Sprintf(format, args...)).CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

// sh runs a script that must succeed, and returns its output.
func (n *node) sh(format string, args ...any) string {
	n.t.Helper()
	output, err := n.try(format, args...)
	if err != nil {
		n.t.Fatalf("%s: %v\n%s", fmt.Sprintf(format, args...), err, output)
	}
	return output
}

func (n *node) write(path, content string) {
	n.t.Helper()
	n.enter()
	n.must(os.MkdirAll(filepath.Dir(path), 0o755))
	n.must(os.WriteFile(path, []byte(content), 0o644))
}

func (n *node) script(path, body string) {
	n.t.Helper()
	n.write(path, "#!/bin/sh\n"+body+"\n")
	n.must(os.Chmod(path, 0o755))
}

// useLegacyIPTables makes the legacy back end the node's own.
func (n *node) useLegacyIPTables() {
	n.t.Helper()
	multi, err := exec.LookPath("xtables-legacy-multi")
	if _, tryErr := n.try("iptables-legacy -S"); err != nil || tryErr != nil {
		lacks(n.t, "the legacy back end of iptables")
	}
	n.sh(`mkdir /run/legacy; for p in iptables ip6tables; do for s in "" -save -restore; do ln -s %s /run/legacy/$p$s; done; done`, multi)
	n.env = append(n.env, "PATH=/run/legacy:"+os.Getenv("PATH"))
}

// usePlainIPTables leaves the node no program that is named after a back end.
func (n *node) usePlainIPTables() {
	n.sh(`mkdir /run/plain; for p in iptables ip6tables; do for s in "" -restore; do ln -s $(command -v xtables-nft-multi) /run/plain/$p$s; done; done`)
	n.env = append(n.env, "PATH=/run/plain")
}

func eachBackEnd(t *testing.T, test func(*testing.T, *node)) { eachBackEndOn(t, newNode, test) }

func eachBackEndOn(t *testing.T, newNode func(testing.TB) *node, test func(*testing.T, *node)) {
	t.Run("nft", func(t *testing.T) { test(t, newNode(t)) })
	t.Run("legacy", func(t *testing.T) {
		n := newNode(t)
		n.useLegacyIPTables()
		test(t, n)
	})
}

// parallel calls do for 0 to count-1, width at a time.
func parallel(count, width int, do func(i int)) {
	var next atomic.Int64
	var workers sync.WaitGroup
	for range width {
		workers.Go(func() {
			for i := int(next.Add(1)) - 1; i < count; i = int(next.Add(1)) - 1 {
				do(i)
			}
		})
	}
	workers.Wait()
}

func (n *node) eventually(what string, holds func() bool) {
	n.t.Helper()
	for deadline := time.Now().Add(patience); !holds(); time.Sleep(2 * time.Millisecond) {
		if time.Now().After(deadline) {
			n.t.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (n *node) kernel(use func(*hostnode.Node)) {
	n.t.Helper()
	n.enter()
	host, err := hostnode.Open()
	n.must(err)
	defer host.Close()
	use(host)
}

func (n *node) store(dir string, use func(*ipam.Store)) {
	n.t.Helper()
	n.kernel(func(host *hostnode.Node) {
		store, err := host.OpenStore(dir, "")
		n.must(err)
		defer store.Close()
		use(store)
	})
}

func (n *node) verifyStore(dir string) {
	n.t.Helper()
	n.store(dir, func(store *ipam.Store) {
		if problems, err := store.Verify(); len(problems) > 0 || err != nil {
			n.t.Errorf("the store in %s is inconsistent: %v %v", dir, problems, err)
		}
	})
}

func (n *node) leases() (leases []ipam.Lease) {
	n.t.Helper()
	n.store(dataDir, func(store *ipam.Store) {
		var err error
		leases, err = store.Leases()
		n.must(err)
	})
	return leases
}

func (n *node) links() (links []netutil.Link) {
	n.t.Helper()
	n.kernel(func(host *hostnode.Node) {
		var err error
		links, err = host.Links()
		n.must(err)
	})
	return links
}

func (n *node) link(name string) netutil.Link {
	n.t.Helper()
	for _, link := range n.links() {
		if link.Name == name {
			return link
		}
	}
	n.t.Fatalf("there is no link %s", name)
	return netutil.Link{}
}

func (n *node) ports() (names []string) {
	for _, link := range n.links() {
		if strings.HasPrefix(link.Name, "vethwepl") {
			names = append(names, link.Name)
		}
	}
	return names
}

func (n *node) wantAttached(ports, leases int) {
	n.t.Helper()
	if p, l := n.ports(), n.leases(); len(p) != ports || len(l) != leases {
		n.t.Fatalf("want %d ports and %d leases, have %v and %v", ports, leases, p, l)
	}
}

var unstableInRules = regexp.MustCompile(`(?m)^#.*\n?|\[\d+:\d+\]`)

func (n *node) rules() string {
	return unstableInRules.ReplaceAllString(n.sh("iptables-save; ip6tables-save"), "")
}

// snapshot is all that a failed call must leave as it was.
func (n *node) snapshot() string {
	var links []string
	for _, l := range n.links() {
		links = append(links, fmt.Sprintln(l.Index, l.Name, l.MAC, l.MTU, l.Master, l.Up, l.AltNames))
	}
	return fmt.Sprintln(links, n.leases(), n.rules(),
		n.sh("ip -o address show scope global; ip route | sed s/linkdown.//; cat /proc/sys/net/ipv4/ip_forward /proc/sys/net/ipv6/conf/all/forwarding"))
}

func (n *node) wantUnchanged(before string) {
	n.t.Helper()
	if after := n.snapshot(); after != before {
		n.t.Fatalf("the node changed from\n%s\nto\n%s", before, after)
	}
}

func equal[T comparable](t testing.TB, what string, got, want T) {
	t.Helper()
	if got != want {
		t.Fatalf("%s is %v, want %v", what, got, want)
	}
}

func mentions(t testing.TB, text string, wanted ...string) {
	t.Helper()
	for _, want := range wanted {
		if !strings.Contains(text, want) {
			t.Fatalf("want %q in:\n%s", want, text)
		}
	}
}

func omits(t testing.TB, text, unwanted string) {
	t.Helper()
	if strings.Contains(text, unwanted) {
		t.Fatalf("do not want %q in:\n%s", unwanted, text)
	}
}
