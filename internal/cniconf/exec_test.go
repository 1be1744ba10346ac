package cniconf

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"
)

func TestWhyAPluginCannotRun(t *testing.T) {
	t.Chdir(t.TempDir())
	if err := errors.Join(os.WriteFile("good", nil, 0o755), os.WriteFile("plain", nil, 0o644), os.Symlink("gone", "link")); err != nil {
		t.Fatal(err)
	}
	for name, want := range map[string]error{
		"good": nil, "plain": ErrNotExecutable, ".": ErrNotExecutable, "link": ErrDangling, "gone": ErrMissing,
	} {
		if err := Runnable(name); !errors.Is(err, want) {
			t.Errorf("%s: got %v, want %v", name, err, want)
		}
	}
}

func TestAPluginsVersionsOrItsOwnErrorArePassedOn(t *testing.T) {
	for script, want := range map[string]string{
		`echo "{\"supportedVersions\": [\"1.0.0\", \"$CNI_COMMAND\"]}"`: "[1.0.0 VERSION] <nil>",
		`echo '{"msg": "no", "details": "not today"}'; exit 1`:          "VERSION: no not today",
		"exit 3":     "VERSION: exit status 3",
		"echo hello": `is not a CNI plugin: it answers VERSION with "hello\n"`,
	} {
		path := filepath.Join(t.TempDir(), "plugin")
		if err := os.WriteFile(path, []byte("#!/bin/sh\n"+script), 0o755); err != nil {
			t.Fatal(err)
		}
		if got := fmt.Sprint(Versions(path)); !strings.HasSuffix(got, want) {
			t.Errorf("%s: got %s, want %s", script, got, want)
		}
	}
}
