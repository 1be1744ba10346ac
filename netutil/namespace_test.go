package netutil

import (
	"errors"
	"io/fs"
	"path/filepath"
	"testing"

	"golang.org/x/sys/unix"
)

func currentNamespace(t *testing.T) *Namespace {
	t.Helper()
	ns, err := Current()
	if err != nil {
		t.Fatal(err)
	}
	t.Cleanup(ns.Close)
	return ns
}

func TestOnlyANetworkNamespaceOpens(t *testing.T) {
	fifo := filepath.Join(t.TempDir(), "fifo")
	if err := unix.Mkfifo(fifo, 0o600); err != nil {
		t.Fatal(err)
	}
	for path, want := range map[string]error{
		"/proc/self/ns/net": nil,
		"/proc/self/ns/uts": errNotNamespace,
		"/proc/self/status": errNotNamespace,
		fifo:                errNotNamespace,
		fifo + "-missing":   fs.ErrNotExist,
	} {
		ns, err := currentNamespace(t).Open(path)
		if !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", path, err, want)
		}
		if err == nil {
			ns.Close()
		}
	}
}

func TestADotInALinkNameStaysInItsSysctlPath(t *testing.T) {
	const key = "ipv4/conf/absent.100/forwarding"
	_, err := currentNamespace(t).Sysctl(key)
	if failure, ok := errors.AsType[*fs.PathError](err); !ok || failure.Path != "/proc/sys/net/"+key || !errors.Is(err, fs.ErrNotExist) {
		t.Fatal(err)
	}
}
