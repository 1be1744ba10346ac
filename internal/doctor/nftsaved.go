package doctor

import (
	"bytes"
	"os"
	"slices"
	"strings"

	"weave-cni/internal/install"
	"weave-cni/netutil"
)

// checkSavedRuleset finds what goes wrong on a host that saves iptables' rules with nft list ruleset, and loads them with nft -f.
func (e *exam) checkSavedRuleset(tables []netutil.Table) {
	// One run of nft can translate MASQUERADE for only one family.
	const untranslated = `xt target "MASQUERADE"`
	for _, path := range []string{"/etc/nftables.conf", "/etc/sysconfig/nftables.conf"} {
		if saved, _ := os.ReadFile(path); bytes.Contains(saved, []byte(untranslated)) {
			e.warn("the host boots without its firewall", path+" has "+untranslated+", which nft saves but cannot load",
				"sed -i 's/"+untranslated+"/masquerade/' "+path)
		}
	}
	if e.Ours != nil && e.portmapUsesIPTables() && slices.ContainsFunc(tables, hasNativePortmapRule) {
		e.warn(`plugin type="portmap" failed (add): unable to create chain CNI-HOSTPORT-SETMARK`,
			"nft has loaded portmap's chains as native rules, which iptables cannot read, so pods with host ports cannot start",
			edit(e.Ours.Path)+`   # give portmap "backend": "nftables"`)
	}
}

func (e *exam) portmapUsesIPTables() bool {
	for _, plugin := range e.Ours.Plugins {
		if plugin.Text("type") == install.Portmap {
			return plugin.Text("backend") != "nftables"
		}
	}
	return false
}

func hasNativePortmapRule(t netutil.Table) bool {
	return !t.Listed() && slices.ContainsFunc(t.Lines, func(line string) bool {
		return strings.HasPrefix(line, "-A CNI-HOSTPORT-SETMARK ") && !strings.HasSuffix(line, " -j MARK")
	})
}
