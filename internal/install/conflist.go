package install

import (
	"path/filepath"
	"regexp"
	"slices"
	"strings"

	"weave-cni/internal/cniconf"
	"weave-cni/plugin"
)

// ConflistName is the configuration that Install writes.
const ConflistName = "10-weave.conflist"

const (
	disabledSuffix = ".weave-disabled" // for another network's configuration, which uninstall restores
	backupSuffix   = ".bak"            // for a file of ours that someone has edited
)

func conflist(withPortmap, offerCNI11, noHairpin bool) string {
	text := "{\n  \"cniVersion\": \"1.0.0\",\n"
	if offerCNI11 {
		text += `  "cniVersions": ["1.0.0", "1.1.0"],` + "\n"
	}
	text += "  \"name\": \"weave\",\n  \"plugins\": [\n    {\"type\": \"weave-net\""
	if noHairpin {
		text += `, "hairpinMode": false`
	}
	text += "}"
	if withPortmap {
		text += ",\n" + `    {"type": "weave-portmap", "capabilities": {"portMappings": true}, "snat": true}`
	}
	return text + "\n  ]\n}\n"
}

const (
	netPlugin             = `{"type": "weave-net"`
	annotationsCapability = `, "capabilities": {"io.kubernetes.cri.pod-annotations": true}`
)

// isWeaveNets reports whether data is a conflist as Weave Net 2.8 or 2.9 writes it, but for its spaces.
func isWeaveNets(data []byte) bool {
	const stock = `^\{"cniVersion":"[\d.]+","name":"weave",("disableCheck":true,)?"plugins":\[` +
		`\{"name":"weave","type":"weave-net","hairpinMode":(true|false)\},` +
		`\{"type":"portmap","capabilities":\{"portMappings":true\},"snat":true\}\]\}$`
	return regexp.MustCompile(stock).MatchString(strings.Join(strings.Fields(string(data)), ""))
}

// unedited reports whether data is exactly one of the conflists that Install writes, or wrote when they named portmap itself.
func unedited(data []byte) bool {
	text := strings.NewReplacer(`"portmap"`, `"weave-portmap"`, netPlugin+annotationsCapability, netPlugin).Replace(string(data))
	return slices.ContainsFunc([]bool{false, true}, func(noHairpin bool) bool {
		stock := []string{conflist(true, true, noHairpin), conflist(true, false, noHairpin), conflist(false, true, noHairpin)}
		return slices.Contains(stock, text)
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

// allConfigs returns the configurations in every directory.
func (j *job) allConfigs() (all []cniconf.Config, err error) {
	for _, dir := range j.confs {
		configs, err := cniconf.Load(dir)
		if err != nil {
			return nil, err
		}
		all = append(all, configs...)
	}
	return all, nil
}

func (j *job) writeConflist() error {
	old, others, err := j.configs()
	custom, _ := cniconf.FirstWith(others, plugin.NetName)
	switch {
	case err != nil:
		return err
	case old.Path == "" && custom != nil && !j.Exclusive:
		j.warn("wrote no %s, since %s uses %s already", ConflistName, custom.Path, plugin.NetName)
		return nil
	case old.Path != "" && old.Err == nil && !unedited(old.Data) && (!j.Renew || !isWeaveNets(old.Data)):
		j.warn("kept %s, which has been edited; remove it to get the default", old.Path)
		return nil
	case old.Err != nil && len(old.Data) > 0:
		j.warn("replaced %s, which a runtime would reject: %v", old.Path, old.Err)
		if err := j.backUp(old.Path); err != nil {
			return err
		}
	}
	usable, speaks11 := j.askPortmaps()
	text := conflist(usable, !usable || speaks11, j.settings.NoHairpin)
	if j.settings.FixedAddresses { // only then, since every ADD would have to read the annotations
		text = strings.Replace(text, netPlugin, netPlugin+annotationsCapability, 1)
	}
	return j.writeFile(j.conflistPath(), []byte(text), 0o644)
}

// askPortmaps finds what the portmap of every plugin directory supports: a runtime picks the highest of cniVersions without asking.
func (j *job) askPortmaps() (usable, speaks11 bool) {
	speaks11 = true
	for _, dir := range j.bins {
		portmap := filepath.Join(dir, Portmap)
		supported, _ := cniconf.Versions(portmap)
		if !slices.Contains(supported, "1.0.0") {
			j.warn("host ports will not work: %s is missing, or does not support CNI 1.0.0; "+
				"remove it if it is there, and run install again with ours beside this program", portmap)
			return false, false
		}
		speaks11 = speaks11 && slices.Contains(supported, "1.1.0")
	}
	return true, speaks11
}

// handleOtherNetworks disables other configurations with Exclusive, and otherwise warns of those that sort before ours.
func (j *job) handleOtherNetworks() error {
	_, others, err := j.configs()
	for _, c := range others {
		if j.Exclusive {
			if err := j.renameWithSuffix(c.Path, disabledSuffix); err != nil {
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
		return j.renameWithSuffix(ours.Path, backupSuffix)
	}
	return j.remove(j.conflistPath())
}

func (j *job) restoreOtherNetworks() error {
	for _, disabled := range matching(j.Conf, func(name string) bool { return strings.HasSuffix(name, disabledSuffix) }) {
		if path := strings.TrimSuffix(disabled, disabledSuffix); exists(path) {
			j.warn("kept %s, since %s exists again", disabled, path)
		} else if err := j.rename(disabled, path, "restored "+path); err != nil {
			return err
		}
	}
	return nil
}
