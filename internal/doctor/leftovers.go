package doctor

import (
	"cmp"
	"os"
	"slices"
	"strings"

	"weave-cni/netutil"
)

// A predecessor is a network that may have run on the node before, and what it leaves behind.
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
	tables, _ := netutil.Tables() // checkFirewall reports the error
	for _, p := range predecessors {
		if found, commands := p.leftovers(links, tables); len(found) > 0 {
			remedy := strings.Join(commands, "; ") + "   # once " + p.name + " is stopped"
			e.warn("some addresses are unreachable, or masqueraded twice", p.name+" left behind: "+strings.Join(found, ", "), remedy)
		}
	}
	drop := "FORWARD -o " + cmp.Or(e.Network.Bridge, "weave") + " -j DROP"
	for _, t := range tables {
		if slices.Contains(t.Lines, "-A "+drop) {
			e.fail(unreachable, "Weave Net's policy controller left the rule -A "+drop, t.Program()+" -D "+drop)
		}
	}
	return "looked for leftovers of Weave Net and flannel", err
}

// leftovers returns the links, chains and files that p has left on the node, and the commands that remove them.
func (p predecessor) leftovers(links []netutil.Link, tables []netutil.Table) (found, commands []string) {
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
