package install

import (
	"crypto/sha256"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"weave-cni/internal/cniconf"
)

func checksum(data []byte) string { return fmt.Sprintf("%x", sha256.Sum256(data)) }

// This must pass unchanged in every later release.
func TestAVersion1ReceiptOpensWhole(t *testing.T) {
	r, err := loadReceipt("testdata/installed-v1.json")
	if err != nil || r.BinDir != "/opt/cni/bin" || r.ConfDir != "/etc/cni/net.d" || r.SHA256["/opt/cni/bin/loopback"] != checksum(nil) {
		t.Fatal(r, err)
	}
}

func TestAReceiptThatCannotBeUsedSaysWhatToDo(t *testing.T) {
	for text, want := range map[string]string{`{"version": 2}`: "newer release", "{": "remove it", `{"sha256": null}`: "remove it"} {
		path := filepath.Join(t.TempDir(), "installed.json")
		must(t, os.WriteFile(path, []byte(text), 0o600))
		if _, err := loadReceipt(path); err == nil || !strings.Contains(err.Error(), want) {
			t.Errorf("%s: got %v, want %s", text, err, want)
		}
	}
}

func TestUninstallNeedsTheDirectoriesOfTheLastInstall(t *testing.T) {
	used, other := cniconf.Dirs{Bin: t.TempDir(), Conf: t.TempDir()}, cniconf.Dirs{Bin: t.TempDir(), Conf: t.TempDir()}
	for name, r := range map[string]receipt{
		"by hand":      {BinDir: used.Bin, ConfDir: used.Conf},
		"by the agent": {BinDir: other.Bin, ConfDir: other.Conf, Inodes: inodesOf(used)}, // the paths are those in its container
	} {
		if r.checkDirs(used) != nil || r.checkDirs(other) == nil {
			t.Errorf("%s: in its directories: %v; in others: %v", name, r.checkDirs(used), r.checkDirs(other))
		}
	}
	must(t, receipt{}.checkDirs(other))
}
