package install

import (
	"bytes"
	"errors"
	"os"
	"path/filepath"
	"slices"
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

// pieces notes the size of each write. Like a file, it has a ReadFrom.
type pieces struct {
	bytes.Buffer
	sizes []int
}

func (p *pieces) Write(data []byte) (int, error) {
	p.sizes = append(p.sizes, len(data))
	return p.Buffer.Write(data)
}

func TestAProgramIsWrittenInLargePieces(t *testing.T) {
	path, program := filepath.Join(t.TempDir(), "program"), bytes.Repeat([]byte("weave"), 1<<20)
	if err := os.WriteFile(path, program, 0o600); err != nil {
		t.Fatal(err)
	}
	source, err := openSummed(path)
	if err != nil {
		t.Fatal(err)
	}
	defer source.Close()
	var written pieces
	if _, err := source.WriteTo(&written); err != nil || !bytes.Equal(written.Bytes(), program) {
		t.Fatalf("wrote %d bytes of %d: %v", written.Len(), len(program), err)
	}
	if want := []int{2 << 20, 2 << 20, 1 << 20}; !slices.Equal(written.sizes, want) {
		t.Errorf("wrote pieces of %v, want %v", written.sizes, want)
	}
}
