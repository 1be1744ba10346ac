package doctor

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"weave-cni/netutil"
)

// A predecessor is a network that may have run on the node before, and what it leaves.
type predecessor struct {
	name                 string
	links, chains, files string // separated by spaces
}

var predecessors = [...]predecessor{
	{
		"Weave Net", "datapath vxlan-6784 vethwe-bridge",
		"WEAVE WEAVE-CANARY WEAVE-EXPOSE WEAVE-NPC WEAVE-NPC-EGRESS", "/var/lib/weave/weave-netdata.db /var/lib/weave/weavedata.db",
	},
	{"flannel", "flannel.1 flannel-v6.1 flannel0 flannel-wg", "FLANNEL-FWD FLANNEL-POSTRTG", "/run/flannel/subnet.env"},
}

// checkLeftovers repairs nothing: the other network may still be running.
func (e *exam) checkLeftovers() (string, error) {
	links, err := e.Node.Links()
	tables, _ := netutil.Tables() // the firewall's check reports a failure
	for _, p := range predecessors {
		if found, commands := p.traces(links, tables); len(found) > 0 {
			e.report(Finding{
				Warning, "some addresses are unreachable, or masqueraded twice",
				fmt.Sprintf("%s left behind: %s", p.name, strings.Join(found, ", ")),
				strings.Join(commands, "; ") + "   # once " + p.name + " is stopped", nil,
			})
		}
	}
	drop := "FORWARD -o " + cmp.Or(e.Network.Bridge, "weave") + " -j DROP"
	for _, t := range tables {
		if slices.Contains(t.Lines, "-A "+drop) {
			e.report(Finding{Failure, unreachable, "Weave Net's policy controller left the rule -A " + drop, t.Program() + " -D " + drop, nil})
		}
	}
	return "of Weave Net or flannel", err
}

// traces returns what the node has of p, and the commands that remove it.
func (p predecessor) traces(links []netutil.Link, tables []netutil.Table) (found, commands []string) {
	reboot := false
	for _, link := range links {
		if slices.Contains(strings.Fields(p.links), link.Name) {
			found = append(found, "link "+link.Name)
			if link.Kind == "openvswitch" || link.Name == "vxlan-6784" {
				reboot = true // ip cannot delete what Open vSwitch owns
			} else {
				commands = append(commands, "ip link delete "+link.Name)
			}
		}
	}
	for _, t := range tables {
		for _, chain := range t.Chains() {
			if slices.Contains(strings.Fields(p.chains), chain) {
				found, reboot = append(found, t.Name+" chain "+chain), true
			}
		}
	}
	for file := range strings.FieldsSeq(p.files) {
		if _, err := os.Lstat(file); err == nil {
			found, commands = append(found, file), append(commands, "rm "+file)
		}
	}
	if reboot {
		commands = append(commands, "reboot")
	}
	return found, commands
}
