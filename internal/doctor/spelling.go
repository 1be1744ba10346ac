package doctor

import (
	"encoding/json"
	"maps"
	"slices"
	"strings"

	"weave-cni/internal/cniconf"
	"weave-cni/internal/usertext"
	"weave-cni/plugin"
)

const (
	listKeys   = "cniVersion cniVersions name plugins disableCheck disableGC loadOnlyInlinedPlugins"
	pluginKeys = "type name cniVersion capabilities args runtimeConfig bridge mtu hairpinMode ipMasq isGateway dns ipam " +
		"isDefaultGateway promiscMode ipMasqBackend"
	dnsKeys   = "nameservers domain search options"
	rangeKeys = "subnet rangeStart rangeEnd gateway"
	ipamKeys  = "type ranges routes dataDir resolvConf dns " + rangeKeys +
		" range range_start range_end ipRanges" // these are not ignored, but refused
	routeKeys = "dst gw mtu advmss priority table scope"
)

type misspelling struct{ found, meant string }

// misspellings returns the unknown keys that resemble a known key, or that belong under "ipam".
func misspellings(c cniconf.Config) (typos []misspelling) {
	look := func(o cniconf.Object, known string) { typos = append(typos, misspeltIn(o, strings.Fields(known))...) }
	if _, isList := c.Top["plugins"]; isList {
		look(c.Top, listKeys)
	}
	for _, p := range c.Plugins {
		if p.Text("type") != plugin.NetName {
			continue
		}
		look(p, pluginKeys)
		look(p.Object("dns"), dnsKeys)
		for _, key := range strings.Fields("ranges routes dataDir " + rangeKeys) {
			if _, misplaced := p[key]; misplaced {
				typos = append(typos, misspelling{key, "ipam." + key})
			}
		}
		section := p.Object("ipam")
		if kind := section.Text("type"); kind != "" && kind != plugin.IPAMName {
			continue
		}
		look(section, ipamKeys)
		var lists struct {
			Ranges [][]cniconf.Object
			Routes []cniconf.Object
		}
		_ = json.Unmarshal(p["ipam"], &lists) // the plugin itself reports a value of the wrong type
		for _, r := range slices.Concat(lists.Ranges...) {
			look(r, rangeKeys)
		}
		for _, r := range lists.Routes {
			look(r, routeKeys)
		}
	}
	return typos
}

func misspeltIn(o cniconf.Object, known []string) (typos []misspelling) {
	for _, key := range slices.Sorted(maps.Keys(o)) {
		if slices.ContainsFunc(known, func(k string) bool { return strings.EqualFold(k, key) }) {
			continue
		}
		if i := slices.IndexFunc(known, func(k string) bool { return usertext.Resembles(key, k) }); i >= 0 {
			typos = append(typos, misspelling{key, known[i]})
		}
	}
	return typos
}
