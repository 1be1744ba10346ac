package config

import (
	"maps"
	"slices"
	"strings"
)

// unused are Weave Net's other variables, and why they have no effect.
var unused = [...][2]string{
	{"CHECKPOINT_DISABLE", "is not needed: there is no version check and no telemetry"},
	{"CONN_LIMIT", "is not needed: nodes hold no connections to each other, so their number has no limit"},
	{"DB_PREFIX", "is not needed: the Kubernetes API records who has which addresses"},
	{"EXTRA_ARGS", "is not supported: there is no router or policy controller to take flags"},
	{"INIT_CONTAINER", "is not needed: the agent installs the plugin itself"},
	{"IPALLOC_INIT", "is not needed: the Kubernetes API settles who has which addresses, with no quorum"},
	{"KUBE_PEERS", "is not needed: the peers are always the cluster's Nodes"},
	{"WEAVE_CNI_PLUGIN_DIR", "is not supported: change the hostPath of the volume cni-bin"},
	{"WEAVE_DEBUG", "is not needed: there are no start-up scripts to trace; run weave doctor"},
	{"WEAVE_EXPOSE_IP", "is not supported: the bridge's address comes from the node's first block"},
	{"WEAVE_NO_FASTDP", "is not supported: packets always take the kernel's VXLAN"},
	{"WEAVE_VERSION", "is not needed: the plugin is installed under its own version"},
}

func (e *environment) noteUnused() {
	for _, variable := range unused {
		if _, set := e.values[variable[0]]; set {
			e.notes = append(e.notes, variable[0]+" "+variable[1])
		}
		e.read[variable[0]] = true
	}
	for _, name := range slices.Sorted(maps.Keys(e.values)) {
		looksOurs := strings.HasPrefix(name, "WEAVE_") || strings.HasPrefix(name, "IPALLOC")
		namesService := strings.Contains(name, "_PORT") || strings.Contains(name, "_SERVICE_") // the kubelet adds those
		if looksOurs && !namesService && !e.read[name] {
			e.notes = append(e.notes, name+" is unknown, and has no effect; is it misspelt?")
		}
	}
}
