package cniconf

import (
	"bytes"
	"context"
	"encoding/json"
	"errors"
	"fmt"
	"io/fs"
	"os"
	"os/exec"
	"time"

	"weave-cni/internal/hostexec"
)

const pluginTimeout = 30 * time.Second

// Why a plugin cannot be run.
var (
	ErrMissing       = errors.New("is missing")
	ErrDangling      = errors.New("is a dangling link")
	ErrNotExecutable = errors.New("is not executable")
)

// Runnable returns nil if path is an executable file, and otherwise one of the errors above.
func Runnable(path string) error {
	info, err := os.Stat(path)
	if _, linkErr := os.Readlink(path); err != nil && linkErr == nil {
		return ErrDangling
	}
	return RunnableFile(info, err)
}

// RunnableFile is like Runnable, but takes the result of a stat.
func RunnableFile(info fs.FileInfo, statErr error) error {
	switch {
	case statErr != nil:
		return ErrMissing
	case !info.Mode().IsRegular() || info.Mode()&0o111 == 0:
		return ErrNotExecutable
	}
	return nil
}

// A Refusal is the error that a plugin prints.
type Refusal struct {
	Code         uint
	Msg, Details string
}

func (r Refusal) Error() string { return r.Msg + " " + r.Details }

// Run calls a plugin, and returns its result or its error.
func Run(path, verb string, request []byte, env ...string) ([]byte, error) {
	ctx, cancel := context.WithTimeout(context.Background(), pluginTimeout)
	defer cancel()
	command := func() *exec.Cmd {
		cmd := exec.CommandContext(ctx, path)
		cmd.Env = append(append(os.Environ(), env...), "CNI_COMMAND="+verb)
		cmd.Stdin, cmd.WaitDelay = bytes.NewReader(request), time.Second
		return cmd
	}
	output, err := command().Output()
	if errors.Is(err, fs.ErrNotExist) && hostexec.Dir() != "" { // a dynamically linked plugin needs the host's libraries
		output, err = hostexec.Output(command())
	}
	var reported Refusal
	if err != nil && json.Unmarshal(output, &reported) == nil && reported.Msg != "" {
		return nil, fmt.Errorf("%s %s: %w", path, verb, reported)
	} else if err != nil {
		return nil, fmt.Errorf("%s %s: %w", path, verb, err)
	}
	return output, nil
}

// Versions asks a plugin which versions of CNI it supports.
func Versions(path string) ([]string, error) {
	output, err := Run(path, "VERSION", []byte(`{"cniVersion": "1.0.0"}`))
	if err != nil {
		return nil, err
	}
	var answer struct{ SupportedVersions []string }
	if err := json.Unmarshal(output, &answer); err != nil {
		return nil, fmt.Errorf("%s is not a CNI plugin: it answers VERSION with %.100q", path, output)
	}
	return answer.SupportedVersions, nil
}
