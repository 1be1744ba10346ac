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
		// A runtime gives up at a broken file that comes before the one it would use.
		first := e.Ours == nil || c.Path < e.Ours.Path
		if c.Err != nil {
			broken = broken || first
			e.reportBroken(c, first)
		} else if first && e.Ours != nil && !c.IsMultus() {
			e.reportCompetitor(c)
		}
	}
	if e.Ours == nil && !broken {
		e.reportUnconfigured()
	}
	if err := e.NetworkErr; err != nil {
		remedy := e.command("install --range CIDR") + "   # the range that the pods have"
		if e.Ours != nil && !strings.Contains(err.Error(), settings.Path) {
			remedy = edit(e.Ours.Path)
		}
		e.report(Finding{Failure, `plugin type="weave-net" failed (add): ` + err.Error(), err.Error(), remedyFor(err, remedy), nil})
	}
	if e.Ours == nil {
		return e.Conf, nil
	}
	e.checkVersions(*e.Ours)
	for _, typo := range misspellings(*e.Ours) {
		e.report(Finding{
			Warning, "a setting has no effect",
			fmt.Sprintf("%s has the key %q, which is ignored; it looks like %q", e.Ours.Path, typo.found, typo.meant), edit(e.Ours.Path), nil,
		})
	}
	return e.Ours.Path, nil
}

func (e *exam) reportUnconfigured() {
	f := Finding{
		Failure, uninitialized, "no configuration in " + e.Conf + " uses " + plugin.NetName, e.command("install"),
		e.installer(install.Options{Dirs: e.Dirs}),
	}
	for _, c := range e.Configs { // switching the node's network is not for --fix to decide
		if filepath.Base(c.Path) == install.ConflistName {
			f.Symptom, f.Cause = notInPath(c.Types()[0], e.Bin), fmt.Sprintf("%s has the types %q, and not %q", c.Path, c.Types(), plugin.NetName)
			f.Remedy, f.repair = edit(c.Path), nil
			break
		}
		f.Symptom, f.Remedy, f.repair = "pods join the network of "+e.Configs[0].Path, e.command("install --exclusive"), nil
	}
	e.report(f)
}

func (e *exam) reportBroken(c cniconf.Config, first bool) {
	f := Finding{Warning, "failed to load CNI config list file " + c.Path, fmt.Sprintf("%s does not parse: %v", c.Path, c.Err), edit(c.Path), nil}
	if first {
		f.Severity, f.Symptom = Failure, uninitialized
	}
	if errors.Is(c.Err, cniconf.ErrByteOrderMark) {
		f.Remedy = `sed -i '1s/^\xEF\xBB\xBF//' ` + quote(c.Path)
	} else if len(bytes.TrimSpace(c.Data)) == 0 {
		f.Remedy = "rm " + quote(c.Path) + " && " + e.command("install")
	}
	e.report(f)
}

func (e *exam) reportCompetitor(c cniconf.Config) {
	symptom := fmt.Sprintf("pods join the network %q", c.Name)
	if slices.Contains(c.Types(), "flannel") {
		symptom = "open /run/flannel/subnet.env: no such file or directory"
	}
	e.report(Finding{
		Failure, symptom, fmt.Sprintf("%s sorts before %s, and a runtime uses only the first", c.Path, filepath.Base(e.Ours.Path)),
		e.command("install --exclusive"), nil,
	})
}

// checkVersions covers both what an old runtime sends, cniVersion, and what a new one does, the highest on offer.
func (e *exam) checkVersions(c cniconf.Config) {
	base := cmp.Or(c.CNIVersion, "0.1.0")
	highest := slices.Max(append([]string{base}, c.CNIVersions...))
	for _, name := range c.Programs() {
		path := filepath.Join(e.Bin, name)
		if cniconf.Runnable(path) != nil {
			continue
		}
		speaks, err := cniconf.Versions(path)
		if err != nil {
			e.report(Finding{Failure, fmt.Sprintf("plugin type=%q failed (add)", name), err.Error(), "rm " + quote(path) + " && " + e.command("install"), nil})
			continue
		}
		for _, version := range []string{base, highest} {
			if !slices.Contains(speaks, version) {
				e.report(Finding{
					Failure, fmt.Sprintf("incompatible CNI versions; config is %q, plugin supports %q", version, speaks),
					fmt.Sprintf("%s asks for cniVersion %s, which %s cannot speak", c.Path, version, path),
					edit(c.Path) + "   # or upgrade that plugin", nil,
				})
			}
		}
	}
}
