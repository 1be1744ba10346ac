package install

import (
	"crypto/sha256"
	"encoding/hex"
	"errors"
	"io"
	"os"
)

// copyProgram is writeFile for a program. It holds neither copy whole in memory, which would add to the agent's peak.
func (j *job) copyProgram(path string, source *summedFile) error {
	const mode = 0o755
	if info, err := os.Lstat(path); err == nil && info.Mode() == mode {
		if old, _ := fileChecksum(path); old == source.sum {
			return nil
		}
	}
	return j.write(path, source, mode)
}

// A summedFile stays open, so that its checksum holds even if another file takes its name.
type summedFile struct {
	*os.File
	size int64
	sum  string
}

func openSummed(path string) (*summedFile, error) {
	file, err := os.Open(path)
	if err != nil {
		return nil, err
	}
	hash := sha256.New()
	size, err := io.Copy(hash, file)
	if err != nil {
		return nil, errors.Join(err, file.Close())
	}
	return &summedFile{file, size, hex.EncodeToString(hash.Sum(nil))}, nil
}

// largestFolio is the most that the page cache holds in one piece, with pages of 4 KiB.
const largestFolio = 2 << 20

// WriteTo writes in large pieces, since the page cache makes its folios no larger than a write.
// A program in small folios takes a tenth longer to start.
func (f *summedFile) WriteTo(w io.Writer) (int64, error) {
	withoutReadFrom := struct{ io.Writer }{w} // a file's ReadFrom would ignore the buffer
	return io.CopyBuffer(withoutReadFrom, io.NewSectionReader(f, 0, f.size), make([]byte, largestFolio))
}

func fileChecksum(path string) (string, error) {
	file, err := openSummed(path)
	if err != nil {
		return "", err
	}
	return file.sum, file.Close()
}
