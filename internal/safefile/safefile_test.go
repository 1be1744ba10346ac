package safefile

import (
	"errors"
	"os"
	"path/filepath"
	"syscall"
	"testing"
)

func check(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

func TestReadStopsAtTheLimit(t *testing.T) {
	path := filepath.Join(t.TempDir(), "file")
	check(t, os.WriteFile(path, []byte("abcdef"), 0o600))
	if data, err := Read(path, 4); string(data) != "abcd" || err != nil {
		t.Fatalf("got %q, %v", data, err)
	}
}

func TestReadDoesNotHangOnAFIFO(t *testing.T) {
	path := filepath.Join(t.TempDir(), "fifo")
	check(t, syscall.Mkfifo(path, 0o600))
	if data, err := Read(path, 4); len(data) > 0 || err != nil {
		t.Fatalf("with no writer: %q, %v", data, err)
	}
	writer, err := os.OpenFile(path, os.O_RDWR, 0)
	check(t, err)
	defer writer.Close()
	if _, err := Read(path, 4); err == nil {
		t.Fatal("no error with a silent writer")
	}
}

func TestAPathThatOthersCanWriteIsNotPrivate(t *testing.T) {
	dir := t.TempDir()
	for mode, want := range map[os.FileMode]bool{0o700: false, 0o755: false, 0o770: true, 0o707: true} {
		check(t, os.Chmod(dir, mode))
		err := CheckPrivate(dir, filepath.Join(dir, "missing"))
		if _, refused := errors.AsType[*NotPrivateError](err); refused != want || (err != nil) != want {
			t.Errorf("mode %o: %v", mode, err)
		}
	}
}
