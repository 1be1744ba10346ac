package install

import (
	"errors"
	"os"
	"path/filepath"
	"testing"
)

func TestACopiedProgramHasTheChecksumThatWasTakenEvenIfItsSourceIsReplaced(t *testing.T) {
	dir := t.TempDir()
	source, newer, copied := filepath.Join(dir, "source"), filepath.Join(dir, "newer"), filepath.Join(dir, "copy")
	if err := errors.Join(os.WriteFile(source, []byte("first"), 0o600), os.WriteFile(newer, []byte("second"), 0o600)); err != nil {
		t.Fatal(err)
	}
	program, err := openSummed(source)
	if err != nil {
		t.Fatal(err)
	}
	defer program.Close()
	if err := errors.Join(os.Rename(newer, source), new(job).copyProgram(copied, program)); err != nil {
		t.Fatal(err)
	}
	if sum, err := fileChecksum(copied); sum != program.sum || sum != checksum([]byte("first")) {
		t.Errorf("the copy has the checksum %s, and the source had %s: %v", sum, program.sum, err)
	}
}
