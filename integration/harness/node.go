package harness

import (
	"errors"
	"fmt"
	"os"
	"os/exec"
	"path/filepath"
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
	// DataDir is the default place of leases.
	DataDir = "/run/weave"
	// Timeout only tells a hang from progress; no test measures speed.
	Timeout = 60 * time.Second
	// agentTokenVariable is set only in a guest, whose API server is the host's.
	agentTokenVariable = "WEAVE_GUEST_AGENT_TOKEN"
)

// IsGuest reports whether the test runs in a guest.
func IsGuest() bool { return os.Getenv(agentTokenVariable) != "" }

// A Node is an empty host, on which the machine's own files are read-only. Its methods move the calling goroutine
// into it for good, so files and sockets that the goroutine then opens are the node's.
type Node struct {
	T        testing.TB
	Net, mnt int
	Env      []string
	Programs string // the directory of the build that calls, the tool and the agent come from
	PodCount atomic.Int64
	Stores   []string // checked for consistency when the test ends
}

// NewNode returns a node with nothing installed. Its stores are verified when the test ends.
func NewNode(t testing.TB) *Node {
	t.Helper()
	runtime.LockOSThread()
	n := &Node{T: t, Env: []string{"PATH=" + os.Getenv("PATH"), "CNI_PATH=" + PluginDir()}, Stores: []string{DataDir}}
	n.Programs = PluginDir()
	// From the first thread's mounts, not those of a node that this one was in before.
	home := n.open("/proc/self/ns/mnt")
	n.Must(errors.Join(unix.Unshare(unix.CLONE_FS), unix.Setns(home, unix.CLONE_NEWNS), unix.Close(home)))
	n.Must(unix.Unshare(unix.CLONE_NEWNS | unix.CLONE_NEWNET))
	n.mountNodeFiles()
	n.Must(os.Mkdir("/run/netns", 0o755))
	n.Net, n.mnt = n.open("/proc/thread-self/ns/net"), n.open("/proc/thread-self/ns/mnt")
	t.Cleanup(func() {
		for _, dir := range n.Stores {
			n.VerifyStore(dir)
		}
		n.Must(unix.Close(n.Net))
		n.Must(unix.Close(n.mnt))
	})
	// A new namespace inherits this from the machine.
	n.Write("/proc/sys/net/ipv4/ip_forward", "0")
	n.Sh("ip link set lo up")
	return n
}

func (n *Node) open(path string) int {
	fd, err := unix.Open(path, unix.O_RDONLY|unix.O_CLOEXEC, 0)
	n.Must(err)
	return fd
}

// Enter moves the calling goroutine into the node.
func (n *Node) Enter() {
	runtime.LockOSThread()
	n.Must(unix.Unshare(unix.CLONE_FS))
	n.Must(unix.Setns(n.mnt, unix.CLONE_NEWNS))
	n.Must(unix.Setns(n.Net, unix.CLONE_NEWNET))
}

// Must fails the test on an error.
func (n *Node) Must(err error) {
	n.T.Helper()
	if err != nil {
		n.T.Fatal(err)
	}
}

// Command prepares a program to run on the node. It is killed when the test ends.
func (n *Node) Command(program string, args ...string) *exec.Cmd {
	n.Enter()
	cmd := exec.CommandContext(n.T.Context(), program, args...)
	cmd.Env = append([]string(nil), n.Env...)
	return cmd
}

// Try runs a script that may fail, and returns its output.
func (n *Node) Try(format string, args ...any) (string, error) {
	output, err := n.Command("sh", "-ec", fmt.Sprintf(format, args...)).CombinedOutput()
	return strings.TrimSpace(string(output)), err
}

// Sh runs a script that must succeed, and returns its output.
func (n *Node) Sh(format string, args ...any) string {
	n.T.Helper()
	output, err := n.Try(format, args...)
	if err != nil {
		n.T.Fatalf("%s: %v\n%s", fmt.Sprintf(format, args...), err, output)
	}
	return output
}

// Write writes a file on the node, and makes its directory if need be.
func (n *Node) Write(path, content string) {
	n.T.Helper()
	n.Enter()
	n.Must(os.MkdirAll(filepath.Dir(path), 0o755))
	n.Must(os.WriteFile(path, []byte(content), 0o644))
}

// WriteScript writes an executable shell script on the node.
func (n *Node) WriteScript(path, body string) {
	n.T.Helper()
	n.Write(path, "#!/bin/sh\n"+body+"\n")
	n.Must(os.Chmod(path, 0o755))
}

// Parallel calls do for 0 to count-1, width at a time.
func Parallel(count, width int, do func(i int)) {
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

// Eventually waits until the condition holds, and fails the test after Timeout.
func (n *Node) Eventually(what string, holds func() bool) {
	n.T.Helper()
	timeout, pause := Timeout, 2*time.Millisecond
	if IsGuest() { // where quick polling would starve the one emulated processor
		timeout, pause = 5*Timeout, 250*time.Millisecond
	}
	for deadline := time.Now().Add(timeout); !holds(); time.Sleep(pause) {
		if time.Now().After(deadline) {
			n.T.Fatalf("gave up waiting until %s", what)
		}
	}
}

func (n *Node) withKernel(use func(*hostnode.Node)) {
	n.T.Helper()
	n.Enter()
	host, err := hostnode.Open()
	n.Must(err)
	defer host.Close()
	use(host)
}

// WithStore opens the node's address store in dir.
func (n *Node) WithStore(dir string, use func(*ipam.Store)) {
	n.T.Helper()
	n.withKernel(func(host *hostnode.Node) {
		store, err := host.OpenStore(dir, "")
		n.Must(err)
		defer store.Close()
		use(store)
	})
}

// VerifyStore fails the test if the store in dir is inconsistent.
func (n *Node) VerifyStore(dir string) {
	n.T.Helper()
	n.WithStore(dir, func(store *ipam.Store) {
		if problems, err := store.Verify(); len(problems) > 0 || err != nil {
			n.T.Errorf("the store in %s is inconsistent: %v %v", dir, problems, err)
		}
	})
}

// Leases returns the leases in the default store.
func (n *Node) Leases() (leases []ipam.Lease) {
	n.T.Helper()
	n.WithStore(DataDir, func(store *ipam.Store) {
		var err error
		leases, err = store.Leases()
		n.Must(err)
	})
	return leases
}

// Links returns all the node's links.
func (n *Node) Links() (links []netutil.Link) {
	n.T.Helper()
	n.withKernel(func(host *hostnode.Node) {
		var err error
		links, err = host.Links()
		n.Must(err)
	})
	return links
}

// Link returns a link that must exist.
func (n *Node) Link(name string) netutil.Link {
	n.T.Helper()
	for _, link := range n.Links() {
		if link.Name == name {
			return link
		}
	}
	n.T.Fatalf("there is no link %s", name)
	return netutil.Link{}
}

// HostVeths returns the names of the pods' links on the node.
func (n *Node) HostVeths() (names []string) {
	for _, link := range n.Links() {
		if strings.HasPrefix(link.Name, "vethwepl") {
			names = append(names, link.Name)
		}
	}
	return names
}

// onSwitch runs f outside any node, wherever the caller is.
func onSwitch(f func()) {
	done := make(chan struct{})
	go func() {
		defer close(done)
		f()
	}()
	<-done
}
