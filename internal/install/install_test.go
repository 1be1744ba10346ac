package install

import (
	"os"
	"path/filepath"
	"testing"

	"weave-cni/internal/version"
)

func TestAnUpgradeReplacesTheBinaryAndASecondRunChangesNothing(t *testing.T) {
	j := scratchJob(t, nil)
	j.Program = filepath.Join(t.TempDir(), "weave")
	old := filepath.Join(j.Bin, binaryPrefix+"0.0.1")
	must(t, os.WriteFile(j.Program, []byte("new"), 0o755))
	must(t, os.WriteFile(old, []byte("old"), 0o755))
	must(t, j.symlink("weave-net", filepath.Base(old)))

	must(t, j.writeBinary())
	must(t, j.removeOldBinaries())
	for _, name := range []string{"weave-net", "weave-ipam"} {
		if data, err := os.ReadFile(filepath.Join(j.Bin, name)); string(data) != "new" {
			t.Errorf("%s holds %q: %v", name, data, err)
		}
	}
	if got := InstalledVersion(j.Bin); got != version.String() || exists(old) {
		t.Errorf("version %q is installed; the old binary is still there: %v", got, exists(old))
	}

	again := newJob(j.Options)
	must(t, again.writeBinary())
	if len(again.Changes) > 0 {
		t.Error(again.Changes)
	}
}
