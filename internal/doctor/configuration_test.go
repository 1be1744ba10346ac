package doctor

import (
	"errors"
	"os"
	"path/filepath"
	"testing"

	"weave-cni/internal/cniconf"
	"weave-cni/internal/inventory"
)

func TestOnlyWhatSortsBeforeOurConfigurationStopsPods(t *testing.T) {
	const (
		ours    = `{"name": "weave", "plugins": [{"type": "weave-net"}]}`
		flannel = `{"name": "cbr0", "type": "flannel"}`
	)
	type files map[string]string
	for want, configs := range map[string]files{
		"failure (fixable): no configuration": nil,
		"failure: install --exclusive":        {"20.conf": flannel},
		`failure: the types ["weave"]`:        {"10-weave.conflist": `{"name": "weave", "plugins": [{"type": "weave"}]}`},
		"failure: /run/flannel/subnet.env":    {"05.conf": flannel, "10.conflist": ours},
		"failure: 05.conf does not parse":     {"05.conf": "{", "10.conflist": ours},
		"failure: sed -i":                     {"10.conflist": "\ufeff" + ours},
		"warning: 30.conf does not parse": {
			"00.conf": `{"name": "m", "type": "multus"}`, "10.conflist": ours, "20.conf": flannel, "30.conf": "{",
		},
		`warning: looks like "ipam.subnet"`: {"10.conflist": `{"name": "weave", "plugins": [{"type": "weave-net", "subnet": ""}]}`},
	} {
		e := scratchExam(t)
		var writeErr, loadErr error
		for name, text := range configs {
			writeErr = errors.Join(writeErr, os.WriteFile(filepath.Join(e.Conf, name), []byte(text), 0o600))
		}
		e.Configs, loadErr = cniconf.Load(e.Conf)
		if err := errors.Join(writeErr, loadErr); err != nil {
			t.Fatal(err)
		}
		e.Ours, _ = cniconf.FirstWith(e.Configs, "weave-net")
		e.run("configuration", e.checkConfiguration)
		wantFindings(t, e, want)
	}
}

func TestARuntimesDirectoriesAreNotGuessedFromAFileThatDoesNotParse(t *testing.T) {
	e := scratchExam(t)
	e.Ours = &cniconf.Config{Path: filepath.Join(e.Conf, "10-weave.conflist")}
	e.Runtimes = []inventory.Runtime{{Name: "crio", BinDirs: []string{"/a"}, ConfDir: "/b"}}
	e.run("runtime", e.checkRuntimes)
	wantFindings(t, e, "failure: install --bin-dir /a --conf-dir /b")

	e.Runtimes[0].BadConfig, e.Runtimes[0].ConfigErr = "/etc/crio/crio.conf", errors.New("line 2")
	e.run("runtime", e.checkRuntimes)
	wantFindings(t, e, "warning: /etc/crio/crio.conf of crio (pid 0) does not parse: line 2")
}
