package doctor

import (
	"bytes"
	"os"

	"weave-cni/internal/hostexec"
)

// checkSavedRuleset finds what goes wrong on a host that saves iptables' rules with nft list ruleset, and loads them with nft -f.
func (e *exam) checkSavedRuleset() {
	// One run of nft can translate MASQUERADE for only one family.
	const untranslated = `xt target "MASQUERADE"`
	for _, path := range []string{"/etc/nftables.conf", "/etc/sysconfig/nftables.conf"} {
		if saved, _ := os.ReadFile(hostexec.Dir() + path); bytes.Contains(saved, []byte(untranslated)) {
			e.warn("the host boots without its firewall", path+" has "+untranslated+", which nft saves but cannot load",
				"sed -i 's/"+untranslated+"/masquerade/' "+path)
		}
	}
}
