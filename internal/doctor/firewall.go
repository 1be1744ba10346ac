package doctor

import (
	"cmp"
	"errors"
	"fmt"
	"slices"
	"strings"

	"weave-cni/internal/node"
	"weave-cni/netutil"
)

func (e *exam) checkFirewall() (string, error) {
	e.checkNFTables()
	return e.checkBackEnds()
}

// checkNFTables finds firewalls that our ACCEPT cannot outrank. It does not follow their rules, so it only warns.
func (e *exam) checkNFTables() {
	links := []string{e.Network.Bridge}
	if e.Settings.Cluster {
		links = append(links, node.UnicastTunnel)
	}
	for _, c := range netutil.ForwardChains() {
		firewalld, iptables := c.Table == "firewalld", c.Table == "filter" && c.Name == "FORWARD" && c.Family != "inet"
		if iptables || (!c.DropsByDefault && !firewalld) || c.TableMentions(e.Network.Bridge) {
			continue
		}
		var commands []string
		for _, link := range links {
			if firewalld {
				commands = append(commands, "firewall-cmd --permanent --zone=trusted --add-interface="+quote(link))
				continue
			}
			insert := fmt.Sprintf("insert rule %s %s %s ", c.Family, c.Table, c.Name)
			commands = append(commands, "nft "+quote(fmt.Sprintf("%[1]siifname %[2]q accept; %[1]soifname %[2]q ct state established,related accept; %[1]soifname %[2]q ct status dnat accept", insert, link)))
		}
		if firewalld {
			commands = append(commands, "firewall-cmd --reload")
		}
		e.report(Finding{
			Warning, unreachable, fmt.Sprintf("the nftables table %s %s refuses forwarded packets by default, and none of its rules names %s", c.Family, c.Table, e.Network.Bridge),
			strings.Join(commands, " && "), nil,
		})
	}
}

// checkBackEnds matters because a packet must pass the rules of both back ends, and iptables shows only one.
func (e *exam) checkBackEnds() (string, error) {
	host := cmp.Or(e.Settings.IPTables, netutil.HostBackEnd())
	if host == "" {
		return "there is no iptables", nil
	}
	tables, err := netutil.Tables()
	for _, t := range tables {
		for _, chain := range node.ChainsIn(t) {
			if rule := t.Shadow(chain); rule != "" {
				spec := strings.TrimPrefix(rule, "-A ")
				e.report(Finding{
					Failure, unreachable, fmt.Sprintf("the rule %s comes before our jump to %s", rule, chain.Name),
					fmt.Sprintf("%[1]s -D %[2]s && %[1]s -A %[2]s", t.Program(), spec), nil,
				})
			}
		}
		if t.BackEnd == host {
			continue
		}
		split := fmt.Sprintf("rules are split between back ends: the host's iptables uses %s, but %s -t %s", host, t.Program(), t.Name)
		ours := node.ChainsIn(t)
		inUse := !t.IPv6 || slices.ContainsFunc(tables, func(other netutil.Table) bool { return other.IPv6 && len(node.ChainsIn(other)) > 0 })
		switch {
		case len(ours) > 0:
			f := Finding{Warning, "our rules do not show in iptables -S", split + " holds ours", e.command("doctor --fix"), func() ([]string, error) {
				return e.moveChains(ours)
			}}
			if slices.ContainsFunc(tables, func(h netutil.Table) bool {
				return h.BackEnd == host && h.IPv6 == t.IPv6 && dropsByDefault(h, e.Network.Bridge)
			}) {
				f.Severity, f.Symptom = Failure, unreachable
			}
			e.report(f)
		case dropsByDefault(t, e.Network.Bridge) && inUse:
			e.report(Finding{
				Failure, unreachable, split + " has the FORWARD policy DROP",
				fmt.Sprintf("%s -I FORWARD -i %[2]s -j ACCEPT; %[1]s -I FORWARD -o %[2]s -m conntrack --ctstate RELATED,ESTABLISHED,DNAT -j ACCEPT",
					t.Program(), e.Network.Bridge), nil,
			})
		case slices.ContainsFunc(t.Chains(), func(name string) bool { return name == "KUBE-SERVICES" || name == "DOCKER" }):
			e.report(Finding{
				Warning, "Services or published ports work from some places and not from others", split + " holds kube-proxy's or Docker's",
				"update-alternatives --set iptables /usr/sbin/iptables-" + t.BackEnd + "   # then reboot", nil,
			})
		}
	}
	return "the host's iptables uses " + host, err
}

// dropsByDefault reports whether the policy is DROP, with no exception for the bridge.
func dropsByDefault(t netutil.Table, bridge string) bool {
	return slices.Contains(t.Lines, "-P FORWARD DROP") && len(node.ChainsIn(t)) == 0 &&
		!slices.Contains(t.Lines, "-A FORWARD -i "+bridge+" -j ACCEPT")
}

// moveChains removes ours from the wrong back end, and has the node's repair put them in the right one.
func (e *exam) moveChains(chains []netutil.Chain) (done []string, err error) {
	for _, chain := range chains {
		if err := chain.Remove(); err != nil {
			return done, err
		}
		done = append(done, "removed "+chain.String())
	}
	restored, errs := Repair([]Check{e.run("node", e.checkNode)})
	return append(done, restored...), errors.Join(errs...)
}
