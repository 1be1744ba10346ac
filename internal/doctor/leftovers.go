package doctor

import (
	"cmp"
	"fmt"
	"os"
	"slices"
	"strings"

	"weave-cni/internal/flannel"
	"weave-cni/internal/hostexec"
	"weave-cni/internal/weavenet"
	"weave-cni/netutil"
)

// leftovers are what a network that ran on the node before has left behind.
type leftovers struct {
	network       string
	links         []netutil.Link
	chains, files []string
}

// checkLeftovers repairs nothing: the other network may still be running.
func (e *exam) checkLeftovers() (string, error) {
	links, err := e.Node.Links()
	tables, _ := netutil.Tables() // checkFirewall reports the error
	weaveNet := weavenet.Find(links, tables, weavenet.Databases())
	for _, l := range []leftovers{weaveNetLeftovers(weaveNet), flannelLeftovers(links, tables)} {
		if found, commands := l.describe(); len(found) > 0 {
			remedy := strings.Join(commands, "; ") + "   # once " + l.network + " is stopped"
			e.warn("some addresses are unreachable, or masqueraded twice", l.network+" left behind: "+strings.Join(found, ", "), remedy)
		}
	}
	if i := slices.IndexFunc(weaveNet.Tables, weavenet.Table.Blocks); i >= 0 {
		const cause = "Weave Net left rules in %s, and the host has no iptables-legacy to remove them with"
		e.fail(unreachable, fmt.Sprintf(cause, weaveNet.Tables[i]), "reboot   # or, in a cluster, install iptables-legacy for the agent")
	}
	for _, t := range tables {
		e.checkBridgeDrop(t)
	}
	return "looked for leftovers of Weave Net and flannel", err
}

// checkBridgeDrop finds the last rule of Weave Net's policy controller. It cuts off every pod, whoever wrote it.
func (e *exam) checkBridgeDrop(t netutil.Table) {
	drop := "FORWARD -o " + cmp.Or(e.Network.Bridge, "weave") + " -j DROP"
	if !slices.Contains(t.Lines, "-A "+drop) {
		return
	}
	cause, remedy := "the rule -A "+drop+" drops all that is forwarded to pods", t.Program()+" -D "+drop
	if !t.IPv6 && slices.Contains(t.Chains(), "WEAVE-NPC") {
		cause = "Weave Net's policy controller left the rule -A " + drop
	}
	if !t.Listed() {
		family := map[bool]string{false: "ip", true: "ip6"}[t.IPv6]
		remedy = fmt.Sprintf("nft -a list chain %[1]s %[2]s FORWARD   # then: nft delete rule %[1]s %[2]s FORWARD handle N", family, t.Name)
	}
	e.fail(unreachable, cause, remedy)
}

func weaveNetLeftovers(found weavenet.Leftovers) leftovers {
	l := leftovers{network: "Weave Net", links: slices.Concat(found.Links, found.Veth), files: found.Files}
	for _, t := range found.Tables {
		for _, chain := range t.Chains {
			l.chains = append(l.chains, t.In.Name+" chain "+chain)
		}
	}
	return l
}

func flannelLeftovers(links []netutil.Link, tables []netutil.Table) leftovers {
	l := leftovers{network: "flannel", links: flannel.Links(links)}
	for _, t := range tables {
		for _, chain := range flannel.Chains(t) {
			l.chains = append(l.chains, t.Name+" chain "+chain)
		}
	}
	if _, err := os.Lstat(hostexec.Dir() + flannel.SubnetFile); err == nil {
		l.files = []string{flannel.SubnetFile}
	}
	return l
}

// describe returns the leftovers by name, and the commands that remove them.
func (l leftovers) describe() (found, commands []string) {
	reboot := len(l.chains) > 0
	for _, link := range l.links {
		found = append(found, "link "+link.Name)
		if link.Kind == "openvswitch" {
			reboot = true // ip cannot delete what Open vSwitch owns
		} else {
			commands = append(commands, "ip link delete "+link.Name)
		}
	}
	for _, file := range l.files {
		commands = append(commands, "rm "+file)
	}
	if reboot {
		commands = append(commands, "reboot")
	}
	return slices.Concat(found, l.chains, l.files), commands
}
