package doctor

import (
	"bytes"
	"cmp"
	"errors"
	"fmt"
	"path/filepath"
	"slices"
	"strings"

	"weave-cni/internal/cniconf"
	"weave-cni/internal/install"
	"weave-cni/internal/node/settings"
	"weave-cni/plugin"
)

func (e *exam) checkConfiguration() (string, error) {
	broken := false
	for _, c := range e.Configs {
		// A broken file stops the runtime only if it sorts before our configuration.
		first := e.Ours == nil || c.Path < e.Ours.Path
		if c.Err != nil {
			broken = broken || first
			e.reportUnparsable(c, first)
		} else if first && e.Ours != nil && e.borrower == "" && !c.IsMultus() {
			e.reportOtherNetwork(c)
		}
	}
	if e.Ours == nil && !broken {
		e.reportUnconfigured()
	}
	if err := cmp.Or(e.NetworkErr, e.Network.Refusal); err != nil {
		remedy := e.command("install --range CIDR") + "   # the range that the pods have"
		if e.Ours != nil && !strings.Contains(err.Error(), settings.Path) {
			remedy = edit(e.Ours.Path)
		}
		symptom := fmt.Sprintf("plugin type=%q failed (add): %v", cmp.Or(e.borrower, plugin.NetName), err)
		e.fail(symptom, err.Error(), remedyFor(err, remedy))
	}
	if e.Ours == nil {
		return e.Conf, nil
	}
	e.checkVersions(*e.Ours)
	for _, typo := range misspellings(*e.Ours) {
		cause := fmt.Sprintf("%s has the key %q, which is ignored; it looks like %q", e.Ours.Path, typo.found, typo.meant)
		e.warn("a setting has no effect", cause, edit(e.Ours.Path))
	}
	return e.Ours.Path, nil
}

// reportUnconfigured offers a repair only if there is no configuration at all: --fix must not replace another network.
func (e *exam) reportUnconfigured() {
	cause := "no configuration in " + e.Conf + " uses " + plugin.NetName
	switch i := slices.IndexFunc(e.Configs, func(c cniconf.Config) bool { return filepath.Base(c.Path) == install.ConflistName }); {
	case i >= 0:
		c := e.Configs[i]
		cause = fmt.Sprintf("%s has the types %q, and not %q", c.Path, c.Types(), plugin.NetName)
		symptom := notInPath(c.Types()[0], e.Bin)
		if cniconf.Runnable(filepath.Join(e.Bin, c.Types()[0])) == nil {
			symptom = fmt.Sprintf("pods are attached by the plugin %q", c.Types()[0])
		}
		e.fail(symptom, cause, edit(c.Path))
	case len(e.Configs) > 0:
		e.fail("pods join the network of "+e.Configs[0].Path, cause, e.command("install --exclusive"))
	default:
		e.report(Finding{Failure, uninitialized, cause, e.command("install"), installRepair(install.Options{Dirs: e.Dirs})})
	}
}

func (e *exam) reportUnparsable(c cniconf.Config, first bool) {
	cause, remedy := fmt.Sprintf("%s does not parse: %v", c.Path, c.Err), edit(c.Path)
	if errors.Is(c.Err, cniconf.ErrByteOrderMark) {
		remedy = `sed -i '1s/^\xEF\xBB\xBF//' ` + quote(c.Path)
	} else if len(bytes.TrimSpace(c.Data)) == 0 {
		remedy = e.reinstall(c.Path)
	}
	if first {
		e.fail(uninitialized, cause, remedy)
	} else {
		e.warn("failed to load CNI config list file "+c.Path, cause, remedy)
	}
}

func (e *exam) reinstall(path string) string {
	return "rm " + quote(path) + " && " + e.command("install")
}

func (e *exam) reportOtherNetwork(c cniconf.Config) {
	symptom := fmt.Sprintf("pods join the network %q", c.Name)
	if slices.Contains(c.Types(), "flannel") {
		symptom = "open /run/flannel/subnet.env: no such file or directory"
	}
	cause := fmt.Sprintf("%s sorts before %s, and a runtime uses only the first", c.Path, filepath.Base(e.Ours.Path))
	e.fail(symptom, cause, e.command("install --exclusive"))
}

// checkVersions checks two versions against each plugin: old runtimes send cniVersion, and new ones the highest of cniVersions.
func (e *exam) checkVersions(c cniconf.Config) {
	base := cmp.Or(c.CNIVersion, "0.1.0")
	highest := slices.Max(append([]string{base}, c.CNIVersions...))
	for _, name := range c.Programs() {
		path := filepath.Join(e.Bin, name)
		if cniconf.Runnable(path) != nil {
			continue
		}
		supported, err := cniconf.Versions(path)
		if err != nil {
			e.fail(fmt.Sprintf("plugin type=%q failed (add)", name), err.Error(), e.reinstall(path))
			continue
		}
		for _, version := range []string{base, highest} {
			if !slices.Contains(supported, version) {
				symptom := fmt.Sprintf("incompatible CNI versions; config is %q, plugin supports %q", version, supported)
				cause := fmt.Sprintf("%s asks for cniVersion %s, which %s does not support", c.Path, version, path)
				e.fail(symptom, cause, edit(c.Path)+"   # or upgrade that plugin")
			}
		}
	}
}
