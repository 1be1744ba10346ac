package cli

import (
	"fmt"
	"io"
	"strings"
	"testing"

	"github.com/spf13/cobra"
)

func run(args ...string) (status int, stdout string) {
	var out strings.Builder
	status = Run(append([]string{"weave"}, args...), &out, io.Discard)
	return status, out.String()
}

func TestEachShellGetsItsOwnScript(t *testing.T) {
	for _, shell := range []string{"bash", "zsh", "fish", "powershell"} {
		if status, script := run("completion", shell); status != exitOK || !strings.Contains(script, "# "+shell+" completion") {
			t.Errorf("%s: status %d and %.100q", shell, status, script)
		}
	}
	if status, script := run("completion", "csh"); status != exitUsage || script != "" {
		t.Errorf("csh: status %d and %.100q", status, script)
	}
}

func TestCommandsTopicsFlagsAndDirectoriesAreCompleted(t *testing.T) {
	noFiles, directories := fmt.Sprint(":", cobra.ShellCompDirectiveNoFileComp), fmt.Sprint(":", cobra.ShellCompDirectiveFilterDirs)
	for line, want := range map[string]string{
		"un":                 "uninstall " + noFiles,
		"status ":            "peers connections ipam " + noFiles,
		"--json status c":    "connections " + noFiles,
		"status -json c":     "connections " + noFiles,
		"-local st":          "status " + noFiles,
		"-conf-dir /a st":    "status " + noFiles,
		"doctor -fix --j":    "--json " + noFiles,
		"install -bin-dir ":  directories,
		"status peers ":      noFiles,
		"help d":             "doctor " + noFiles,
		"completion f":       "fish " + noFiles,
		"install --ex":       "--exclusive " + noFiles,
		"install --range ":   noFiles,
		"install --bin-dir ": directories,
		"--conf-dir ":        directories,
	} {
		_, output := run(append([]string{cobra.ShellCompNoDescRequestCmd}, strings.Split(line, " ")...)...)
		if got := strings.Join(strings.Fields(output), " "); got != want {
			t.Errorf("weave %s<TAB> offers %q, want %q", line, got, want)
		}
	}
}
