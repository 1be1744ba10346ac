package install

import (
	"path/filepath"
	"slices"
	"strings"

	"weave-cni/internal/cniconf"
	"weave-cni/plugin"
)

// ConflistName is the configuration that Install writes.
const ConflistName = "10-weave.conflist"

const (
	disabledSuffix = ".weave-disabled" // another network's, which uninstall restores
	backupSuffix   = ".bak"            // one of ours that holds someone's work
)

func conflist(withPortmap, offerNewest, noHairpin bool) string {
	text := "{\n  \"cniVersion\": \"1.0.0\",\n"
	if offerNewest {
		text += `  "cniVersions": ["1.0.0", "1.1.0"],` + "\n"
	}
	text += "  \"name\": \"weave\",\n  \"plugins\": [\n    {\"type\": \"weave-net\""
	if noHairpin {
		text += `, "hairpinMode": false`
	}
	text += "}"
	if withPortmap {
		text += ",\n" + `    {"type": "portmap", "capabilities": {"portMappings": true}, "snat": true}`
	}
	return text + "\n  ]\n}\n"
}

// unedited reports whether data is a conflist just as Install writes one.
func unedited(data []byte) bool {
	return slices.ContainsFunc([]bool{false, true}, func(noHairpin bool) bool {
		return slices.Contains([]string{conflist(true, true, noHairpin), conflist(true, false, noHairpin), conflist(false, true, noHairpin)}, string(data))
	})
}

func (j *job) conflistPath() string { return filepath.Join(j.Conf, ConflistName) }

// configs returns our conflist, whose Path is empty if there is none, and all the others.
func (j *job) configs() (ours cniconf.Config, others []cniconf.Config, err error) {
	others, err = cniconf.Load(j.Conf)
	if i := slices.IndexFunc(others, func(c cniconf.Config) bool { return c.Path == j.conflistPath() }); i >= 0 {
		ours = others[i]
		others = slices.Delete(others, i, i+1)
	}
	return ours, others, err
}

func (j *job) writeConflist() error {
	old, others, err := j.configs()
	own := slices.IndexFunc(others, func(c cniconf.Config) bool { return c.Err == nil && slices.Contains(c.Types(), plugin.NetName) })
	switch {
	case err != nil:
		return err
	case old.Path == "" && own >= 0 && !j.Exclusive:
		j.warn("wrote no %s, since %s uses %s already", ConflistName, others[own].Path, plugin.NetName)
		return nil
	case old.Path != "" && old.Err == nil && !unedited(old.Data):
		j.warn("kept %s, which has been edited; remove it to get the default", old.Path)
		return nil
	case old.Err != nil && len(old.Data) > 0:
		j.warn("replaced %s, which a runtime would reject: %v", old.Path, old.Err)
		if err := j.backUp(old.Path); err != nil {
			return err
		}
	}
	// A runtime picks the highest version on offer without asking the plugins.
	portmap := filepath.Join(j.Bin, Portmap)
	speaks, _ := cniconf.Versions(portmap)
	usable := slices.Contains(speaks, "1.0.0")
	if !usable {
		j.warn("host ports will not work: %s is missing, or does not speak CNI 1.0.0; with no such file there, install from the release archive brings one", portmap)
	}
	return j.put(j.conflistPath(), []byte(conflist(usable, !usable || slices.Contains(speaks, "1.1.0"), j.settings.NoHairpin)), 0o644)
}

func (j *job) settleCompetitors() error {
	_, others, err := j.configs()
	for _, c := range others {
		if j.Exclusive {
			if err := j.setAside(c.Path, disabledSuffix); err != nil {
				return err
			}
		} else if c.Path < j.conflistPath() && exists(j.conflistPath()) && !c.IsMultus() {
			j.warn("%s sorts first, so the runtime will use it and not %s; remove it, or install with --exclusive", c.Path, ConflistName)
		}
	}
	return err
}

func (j *job) removeConflist() error {
	ours, _, err := j.configs()
	if err != nil {
		return err
	}
	if len(ours.Data) > 0 && !unedited(ours.Data) {
		return j.setAside(ours.Path, backupSuffix)
	}
	return j.remove(j.conflistPath())
}

func (j *job) restoreCompetitors() error {
	for _, aside := range matching(j.Conf, func(name string) bool { return strings.HasSuffix(name, disabledSuffix) }) {
		if path := strings.TrimSuffix(aside, disabledSuffix); exists(path) {
			j.warn("kept %s, since there is a new %s", aside, path)
		} else if err := j.rename(aside, path, "restored "+path); err != nil {
			return err
		}
	}
	return nil
}
