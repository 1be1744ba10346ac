package selftest

import (
	"errors"
	"fmt"
	"math/rand/v2"
	"os"
	"path/filepath"
	"slices"

	"github.com/containernetworking/plugins/pkg/ns"
	"golang.org/x/sys/unix"

	"weave-cni/internal/agent/installer"
	"weave-cni/internal/cniconf"
	"weave-cni/internal/inventory"
	"weave-cni/internal/node/calls"
	"weave-cni/internal/node/settings"
)

// ThisNode returns the real machine, whose network namespace has that ID.
func ThisNode(namespace uint64) Node {
	return Node{
		Inspect: func() error { return errors.Join(checkPlugins(namespace), checkSpace(settings.DefaultDataDir)) },
		TryADD:  tryADD,
		Calls: func() *calls.Counts {
			if counts := calls.Read(calls.Path); counts != nil {
				return counts
			}
			_ = calls.Create(calls.Path) // Inspect finds the reason for a failure
			return nil
		},
	}
}

// checkPlugins asks the runtime before it blames a plugin: that may look in more directories, or follow a link out of our volume.
func checkPlugins(namespace uint64) error {
	config := installer.ActiveConfig()
	if config == nil {
		return nil // the conflist controller is writing it
	}
	for _, name := range config.Programs() {
		err := cniconf.Runnable(filepath.Join(cniconf.DefaultBinDir, name))
		if err == nil || errors.Is(err, cniconf.ErrDangling) || isInstalledByUs(name) { // the conflist controller puts ours back
			continue
		}
		if !slices.ContainsFunc(inventory.FindRuntimes(namespace), func(r inventory.Runtime) bool { return canRun(r, name) }) {
			return fmt.Errorf("%s chains the plugin %q, which %w in the runtime's plugin directory; install it, or take it out of the file",
				config.Path, name, err)
		}
	}
	return nil
}

func isInstalledByUs(name string) bool { return slices.Contains(installer.Programs(), name) }

func canRun(r inventory.Runtime, name string) bool {
	return slices.ContainsFunc(r.BinDirs, func(dir string) bool { return cniconf.RunnableFile(r.Stat(filepath.Join(dir, name))) == nil })
}

func checkSpace(dir string) error {
	var fs unix.Statfs_t
	_ = unix.Statfs(dir, &fs) // if the directory is gone, the granter makes it again
	switch {
	case fs.Flags&unix.ST_RDONLY != 0:
		return fmt.Errorf("%s is read-only, so no lease can be written; mount it read-write", dir)
	case (fs.Blocks > 0 && fs.Bfree == 0) || (fs.Files > 0 && fs.Ffree == 0):
		return fmt.Errorf("the file system of %s is full, so no lease can be written; free some space there", dir)
	}
	return nil
}

// tryADD leaves out a chain with a plugin that only the runtime can run.
func tryADD() error {
	config := installer.ActiveConfig()
	cannotRun := func(name string) bool { return cniconf.Runnable(filepath.Join(cniconf.DefaultBinDir, name)) != nil }
	if config == nil || slices.ContainsFunc(config.Programs(), cannotRun) {
		return nil
	}
	sandbox, err := ns.TempNetNS()
	if err != nil {
		return fmt.Errorf("make a network namespace: %w", err)
	}
	defer sandbox.Close()
	pod := &cniconf.Attachment{
		Config: config, BinDir: cniconf.DefaultBinDir, ContainerID: fmt.Sprintf("weave-selftest-%x", rand.Uint64()),
		Netns: fmt.Sprintf("/proc/%d/fd/%d", os.Getpid(), sandbox.Fd()),
	}
	defer pod.Del() // if it fails, the veth goes with the namespace, and the lease is reclaimed
	return pod.Add()
}
