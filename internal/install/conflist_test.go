package install

import (
	"errors"
	"fmt"
	"os"
	"path/filepath"
	"strings"
	"testing"

	"weave-cni/internal/cniconf"
)

const (
	flannel = `{"name": "cbr0", "type": "flannel"}`
	edited  = `{"name": "weave", "plugins": [{"type": "weave-net", "mtu": 1300}]}`
)

type files map[string]string

func must(t *testing.T, err error) {
	t.Helper()
	if err != nil {
		t.Fatal(err)
	}
}

// scratchJob works in temporary directories, with these configurations.
func scratchJob(t *testing.T, configs files) *job {
	j := newJob(Options{Dirs: cniconf.Dirs{Bin: t.TempDir(), Conf: t.TempDir()}})
	for name, text := range configs {
		must(t, os.WriteFile(filepath.Join(j.Conf, name), []byte(text), 0o644))
	}
	return j
}

func wantConfigs(t *testing.T, j *job, want files) {
	t.Helper()
	got := files{}
	for _, path := range matching(j.Conf, func(string) bool { return true }) {
		data, err := os.ReadFile(path)
		must(t, err)
		got[filepath.Base(path)] = string(data)
	}
	if fmt.Sprint(got) != fmt.Sprint(want) {
		t.Errorf("got %q\nwant %q", got, want)
	}
}

func TestTheConflistOffersOnlyWhatPortmapSupports(t *testing.T) {
	for versions, want := range map[string]string{
		`"1.0.0", "1.1.0"`: "[weave-net weave-portmap] [1.0.0 1.1.0] 0",
		`"0.4.0", "1.0.0"`: "[weave-net weave-portmap] [] 0",
		`"0.4.0"`:          "[weave-net] [1.0.0 1.1.0] 1",
	} {
		j := scratchJob(t, nil)
		script := "#!/bin/sh\necho '{\"supportedVersions\": [" + versions + "]}'"
		must(t, os.WriteFile(filepath.Join(j.Bin, Portmap), []byte(script), 0o755))
		must(t, j.writeConflist())
		c, _, err := j.configs()
		if got := fmt.Sprint(c.Types(), c.CNIVersions, len(j.Warnings)); err != nil || got != want || !unedited(c.Data) {
			t.Errorf("with %s the plugins, versions and warnings are %s, want %s; %v", versions, got, want, err)
		}
	}
}

func TestInstallLosesNobodysEdits(t *testing.T) {
	stock := conflist(false, true, false)
	for name, c := range map[string]struct{ before, after files }{
		"stock": {files{ConflistName: conflist(true, false, true)}, files{ConflistName: stock}},
		"released": {
			files{ConflistName: strings.Replace(conflist(true, true, false), "weave-portmap", "portmap", 1)}, files{ConflistName: stock},
		},
		"empty":        {files{ConflistName: ""}, files{ConflistName: stock}},
		"edited":       {files{ConflistName: edited}, files{ConflistName: edited}},
		"another name": {files{"20-mine.conflist": edited}, files{"20-mine.conflist": edited}},
		"broken again": {
			files{ConflistName: "{new", ConflistName + ".bak": "{old"},
			files{ConflistName: stock, ConflistName + ".bak": "{new", ConflistName + ".bak.1": "{old"},
		},
	} {
		t.Run(name, func(t *testing.T) {
			j := scratchJob(t, c.before)
			must(t, j.writeConflist())
			wantConfigs(t, j, c.after)
		})
	}
}

func TestOnlyANetworkThatSortsFirstGetsAWarning(t *testing.T) {
	j := scratchJob(t, files{"00.conf": `{"name": "m", "type": "multus"}`, "05.conf": flannel, ConflistName: edited, "20.conf": flannel})
	must(t, j.handleOtherNetworks())
	if len(j.Changes) != 0 || len(j.Warnings) != 1 || !strings.Contains(j.Warnings[0], "05.conf sorts first") {
		t.Fatal(j.Outcome)
	}
}

func TestUninstallRestoresWhatExclusiveDisabledUnlessItWasReplaced(t *testing.T) {
	j := scratchJob(t, files{"05.conf": flannel, ConflistName: edited, "20.conf": flannel})
	j.Exclusive = true
	must(t, j.handleOtherNetworks())
	wantConfigs(t, j, files{"05.conf.weave-disabled": flannel, ConflistName: edited, "20.conf.weave-disabled": flannel})

	must(t, os.WriteFile(filepath.Join(j.Conf, "20.conf"), []byte("new"), 0o644))
	must(t, j.removeConflist())
	must(t, j.restoreOtherNetworks())
	wantConfigs(t, j, files{"05.conf": flannel, ConflistName + ".bak": edited, "20.conf": "new", "20.conf.weave-disabled": flannel})
}

func TestThePluginGetsPodsAnnotationsOnlyWhileThereAreFixedAddresses(t *testing.T) {
	j := scratchJob(t, nil)
	j.settings.NoHairpin = true
	for _, fixed := range []bool{false, true, false} {
		j.settings.FixedAddresses = fixed
		must(t, j.writeConflist())
		c, _, err := j.configs()
		must(t, errors.Join(err, c.Err))
		if strings.Contains(string(c.Data), `"io.kubernetes.cri.pod-annotations": true`) != fixed || !unedited(c.Data) {
			t.Errorf("with fixed addresses %t, the conflist is %s", fixed, c.Data)
		}
	}
}

func TestWeaveNetsConflistIsRenewedOnlyOnRequestAndIfUnedited(t *testing.T) {
	const theirs = `{
    "cniVersion": "0.3.0",
    "name": "weave",
    "plugins": [
        {"name": "weave", "type": "weave-net", "hairpinMode": true},
        {"type": "portmap", "capabilities": {"portMappings": true}, "snat": true}
    ]
}
`
	for name, c := range map[string]struct {
		text           string
		renew, renewed bool
	}{
		"2.8":       {theirs, true, true},
		"2.9":       {strings.Replace(theirs, `"plugins"`, `"disableCheck": true, "plugins"`, 1), true, true},
		"not asked": {theirs, false, false},
		"edited":    {strings.Replace(theirs, `"hairpinMode"`, `"mtu": 1300, "hairpinMode"`, 1), true, false},
		"chained":   {strings.Replace(theirs, `"snat": true}`, `"snat": true}, {"type": "bandwidth"}`, 1), true, false},
	} {
		t.Run(name, func(t *testing.T) {
			j, want := scratchJob(t, files{ConflistName: c.text}), c.text
			if j.Renew = c.renew; c.renewed {
				want = conflist(false, true, false)
			}
			must(t, j.writeConflist())
			wantConfigs(t, j, files{ConflistName: want})
		})
	}
}
