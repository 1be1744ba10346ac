package qemu

import (
	"crypto/sha256"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"path/filepath"
	"time"
)

// resume starts the machine from the snapshot of a booted one, which it takes first if there is none.
func (m *Machine) resume() error {
	version, err := exec.Command("qemu-system-x86_64", "--version").Output()
	if err != nil {
		return err
	}
	key := sha256.Sum256(fmt.Append(version, m.config.hardware()))
	snapshot := filepath.Join(m.config.Disk, fmt.Sprintf("booted-%x", key[:6]))
	if _, err := os.Stat(snapshot); errors.Is(err, fs.ErrNotExist) {
		if err := m.takeSnapshot(snapshot); err != nil {
			return fmt.Errorf("take a snapshot: %w", err)
		}
	}
	if err := m.launch(snapshot+"/disk.qcow2", "qcow2", "-incoming", "exec:cat "+Quote(snapshot+"/memory")); err != nil {
		return err
	}
	if err := m.awaitStatus("query-status", "running"); err != nil {
		return err
	}
	return m.agent.call(answerTimeout, "guest-set-time", arguments{"time": time.Now().UnixNano()}, nil)
}

// takeSnapshot boots the machine, saves its memory and its disk in a directory that appears whole, and stops it.
func (m *Machine) takeSnapshot(snapshot string) error {
	draft, err := os.MkdirTemp(m.config.Disk, "draft-")
	if err != nil {
		return err
	}
	defer os.RemoveAll(draft)
	defer m.Stop()
	if err := m.boot(); err != nil {
		return err
	}
	if err := m.monitor.call(answerTimeout, "migrate-set-parameters", arguments{"max-bandwidth": 1 << 40}, nil); err != nil {
		return err
	}
	save := fmt.Sprintf("exec:cd %s && cat >partial && mv partial memory", Quote(draft))
	if err := m.monitor.call(answerTimeout, "migrate", arguments{"uri": save}, nil); err != nil {
		return err
	}
	if err := m.awaitStatus("query-migrate", "completed"); err != nil {
		return err
	}
	if err := retry(answerTimeout, func() error { _, err := os.Stat(draft + "/memory"); return err }); err != nil {
		return err
	}
	if output, err := exec.Command("cp", m.path("disk.qcow2"), draft).CombinedOutput(); err != nil {
		return fmt.Errorf("copy the disk: %w: %s", err, output)
	}
	// If it exists, another test has taken the same snapshot meanwhile.
	if err := os.Rename(draft, snapshot); !errors.Is(err, fs.ErrExist) {
		return err
	}
	return nil
}

func (m *Machine) awaitStatus(query, want string) error {
	return retry(answerTimeout, func() error {
		var state struct{ Status string }
		if err := m.monitor.call(answerTimeout, query, nil, &state); err != nil || state.Status == want {
			return err
		}
		return fmt.Errorf("%s says %q, not %q", query, state.Status, want)
	})
}
