package qemu

import (
	"fmt"
	"time"
)

// spawn starts a script as root. Its output goes to a file, since the agent would wait for every daemon that inherits a pipe.
func (m *Machine) spawn(script string) (pid int, err error) {
	const wrapper = `output=$(mktemp -p /run); bash -ec "$0" </dev/null >>$output 2>&1; status=$?; cat $output; rm $output; exit $status`
	var started struct{ PID int }
	err = m.agent.call(answerTimeout, "guest-exec", arguments{
		"path": "/bin/sh", "arg": []string{"-c", wrapper, script}, "capture-output": true,
		"env": []string{"HOME=/root", "PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin"},
	}, &started)
	return started.PID, err
}

// Run runs a bash script as root, until a command fails, and returns both of its outputs.
func (m *Machine) Run(script string, timeout time.Duration) (string, error) {
	pid, err := m.spawn(script)
	if err != nil {
		return "", err
	}
	// Each poll costs the guest time, so a long script is polled less often.
	for start := time.Now(); time.Since(start) < timeout; {
		time.Sleep(min(20*time.Millisecond+time.Since(start)/20, time.Second))
		var status struct {
			Exited           bool
			ExitCode, Signal int
			Output           []byte `json:"out-data"`
		}
		switch err := m.agent.call(answerTimeout, "guest-exec-status", arguments{"pid": pid}, &status); {
		case err != nil:
			return "", err
		case status.Signal != 0:
			return string(status.Output), fmt.Errorf("signal %d", status.Signal)
		case status.ExitCode != 0:
			return string(status.Output), fmt.Errorf("exit status %d", status.ExitCode)
		case status.Exited:
			return string(status.Output), nil
		}
	}
	return "", fmt.Errorf("still running after %v", timeout)
}
