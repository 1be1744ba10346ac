package migrate

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"slices"
	"strings"
	"testing"

	"weave-cni/internal/agent/move"
	"weave-cni/internal/cniconf"
	"weave-cni/internal/flannel"
)

func TestTheGuardIsFlannelsConfigWithAnotherSubnetFile(t *testing.T) {
	for name, text := range map[string]string{
		"10-flannel.conflist": `{"name": "cbr0", "plugins": [{"type": "flannel", "delegate": {"hairpinMode": true}}, {"type": "portmap"}]}`,
		"flannel.conf":        `{"name": "cbr0", "type": "flannel", "delegate": {"hairpinMode": true}}`,
	} {
		dir, link := t.TempDir(), filepath.Join(t.TempDir(), "link")
		change := func(to move.Guard) []cniconf.Config {
			t.Helper()
			err := guardFlannel(to, dir, link)
			configs, loadErr := cniconf.Load(dir)
			if err != nil || loadErr != nil {
				t.Fatal(name, err, loadErr)
			}
			return configs
		}
		if err := guardFlannel(move.SetGuard, dir, link); !errors.Is(err, ErrNoFlannelConfig) {
			t.Errorf("before flannel has written %s: %v", name, err)
		}
		write(t, dir, name, text)
		write(t, dir, "00-other.conf", `{"name": "other", "type": "bridge"}`)
		change(move.SetGuard)
		configs := change(move.SetGuard)
		if len(configs) != 3 || configs[0].Name != "other" || string(configs[2].Data) != text {
			t.Fatalf("the guard is not just before %s: %v", name, configs)
		}
		if guard := configs[1]; guard.Name != "cbr0" || !slices.Equal(guard.Types(), configs[2].Types()) ||
			guard.Plugins[0].Text("subnetFile") != link || len(guard.Plugins[0].Object("delegate")) != 1 {
			t.Errorf("the guard of %s is %s", name, guard.Data)
		}
		for _, step := range []struct {
			to      move.Guard
			configs int
			target  string
		}{
			{move.LeaveGuard, 3, ""}, {move.OpenGuard, 3, flannel.SubnetFile}, {move.OpenGuard, 3, flannel.SubnetFile},
			{move.SetGuard, 3, flannel.SubnetFile}, {move.RemoveGuard, 2, ""}, {move.RemoveGuard, 2, ""},
		} {
			configs := change(step.to)
			if target, _ := os.Readlink(link); len(configs) != step.configs || target != step.target {
				t.Errorf("%s after %+v: %d files, and a link to %q", name, step, len(configs), target)
			}
		}
	}
}

func TestNoGuardStandsWhereItCouldKeepPodsWaitingForGood(t *testing.T) {
	for name, c := range map[string]struct{ text, wantErr string }{
		"00-multus.conf":  {`{"name": "multus", "type": "multus"}`, "<nil>"},
		"10-flannel.conf": {`{"name": "cbr0", "type": "flannel", "subnetFile": "/run/other.env"}`, `has the subnetFile "/run/other.env"`},
	} {
		dir := t.TempDir()
		write(t, dir, "10-flannel.conf", `{"name": "cbr0", "type": "flannel"}`)
		guards := func() (found []string, err error) {
			err = guardFlannel(move.SetGuard, dir, dir+"/link")
			found, _ = filepath.Glob(dir + "/*" + guardSuffix + "*")
			return found, err
		}
		if found, err := guards(); len(found) != 1 {
			t.Fatal(found, err)
		}
		write(t, dir, name, c.text)
		if found, err := guards(); len(found) > 0 || !strings.Contains(fmt.Sprint(err), c.wantErr) {
			t.Errorf("with %s, the guards are %v, and the error is %v", c.text, found, err)
		}
	}
}

func write(t *testing.T, dir, name, text string) {
	t.Helper()
	if err := os.WriteFile(filepath.Join(dir, name), []byte(text), 0o600); err != nil {
		t.Fatal(err)
	}
}
